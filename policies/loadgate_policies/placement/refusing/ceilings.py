"""Ceilings: unlike a threshold, one counts the arriving pod's own size, and `maxWait` never overrides it."""

from collections.abc import Mapping, Sequence
from itertools import compress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resource
from loadgate_policies.placement.scores.scoreboard import Scoreboard

_EPSILON = 1e-9
# By node, the uids of the pods that preemption would evict.
Victims = Mapping[str, Sequence[str]]


class Ceilings(NamedTuple):
    """As they stand for one pod among its candidates."""

    in_force: Sequence[str] = ()  # metrics
    refused: Mapping[str, str] = MappingProxyType({})  # node → metric


NO_CEILINGS = Ceilings()


def ceilings_for(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str], victims: Victims) -> Ceilings:
    if not view.policy.ceilings:
        return NO_CEILINGS
    candidates, in_force, refused = board.candidates(names), [], dict[str, str]()
    for metric, (resource, ceiling) in view.policy.ceilings.items():
        per_unit = candidates.per_unit[resource]
        demand = view.sizing.size(pod, resource).amount * per_unit
        if (demand[per_unit > 0] > ceiling + _EPSILON).all():
            continue  # no amount of waiting would get this pod a node
        in_force.append(metric)
        after = candidates.loads[metric] + demand  # NaN, which is above nothing, where the load is unknown
        if victims:
            after -= per_unit * np.array([_freed(view, victims.get(name, ()), resource) for name in names])
        refused = dict.fromkeys(compress(names, (after > ceiling + _EPSILON).tolist()), metric) | refused
    return Ceilings(in_force, refused)


def _freed(view: LoadView, uids: Sequence[str], resource: Resource) -> float:
    """Not by a guess: the pod might still be refused once its victims are gone."""
    sizes = [view.sizing.size(victim.pod, resource) for uid in uids if (victim := view.residents.get(uid))]
    return sum(size.amount for size in sizes if size.kind != "guessed")
