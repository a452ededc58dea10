"""Ceilings: unlike a threshold, one counts the arriving pod's own size, and `maxWait` never overrides it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress, filterfalse
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resource
from loadgate_policies.placement.exemptions import exemption, is_overdue
from loadgate_policies.placement.fit import room_by_requests
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import Scoreboard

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


class Split(NamedTuple):
    passed: Sequence[str]
    refused: dict[str, str]  # node → metric
    overdue: bool = False  # the one node that passed is hot, and maxWait let the pod have it
    ceilings: Ceilings = NO_CEILINGS


def split(
    view: LoadView,
    board: Scoreboard,
    pod: Pod,
    names: Sequence[str],
    now: float,
    victims: Victims,
    *,
    patient: bool = False,
) -> Split:
    hot = view.hot_for(view.policy.class_of(pod)).by_node
    if not (hot or view.policy.ceilings) or exemption(view.policy, pod):
        return Split(names, {})
    ceilings = ceilings_for(view, board, pod, names, victims)
    # `filter` and `filterfalse` keep the loop over thousands of names out of the interpreter.
    refused = {name: hot[name] for name in filter(hot.__contains__, names)}
    refused.update(ceilings.refused)
    passed = tuple(filterfalse(refused.__contains__, names)) if refused else names
    if not (passed or patient) and is_overdue(view.policy, pod, view.waits.since(pod.uid), now):
        only_hot = [name for name in names if name not in ceilings.refused]
        if only_hot:
            chosen = last_resort(view, pod, only_hot)
            del refused[chosen]
            return Split([chosen], refused, True, ceilings)
    return Split(passed, refused, False, ceilings)


# Readings may not show what these pods add, so the least loaded node would otherwise get them all.
_TIMES_ITS_SHARE = 2


def last_resort(view: LoadView, pod: Pod, names: Sequence[str]) -> str:
    """The node least over its threshold, among those that have the memory and have not had their share."""
    # A node that runs out of CPU is slow. One that runs out of memory kills pods.
    memory = {name: _memory_with(view, pod, name) for name in names}
    roomy = [name for name in names if memory[name] <= 1]
    if not roomy:
        return min(names, key=memory.__getitem__)
    taken = view.waits.overdue_on
    share = (1 + sum(taken[name] for name in roomy)) / len(roomy)
    most = _TIMES_ITS_SHARE * max(1, share)
    pod_class, open_to_it = view.policy.class_of(pod), [name for name in roomy if taken[name] + 1 <= most]
    return min(open_to_it, key=lambda name: view.loads[name].seen_by(pod_class).pressure)


def _memory_with(view: LoadView, pod: Pod, name: str) -> float:
    """The share of the node's memory in use with the pod on it; 0 if that is unknown."""
    load, metrics = view.loads[name], view.policy.metrics
    capacity = load.node.capacity.memory
    known = [
        found.projected
        for metric, found in load.metrics.items()
        if metrics[metric].resource == "memory" and found.projected is not None
    ]
    return max(known) + view.sizing.size(pod, "memory").amount / capacity if known and capacity else 0.0


def reasons_for(
    view: LoadView, pod: Pod, refused: Mapping[str, str], ceilings: Ceilings, some_passed: bool
) -> dict[str, str]:
    """By node."""
    key = view.policy.key
    if not some_passed and LEAST_SAMPLE <= len(refused) < len(view.loads):
        return dict.fromkeys(refused, _for_any_sample(view, pod, ceilings))
    reasons = {metric: reason(key(metric)) for metric in set(refused.values())}
    by_node = {name: reasons[metric] for name, metric in refused.items()}
    return by_node | {name: reason(key(metric), ceiling=True) for name, metric in ceilings.refused.items()}


def _for_any_sample(view: LoadView, pod: Pod, ceilings: Ceilings) -> str:
    """Counts that differ from sample to sample would cost a write of the pod on each try, and that causes the next."""
    key, hot = view.policy.key, view.hot_for(view.policy.class_of(pod))
    over = [reason(key(metric)) for metric in hot.metrics()]
    return " or ".join(over + [reason(key(metric), ceiling=True) for metric in ceilings.in_force])


# The scheduler asks about preemption in the same try as the filter, or not at all. A refusal this fresh is of that
# try. An older one may be too, on a busy scheduler, so it counts if one of its nodes still has room.
_SAME_TRY = 0.5
_PERHAPS_SAME_TRY = 30.0


def fits_but_for_us(
    view: LoadView, uid: str, describe: Callable[[], ConstrainedPod], full: Collection[str], now: float
) -> bool:
    """`full` are nodes on which the scheduler would have to evict. `describe` gives the pod's constraints."""
    wait = view.waits.get(uid)
    fitted = {name for name in (wait.fits_on if wait else ()) if name in view.loads and name not in full}
    age = now - wait.filtered_at if wait and wait.filtered_at is not None else None
    if fitted and age is not None and age <= _SAME_TRY:
        return True
    names = fitted if age is not None and age <= _PERHAPS_SAME_TRY else fitted & view.tainted
    if not names and not view.tainted:
        return False
    subject = describe()
    # A tainted node never reaches the filter, so we judge it ourselves if we know all of the pod's constraints.
    if not subject.constraints.left_out:
        names |= view.tainted.difference(full)
    nodes = [node for name in names if subject.suits(node := view.loads[name].node, despite_our_taint=True)]
    return any(room_by_requests(node, view.residents.requested_on(node.name), subject.pod) for node in nodes)
