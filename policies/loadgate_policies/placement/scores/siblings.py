"""Keeping a workload's replicas apart, so that the failure of a node or a zone costs it little."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.strategies.protocol import Floats

# A sibling in the same zone counts for this much of one on the same node.
_ZONE_PART = 0.5
# kube-scheduler's default spreading: its skew for hosts and for zones, and its weight.
_HOST_SKEW, _ZONE_SKEW, _WEIGHT = 3, 5, 2


@dataclass(frozen=True, slots=True)
class Crowding:
    """For each candidate, the arriving pod's siblings on it and in its zone."""

    on_node: Floats
    in_zone: Floats | None = None  # None: the cluster has no zones
    zones: int = 0

    def cost(self) -> Floats:
        """1 for a first sibling on the node. Each further one matters less."""
        cost: Floats = np.log2(1 + self.on_node)
        return cost if self.in_zone is None else cost + _ZONE_PART * np.log2(1 + self.in_zone)

    def stock_points(self) -> Floats:
        """What kube-scheduler's PodTopologySpread gives each candidate by default."""
        crowded = self.on_node * math.log(len(self.on_node) + 2) + _HOST_SKEW - 1
        if self.in_zone is not None:
            crowded += self.in_zone * math.log(self.zones + 2) + _ZONE_SKEW - 1
        crowded = np.round(crowded)
        points: Floats = _WEIGHT * (100 * (crowded.max() + crowded.min() - crowded) // crowded.max())
        return points


def crowding_of(view: LoadView, pod: Pod, names: Sequence[str]) -> Crowding | None:
    """None for a pod that has no siblings."""
    by_node = view.residents.siblings_by_node(pod)
    if (on_node := count_on(by_node, names)) is None:
        return None
    zones = len(view.zones.sizes.keys() - {None})
    if not zones:
        return Crowding(on_node)
    by_zone: dict[str | None, int] = {}
    for name, count in by_node.items():
        if (zone := view.zones.of.get(name)) is not None:
            by_zone[zone] = by_zone.get(zone, 0) + count
    in_zone = np.fromiter(map(by_zone.get, map(view.zones.of.get, names), repeat(0)), float, len(names))
    return Crowding(on_node, in_zone, zones)


def count_on(by_node: Mapping[str, int], names: Sequence[str]) -> Floats | None:
    """For each candidate. None if there are no pods to count."""
    return np.fromiter(map(by_node.get, names, repeat(0)), float, len(names)) if by_node else None
