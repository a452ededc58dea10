"""Which of a pod's candidate nodes are refused for their load, and the reasons that the scheduler is given.

A threshold refuses a node for the load that it has now. A ceiling also counts the arriving pod's own size. `maxWait`
overrides thresholds, and never ceilings.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, filterfalse
from types import MappingProxyType
from typing import NamedTuple

from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import exceeds, room_under_ceilings
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import Scoreboard

# The readings may not show what overdue pods add, so the least loaded node would get them all without this limit.
_TIMES_ITS_SHARE = 2


class Verdict(NamedTuple):
    """The candidates of one pod, split into those that pass and those that are refused."""

    passed: Sequence[str]
    # Each refused node, with the metric that is over its threshold or would pass its ceiling.
    refused: Mapping[str, str] = MappingProxyType({})
    over_ceiling: Mapping[str, str] = MappingProxyType({})  # the part of `refused` that a ceiling refuses
    ceilings: Sequence[str] = ()  # the metrics whose ceiling applies to this pod
    overdue: bool = False  # True if the one node that passed is hot, and maxWait let the pod have it


# A function that returns those of some nodes that meet the pod's preferences and keep its workload apart.
Narrow = Callable[[Sequence[str]], Sequence[str]]


def judge(
    board: Scoreboard, pod: Pod, names: Sequence[str], *, narrow_if_overdue: Narrow | None, trial: Trial | None
) -> Verdict:
    """Split the candidates of a pod that is not exempt. Ceilings are checked in the trial, if there is one.

    `narrow_if_overdue` is given for a pod whose `maxWait` has run out, which gets a hot node if it has no other.
    """
    view = board.view
    hot = view.hot_for(view.policy.class_of(pod)).by_node
    ceilings, over_ceiling = _check_ceilings(board, pod, names, trial)
    # `filter` and `filterfalse` keep the loop over thousands of names out of the interpreter.
    refused = {name: hot[name] for name in filter(hot.__contains__, names)} if hot else {}
    refused.update(over_ceiling)
    passed = tuple(filterfalse(refused.__contains__, names)) if refused else names
    only_hot = [name for name in names if name not in over_ceiling] if narrow_if_overdue and not passed else []
    if narrow_if_overdue and only_hot:
        passed = (_least_harmful(view, pod, only_hot, narrow_if_overdue),)
        del refused[passed[0]]
    return Verdict(passed, MappingProxyType(refused), MappingProxyType(over_ceiling), ceilings, bool(only_hot))


def _check_ceilings(
    board: Scoreboard, pod: Pod, names: Sequence[str], trial: Trial | None
) -> tuple[list[str], dict[str, str]]:
    """Return the metrics whose ceiling applies to the pod, and the nodes that it would take past one."""
    policy, ceilings, refused = board.view.policy, list[str](), dict[str, str]()
    if not policy.ceilings:
        return ceilings, refused
    candidates, use = board.candidates(names), board.view.sizing.use(pod)
    for metric, (resource, ceiling) in policy.ceilings.items():
        per_unit = candidates.per_unit[resource]
        share = use.of(resource) * per_unit
        if exceeds(share[per_unit > 0], ceiling).all():
            continue  # The pod is too large even for an idle node, so waiting would never help it.
        ceilings.append(metric)
        # An unknown load is NaN, which exceeds nothing.
        over = list(compress(names, exceeds(share, ceiling - candidates.expected[metric]).tolist()))
        if trial:
            over = [name for name in over if not room_under_ceilings(policy, trial.load_of(name), use, [metric])]
        refused = dict.fromkeys(over, metric) | refused
    return ceilings, refused


def _least_harmful(view: LoadView, pod: Pod, names: Sequence[str], narrow: Narrow) -> str:
    """Choose the hot node for an overdue pod.

    It is the node that is least over its threshold, among those that have the memory for the pod, have not taken
    their share of overdue pods, and best meet its preferences and failure domains. Memory comes first, because a node
    that is short of CPU is only slow, while one that is short of memory kills pods.
    """
    memory = {name: _memory_with(view, pod, name) for name in names}
    with_memory = [name for name in names if memory[name] <= 1]
    if not with_memory:
        return min(names, key=memory.__getitem__)
    taken = view.overdue.by_node
    even_share = (1 + sum(taken[name] for name in with_memory)) / len(with_memory)
    most = _TIMES_ITS_SHARE * max(1, even_share)
    pod_class, under_share = view.policy.class_of(pod), [name for name in with_memory if taken[name] + 1 <= most]
    return min(narrow(under_share), key=lambda name: view.loads[name].seen_by(pod_class).pressure)


def _memory_with(view: LoadView, pod: Pod, name: str) -> float:
    """Return the share of the node's memory that would be in use with the pod on it, or 0 if that is unknown."""
    load, metrics = view.loads[name], view.policy.metrics
    capacity = load.node.capacity.memory
    known = [
        found.expected
        for metric, found in load.metrics.items()
        if metrics[metric].resource == "memory" and found.expected is not None
    ]
    return max(known) + view.sizing.size(pod, "memory").amount / capacity if known and capacity else 0.0


def reasons_for(view: LoadView, pod: Pod, verdict: Verdict) -> dict[str, str]:
    """Return the reason to give the scheduler for each refused node."""
    key, refused = view.policy.key, verdict.refused
    if not verdict.passed and LEAST_SAMPLE <= len(refused) < len(view.loads):
        # The scheduler writes the count of each reason to the pod, and that write causes its next try. A reason that
        # is the same for every sample of nodes keeps the pod from being retried in a loop.
        over = [reason(key(metric)) for metric in view.hot_for(view.policy.class_of(pod)).metrics()]
        return dict.fromkeys(refused, " or ".join(over + [reason(key(m), ceiling=True) for m in verdict.ceilings]))
    reasons = {metric: reason(key(metric)) for metric in set(refused.values())}
    by_node = {name: reasons[metric] for name, metric in refused.items()}
    return by_node | {name: reason(key(metric), ceiling=True) for name, metric in verdict.over_ceiling.items()}
