"""Keeps the nodes' figures in one array, so that a rule can judge thousands of candidates in a few steps."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.pod_index import ByNode, PodIndex
from loadgate_policies.load.projection import MetricLoad, NodeLoad
from loadgate_policies.model.quantities import Resource
from loadgate_policies.model.readings import FULL_TWICE

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_UNKNOWN_NODE = 0  # the slot of every node that the view does not have
# The array has a row for each of these figures, and then two for each metric.
_PER_UNIT, _PER_REQUEST, _REQUESTED, _ARRIVING, _ZONE, _CORES, _METRICS = 0, 2, 4, 6, 7, 8, 9


class Candidates(NamedTuple):
    """The figures of one pod's candidate nodes. Each array has an entry for each candidate."""

    loads: dict[str, Floats]  # the worst case of each metric; an unknown load is NaN
    expected: dict[str, Floats]  # the expected load of each metric
    per_unit: dict[Resource, Floats]  # the share of the node that one core or one byte takes
    requested: dict[Resource, Floats]  # the share of what the node has allocatable that is requested
    per_request: dict[Resource, Floats]  # the share of that which one core or one byte takes
    arriving: Floats  # the share that pods in flight may take


class Columns:
    """Follows a view's loads and pods. A node that has changed is entered again when the figures are next read."""

    def __init__(self, loads: Mapping[str, NodeLoad], pods: PodIndex, metrics: Sequence[str]) -> None:
        self._loads, self._pods = loads, pods
        self._zone_numbers: dict[str | None, int] = {None: 0}
        self.changed: set[str] = set()
        pods.on_change(self.changed.add)
        self.start_over(metrics)

    def start_over(self, metrics: Sequence[str]) -> None:
        self._metrics = metrics
        self._figures = np.array([[0.0] * _METRICS + [math.nan] * 2 * len(metrics)]).T
        self._slots: dict[str, int] = {}
        self._free: list[int] = []
        # Looking up hundreds of names costs more than the arithmetic, and several steps ask about the same nodes.
        self._last: tuple[Sequence[str], Indices] | None = None
        self.changed.update(self._loads)

    def of(self, names: Sequence[str]) -> Candidates:
        slots = self._slots_of(names)
        rows = list(self._figures.take(slots, axis=1))

        def by_resource(row: int) -> dict[Resource, Floats]:
            return {"cpu": rows[row], "memory": rows[row + 1]}

        return Candidates(
            loads=dict(zip(self._metrics, rows[_METRICS::2], strict=True)),
            expected=dict(zip(self._metrics, rows[_METRICS + 1 :: 2], strict=True)),
            per_unit=by_resource(_PER_UNIT),
            requested=by_resource(_REQUESTED),
            per_request=by_resource(_PER_REQUEST),
            arriving=rows[_ARRIVING],
        )

    def cores_and_zones(self, names: Sequence[str]) -> tuple[Floats, Indices]:
        """Return each node's allocatable cores and the number of its zone. Nodes with no zone share a number."""
        slots = self._slots_of(names)
        return self._figures[_CORES][slots], self._figures[_ZONE][slots].astype(np.intp)

    def by_zone(self, counts: ByNode) -> Floats:
        """Add up counts by the number of each node's zone."""
        self._update()
        slots = self._look_up(list(counts))
        known = np.fromiter(counts.values(), float, len(counts)) * (slots != _UNKNOWN_NODE)
        return np.bincount(self._figures[_ZONE][slots].astype(np.intp), known, len(self._zone_numbers)).astype(float)

    def only(self, names: Sequence[str], kept: Mask) -> Sequence[str]:
        """Return the names for which `kept` is true. Later questions about them need no look-up."""
        if kept.all():
            return names
        self._last = tuple(compress(names, kept.tolist())), self._slots_of(names)[kept]
        return self._last[0]

    def _slots_of(self, names: Sequence[str]) -> Indices:
        self._update()
        if self._last is None or self._last[0] is not names:
            self._last = tuple(names), self._look_up(names)
        return self._last[1]

    def _look_up(self, names: Sequence[str]) -> Indices:
        return np.fromiter(map(self._slots.get, names, repeat(_UNKNOWN_NODE)), np.intp, len(names))

    def _update(self) -> None:
        while self.changed:
            if load := self._loads.get(name := self.changed.pop()):
                slot = self._slots.get(name) or self._add(name)
                self._figures[:, slot] = self._figures_of(load)
            elif name in self._slots:
                self._free.append(self._slots.pop(name))
                self._last = None

    def _add(self, name: str) -> int:
        if not self._free:
            size = self._figures.shape[1]
            self._figures, self._free = np.tile(self._figures, 2), list(range(2 * size - 1, size - 1, -1))
        self._slots[name], self._last = self._free.pop(), None
        return self._slots[name]

    def _figures_of(self, load: NodeLoad) -> list[float]:
        node, requested = load.node, self._pods.requested_on(load.node.name)
        figures = [1 / amount if amount else 0.0 for amount in (*node.capacity, *node.allocatable)]
        figures += requested.cpu * figures[_PER_REQUEST], requested.memory * figures[_PER_REQUEST + 1]
        zone = self._zone_numbers.setdefault(node.zone, len(self._zone_numbers))
        figures += load.arriving, zone, node.allocatable.cpu
        for metric in self._metrics:
            figures += _worst_case_and_expected(load.metrics.get(metric))
        return figures


def _worst_case_and_expected(load: MetricLoad | None) -> tuple[float, float]:
    if load is None or load.worst_case is None or load.expected is None:
        return math.nan, math.nan
    # Without a cap, one node that reads far above full would leave no steps of the score for the others.
    return min(load.worst_case, FULL_TWICE + load.worst_case - (load.projected or 0)), load.expected


def count_on(by_node: ByNode, names: Sequence[str]) -> Floats:
    return np.fromiter(map(by_node.get, names, repeat(0)), float, len(names))
