"""Steps 1 and 2: which of a pod's candidate nodes are refused for their load.

A threshold refuses a node for the load that it has now. A ceiling also counts the arriving pod's own size. `maxWait`
overrides thresholds, and never ceilings. Pods that never wait also bypass thresholds when every node is hot.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress, filterfalse
from types import MappingProxyType
from typing import NamedTuple

from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.failure_domains import in_a_second_domain
from loadgate_policies.placement.fit import exceeds
from loadgate_policies.placement.refusals import HotPlacement, Refusal, Verdict, over_threshold
from loadgate_policies.placement.room import can_bear, room_under_ceilings, share_in_use_with

# The readings may not show what overdue pods add, so the least loaded node would get them all without this limit.
_TIMES_ITS_SHARE = 2


class Patience(NamedTuple):
    """What a pod does when every node that is open to it is hot."""

    waits: bool = True
    overdue: bool = False  # its maxWait has run out


# A function that returns those of some nodes that meet the pod's preferences and keep its workload apart.
Narrow = Callable[[Sequence[str]], Sequence[str]]


def judge(
    view: LoadView, pod: Pod, names: Sequence[str], *, patience: Patience, narrow: Narrow, trial: Trial | None
) -> Verdict:
    """Split the candidates of a pod that is not exempt. With a trial, the loads are those of the trial."""
    ceilings, over_ceiling = _check_ceilings(view, pod, names, trial)
    hot = _hot_nodes(view, pod, names, trial)
    refused = hot | over_ceiling
    despite_heat: HotPlacement | None = None
    passed: Sequence[str] = tuple(filterfalse(refused.__contains__, names)) if refused else names
    only_hot = [name for name in hot if name not in over_ceiling] if _none_known_cool(view, passed, hot) else []
    if only_hot and patience.waits and view.policy.waits == "batch":
        refused |= dict.fromkeys(_silent_with_their_share(view, passed, only_hot), hot[only_hot[0]])
        passed = tuple(filterfalse(refused.__contains__, passed))
    admitted: Sequence[str] = ()
    if only_hot and not patience.waits:
        # Victims free at least the memory that the pod requests.
        admitted = [name for name in only_hot if trial or share_in_use_with(view, pod, name, "memory") <= 1]
        despite_heat = "does_not_wait" if admitted else None
    if hot and not (patience.waits or admitted or trial):
        admitted = _for_a_second_domain(view, pod, tuple(filterfalse(over_ceiling.__contains__, names)), hot)
        despite_heat = "failure_domains" if admitted else None
    if only_hot and patience.overdue and not (passed or admitted):
        admitted, despite_heat = [_least_harmful(view, pod, only_hot, narrow)], "max_wait"
    if admitted:
        passed = (*passed, *admitted)
        refused = {name: refused[name] for name in refused.keys() - set(admitted)}
    return Verdict(passed, MappingProxyType(refused), ceilings, despite_heat)


def _hot_nodes(view: LoadView, pod: Pod, names: Sequence[str], trial: Trial | None) -> dict[str, Refusal]:
    """Return the candidates that are over one of the pod's thresholds, each with its refusal."""
    pod_class = view.policy.class_of(pod)
    everywhere = view.hot_for(pod_class).by_node
    # `filter` keeps the loop over thousands of names out of the interpreter.
    hot = filter(everywhere.__contains__, names) if everywhere else ()
    if trial is None:
        return {name: over_threshold(everywhere[name]) for name in hot}
    metrics = {name: trial.load_of(name).seen_by(pod_class).hot_metric for name in hot}
    return {name: over_threshold(metric) for name, metric in metrics.items() if metric}


def _none_known_cool(view: LoadView, passed: Sequence[str], hot: Mapping[str, Refusal]) -> bool:
    """Return whether some nodes are hot, and every other passed only for lack of a reading of what makes them so."""
    metrics = {refusal.metric for refusal in set(hot.values())}

    def is_unknown(name: str) -> bool:
        loads = view.loads[name].metrics if name in view.loads else {}
        return any(metric in loads and loads[metric].projected is None for metric in metrics)

    return bool(hot) and all(map(is_unknown, passed))


def _silent_with_their_share(view: LoadView, unknown: Sequence[str], hot: Sequence[str]) -> list[str]:
    """Return the nodes whose readings have stopped and that have their even share of the pods placed since then.

    Such a node may be too busy to answer. It must not get every new pod only because the other nodes are hot. A node
    that has never had a reading is new, and is not limited.
    """
    last_read = {
        name: each.reading.time
        for name in unknown
        for each in (view.loads[name].metrics.values() if name in view.loads else ())
        if each.reading and each.state == "stale"
    }
    if not last_read:
        return []
    since = min(last_read.values())
    placed = {name: _pods_placed_since(view, name, since) for name in (*unknown, *hot)}
    return [name for name in last_read if placed[name] >= (sum(placed.values()) + 1) / len(placed)]


def _pods_placed_since(view: LoadView, name: str, since: float) -> int:
    return sum((pod.bound or pod.started or math.inf) > since for pod in view.pods.on(name))


def _for_a_second_domain(view: LoadView, pod: Pod, names: Sequence[str], hot: Mapping[str, Refusal]) -> list[str]:
    """Return the hot nodes that a pod may have, because the cool ones would leave its service in one domain."""
    wanted = in_a_second_domain(view, pod, names)
    if len(wanted) == len(names) or any(name not in hot and can_bear(view, pod, name) for name in wanted):
        return []
    return [name for name in wanted if name in hot and can_bear(view, pod, name)]


def _check_ceilings(
    view: LoadView, pod: Pod, names: Sequence[str], trial: Trial | None
) -> tuple[list[str], dict[str, Refusal]]:
    """Return the metrics whose ceiling applies to the pod, and the nodes that it would take past one."""
    policy, ceilings, refused = view.policy, list[str](), dict[str, Refusal]()
    if not policy.ceilings:
        return ceilings, refused
    candidates, use = view.columns.of(names), view.sizing.use(pod)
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
        refused = dict.fromkeys(over, Refusal("ceiling", metric)) | refused
    return ceilings, refused


def _least_harmful(view: LoadView, pod: Pod, names: Sequence[str], narrow: Narrow) -> str:
    """Choose the hot node for an overdue pod.

    It is the node that is least over its threshold, among those that have the memory for the pod, have not taken
    their share of overdue pods, and best meet its preferences and failure domains. Memory comes first, because a node
    that is short of CPU is only slow, while one that is short of memory kills pods.
    """
    memory = {name: share_in_use_with(view, pod, name, "memory") for name in names}
    with_memory = [name for name in names if memory[name] <= 1]
    if not with_memory:
        return min(names, key=memory.__getitem__)
    taken = view.overdue.by_node
    even_share = (1 + sum(taken[name] for name in with_memory)) / len(with_memory)
    most = _TIMES_ITS_SHARE * max(1, even_share)
    pod_class, under_share = view.policy.class_of(pod), [name for name in with_memory if taken[name] + 1 <= most]
    return min(narrow(under_share), key=lambda name: view.loads[name].seen_by(pod_class).expected_pressure)
