"""The distribution of load over nodes and time, added up one moment at a time."""

import math
from collections.abc import Sequence

import msgspec

from loadgate_policies.model.readings import format_time

BINS = 50


class Part(msgspec.Struct, rename="camel", kw_only=True):
    name: str  # all, before or after
    start: str  # of its data
    end: str
    nodes: float  # on average
    mean: float
    deviation: float  # across nodes, averaged over time
    highest: float  # the most loaded node, averaged over time
    above_threshold: float | None  # the share of node-time
    above_threshold_node_hours: float | None
    histogram: list[float] | None  # for a share: the part of node-time in each 2%, the last with all above


class Tally:
    def __init__(self, *, is_share: bool) -> None:
        self._bins = [0] * BINS if is_share else None
        self._moments: list[float] = []
        self._values = self._above = 0
        self._sum = self._deviations = self._highest = 0.0

    def add(self, moment: float, loads: Sequence[float], above: int) -> None:
        total = math.fsum(loads)
        mean = total / len(loads)
        self._moments.append(moment)
        self._values += len(loads)
        self._above += above
        self._sum += total
        self._deviations += math.dist(loads, [mean] * len(loads)) / math.sqrt(len(loads))
        self._highest += max(loads)
        if self._bins is not None:
            for load in loads:
                self._bins[min(BINS - 1, int(load * BINS + 1e-9))] += 1

    def part(self, name: str, step: int, *, has_threshold: bool) -> Part | None:
        """None with no data."""
        if not self._moments:
            return None
        moments = len(self._moments)
        return Part(
            name=name,
            start=format_time(min(self._moments)),
            end=format_time(max(self._moments)),
            nodes=round(self._values / moments, 1),
            mean=_short(self._sum / self._values),
            deviation=_short(self._deviations / moments),
            highest=_short(self._highest / moments),
            above_threshold=_short(self._above / self._values) if has_threshold else None,
            above_threshold_node_hours=_short(self._above * step / 3600) if has_threshold else None,
            histogram=[_short(count / self._values) for count in self._bins] if self._bins else None,
        )


def _short(value: float) -> float:
    return float(f"{value:.5g}")
