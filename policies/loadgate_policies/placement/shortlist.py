"""The best few nodes, taken from each zone in turn so that spreading over zones has a choice."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from loadgate_policies.load.indexes.zones import Zones
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.refusing.exemptions import exemption
from loadgate_policies.placement.scores.raw import raw_scores
from loadgate_policies.placement.scores.scoreboard import Scoreboard
from loadgate_policies.placement.scores.siblings import crowding_of


def shortlist(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    size = view.policy.scoring.shortlist
    if size is None or len(names) <= size or exemption(view.policy, pod):
        return names
    raw = raw_scores(view, board, pod, names, crowding_of(view, pod, names))
    if raw is None:
        return names  # nothing is known that would make some the best
    best_first = (names[index] for index in np.argsort(-raw, kind="stable"))
    turns = zip_longest(*_best_by_zone(best_first, view.zones, size))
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
