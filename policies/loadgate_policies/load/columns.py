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
_PER_UNIT, _PER_REQUEST, _REQUESTED, _ARRIVING, _METRICS = 0, 2, 4, 6, 7


class Candidates(NamedTuple):
    """The figures of one pod's candidate nodes. Each array has an entry for each candidate."""

    loads: dict[str, Floats]  # the worst case of each metric; an unknown load is NaN
    expected: dict[str, Floats]  # the expected load of each metric
    per_unit: dict[Resource, Floats]  # the share of the node that one core or one byte takes
    requested: dict[Resource, Floats]  # the share of what the node has allocatable that is requested
    per_request: dict[Resource, Floats]  # the share of that which one core or one byte takes
    arriving: Floats  # the share that pods in flight may take


class Domains(NamedTuple):
    """Where one workload's pods are. Zones are numbered, and the nodes that have no zone share a number."""

    pods: Floats  # the pods on each candidate
    cores: Floats  # the allocatable cores of each candidate
    zones: Indices  # the zone of each candidate
    pods_by_zone: Floats  # on all nodes, whether they are candidates or not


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
        self._cores, self._zones = np.zeros(1), np.zeros(1, np.intp)
        # The pods of the workload that was last asked about, which in a burst is the next one too.
        self._counted: ByNode = {}
        self._counts = np.zeros(1)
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

    def domains(self, names: Sequence[str], pods: ByNode) -> Domains:
        """`pods` counts a workload's pods. It must be one of the view's own counts, or else never change."""
        slots = self._slots_of(names)
        if pods is not self._counted:
            self._counted, self._counts = pods, np.zeros(len(self._counts))
            self._counts[self._look_up(list(pods))] = list(pods.values())
            self._counts[_UNKNOWN_NODE] = 0
        by_zone = np.bincount(self._zones, self._counts).astype(float)
        return Domains(self._counts[slots], self._cores[slots], self._zones[slots], by_zone)

    def zone_of(self, name: str) -> int:
        self._update()
        return int(self._zones[self._slots.get(name, _UNKNOWN_NODE)])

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
        # The scheduler goes through the nodes in about this order, so a sample is close together in memory.
        for name in sorted(self.changed):
            if load := self._loads.get(name):
                slot, node = self._slots.get(name) or self._add(name), load.node
                self._figures[:, slot] = self._figures_of(load)
                self._zones[slot] = self._zone_numbers.setdefault(node.zone, len(self._zone_numbers))
                self._cores[slot], self._counts[slot] = node.allocatable.cpu, self._counted.get(name, 0)
            elif name in self._slots:
                self._free.append(slot := self._slots.pop(name))
                self._counts[slot], self._last = 0, None
        self.changed.clear()

    def _add(self, name: str) -> int:
        if not self._free:
            size = self._figures.shape[1]
            self._free = list(range(2 * size - 1, size - 1, -1))
            self._figures, self._zones = np.pad(self._figures, ((0, 0), (0, size))), np.pad(self._zones, (0, size))
            self._cores, self._counts = np.pad(self._cores, (0, size)), np.pad(self._counts, (0, size))
        self._slots[name], self._last = self._free.pop(), None
        return self._slots[name]

    def _figures_of(self, load: NodeLoad) -> list[float]:
        node, requested = load.node, self._pods.requested_on(load.node.name)
        figures = [1 / amount if amount else 0.0 for amount in (*node.capacity, *node.allocatable)]
        figures += requested.cpu * figures[_PER_REQUEST], requested.memory * figures[_PER_REQUEST + 1]
        figures.append(load.arriving)
        for metric in self._metrics:
            figures += _worst_case_and_expected(load.metrics.get(metric))
        return figures


def _worst_case_and_expected(load: MetricLoad | None) -> tuple[float, float]:
    if load is None or load.worst_case is None or load.expected is None:
        return math.nan, math.nan
    # Without a cap, one node that reads far above full would leave no steps of the score for the others.
    return min(load.worst_case, FULL_TWICE + load.worst_case - (load.projected or 0)), load.expected
