"""The best few nodes, taken from each zone in turn so that spreading over zones has a choice."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from loadgate_policies.load.flight import expected_use
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.filtering import exemption
from loadgate_policies.placement.scoreboard import Scoreboard
from loadgate_policies.placement.scoring import raw_scores
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.policy.schema import Policy


class Zones:
    """Follows a view. Nodes with no zone are in the zone None."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self.of: dict[str, str | None] = {}
        self.sizes: Counter[str | None] = Counter()
        view.subscribe(self._refresh)

    def _refresh(self, name: str) -> None:
        load = self._view.loads.get(name)
        if name in self.of:
            if load and load.node.zone == self.of[name]:
                return
            zone = self.of.pop(name)
            self.sizes[zone] -= 1
            if not self.sizes[zone]:
                del self.sizes[zone]
        if load:
            self.of[name] = load.node.zone
            self.sizes[load.node.zone] += 1


def shortlist(policy: Policy, board: Scoreboard, zones: Zones, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    size = policy.scoring.shortlist
    if size is None or len(names) <= size or exemption(policy, pod):
        return names
    use = expected_use(pod) if strategy_of(policy).packs else Resources()
    raw = raw_scores(policy, board.candidates(names), use)
    if raw is None:
        return names  # nothing is known that would make some the best
    best_first = (names[index] for index in np.argsort(-raw, kind="stable"))
    turns = zip_longest(*_best_by_zone(best_first, zones, size))
    return [name for turn in turns for name in turn if name is not None][:size]


def _best_by_zone(best_first: Iterable[str], zones: Zones, size: int) -> Iterable[list[str]]:
    """It stops as soon as every zone has its part of the list."""
    enough = math.ceil(size / len(zones.sizes))
    lacking = set(zones.sizes)
    by_zone: dict[str | None, list[str]] = {}
    for name in best_first:
        zone = zones.of.get(name)
        members = by_zone.setdefault(zone, [])
        members.append(name)
        if len(members) == enough:
            lacking.discard(zone)
            if not lacking:
                break
    return by_zone.values()
