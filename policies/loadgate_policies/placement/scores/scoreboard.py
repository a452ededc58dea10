"""The nodes' loads as arrays, so that thousands of candidates are scored in a few steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import FULL_TWICE
from loadgate_policies.placement.strategies.protocol import Floats

_STRANGER = 0  # the slot of every node that the view does not have
_FIRST_SLOTS = 64


@dataclass(frozen=True, slots=True)
class Candidates:
    """Each array has an entry for each candidate."""

    loads: dict[str, Floats]  # by metric; NaN is unknown
    per_unit: dict[Resource, Floats]  # the share of the node that one core or one byte takes


class Scoreboard:
    """Follows a view."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._slots: dict[str, int] = {}
        self._free = list(range(1, _FIRST_SLOTS))
        self._per_unit = {resource: np.zeros(_FIRST_SLOTS) for resource in RESOURCES}
        self._loads: dict[str, Floats] = {}
        view.subscribe(self._refresh)

    def candidates(self, names: Sequence[str]) -> Candidates:
        slots = np.fromiter(map(self._slots.get, names, repeat(_STRANGER)), np.intp, len(names))
        return Candidates(
            loads={metric: column[slots] for metric, column in self._columns().items()},
            per_unit={resource: column[slots] for resource, column in self._per_unit.items()},
        )

    def _columns(self) -> dict[str, Floats]:
        """A policy with other metrics starts afresh; the view then announces every node again."""
        if self._loads.keys() != self._view.policy.metrics.keys():
            self._loads = {metric: np.full_like(self._per_unit["cpu"], np.nan) for metric in self._view.policy.metrics}
        return self._loads

    def _refresh(self, name: str) -> None:
        load = self._view.loads.get(name)
        if load is None:
            if name in self._slots:
                self._free.append(self._slots.pop(name))
            return
        slot = self._slot_of(name)
        for metric, column in self._columns().items():
            # Capped, or one node far above full would leave no steps of the score for the others.
            value = load.metrics[metric].projected if metric in load.metrics else None
            column[slot] = np.nan if value is None else min(value, FULL_TWICE)
        for resource, column in self._per_unit.items():
            capacity = load.node.capacity.of(resource)
            column[slot] = 1 / capacity if capacity else 0.0

    def _slot_of(self, name: str) -> int:
        if name not in self._slots:
            if not self._free:
                self._double()
            self._slots[name] = self._free.pop()
        return self._slots[name]

    def _double(self) -> None:
        size = len(self._per_unit["cpu"])
        self._free = list(range(size, 2 * size))
        self._loads = {metric: np.resize(column, 2 * size) for metric, column in self._loads.items()}
        self._per_unit = {resource: np.resize(column, 2 * size) for resource, column in self._per_unit.items()}
