"""The one check of whether a pod fits on a node, and of how many replicas of it do.

`obstacle` repeats the filters of kube-scheduler that loadgate can evaluate. `room_on` adds the node's load.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from loadgate_policies.load.projection import MetricLoad, NodeLoad
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import Constraints
from loadgate_policies.model.keys import TAINT_KEY
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.model.quantities import Resources
from loadgate_policies.policy.schema import Policy

OUR_TAINT = "autoscale taint"
FULL = "full by requests"
_EMPTY = Requested()
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_ROUNDING_ERROR = 1e-9


def obstacle(pod: Pod, node: Node, requested: Requested = _EMPTY, *, ignore_our_taint: bool = False) -> str | None:
    """Return why kube-scheduler would not put the pod on the node, or None. By default the node counts as empty."""
    if (rule := broken_rule(pod.constraints, node)) and not (ignore_our_taint and rule == OUR_TAINT):
        return rule
    return None if room_by_requests(pod, node, requested) else FULL


def fits(pod: Pod, node: Node, requested: Requested = _EMPTY, *, ignore_our_taint: bool = False) -> bool:
    return obstacle(pod, node, requested, ignore_our_taint=ignore_our_taint) is None


def broken_rule(constraints: Constraints, node: Node) -> str | None:
    """Return the rule that keeps a pod off the node however much room the node has, or None."""
    if rule := broken_affinity(constraints, node):
        return rule
    if not all(name in node.devices for name in constraints.devices):
        return "no such device"
    taints = blocking_taints(constraints, node)
    if constraints.node_name:
        # No scheduler sees such a pod, so only a taint that evicts can keep it off its node.
        evicts = any(taint.get("effect") == "NoExecute" for taint in taints)
        return "nodeName" if node.name != constraints.node_name else "taint" if evicts else None
    if node.cordoned and not constraints.tolerates(_CORDON):
        return "cordoned"
    if keys := {taint.get("key") for taint in taints}:
        return OUR_TAINT if keys == {TAINT_KEY} else "taint"
    return None


def node_rules_key(constraints: Constraints) -> Hashable:
    """Return a value that is equal for the pods to which `broken_rule` closes the same nodes."""
    selector = frozenset(constraints.node_selector.items())
    return selector, constraints.node_affinity, constraints.tolerations, constraints.devices, constraints.node_name


def broken_affinity(constraints: Constraints, node: Node) -> str | None:
    """Return which of the pod's node selector and required node affinity the node does not meet, or None."""
    if not constraints.node_selector.items() <= node.labels.items():
        return "node selector"
    terms = constraints.node_affinity
    if terms and not any(term and all(rule.holds(node) for rule in term) for term in terms):
        return "node affinity"
    return None


def blocking_taints(constraints: Constraints, node: Node) -> list[Mapping[str, str | None]]:
    return [
        each for each in node.taints if each.get("effect") != "PreferNoSchedule" and not constraints.tolerates(each)
    ]


def exceeds(amount: Any, free: Any) -> Any:
    """Return whether an amount is more than what is free. Both may be numbers or numpy arrays."""
    return amount > free + _ROUNDING_ERROR


def _times_within(amount: float, free: float) -> float:
    """Return how many times an amount can be taken before it exceeds what is free."""
    return max(0.0, (free + _ROUNDING_ERROR) // amount) if amount else math.inf


def unrequested(node: Node, requested: Requested) -> Resources:
    cpu, memory = node.allocatable
    return Resources(max(0.0, cpu - requested.cpu), max(0.0, memory - requested.memory))


def room_by_requests(pod: Pod, node: Node, requested: Requested) -> int:
    """Return how many replicas of the pod fit within what the node has allocatable, of every resource."""
    room = min(max(0, node.max_pods - requested.pods), *map(_times_within, pod.requests, unrequested(node, requested)))
    for name, amount in pod.constraints.other_requests.items():
        room = min(room, _times_within(amount, node.other_allocatable.get(name, 0.0) - requested.other.get(name, 0.0)))
    return int(room)


class Room(NamedTuple):
    """How many more replicas of a pod one node takes."""

    by_requests: int  # if only requests count
    under_thresholds: int  # of those, how many leave the node within its thresholds and ceilings
    until_hot: int  # how many arrive before the node is hot, if they use their size; the last one makes it so
    admitted: int  # how many the filter lets in while the pod waits for hot nodes; it does not count a guessed size
    without_waiting: int  # how many it lets in if the pod does not wait


def room_on(trial: Trial, name: str, pod: Pod, ceilings: Iterable[str]) -> Room:
    """Return the room for replicas of the pod on a node. `ceilings` names the metrics whose ceiling applies to it."""
    policy, use = trial.view.policy, trial.view.sizing.use(pod)
    load = trial.load_of(name).seen_by(policy.class_of(pod))
    by_requests = room_by_requests(pod, load.node, trial.requested_on(name))
    most, thresholds = min(by_requests, room_under_ceilings(policy, load, use, ceilings)), _thresholds(load)
    until_full = _room_under(dict.fromkeys(policy.metrics_of("memory"), 1.0), policy, load, use)
    if load.hot_metric:
        return Room(by_requests, 0, 0, 0, int(min(most, until_full)))
    under = _room_under(thresholds, policy, load, use)
    until_hot = under + 1 if load.expected_pressure <= 1 else 0
    admitted = 1 + _room_under(thresholds, policy, load, trial.view.sizing.known_use(pod), attrgetter("projected"))
    counts = under, until_hot, admitted, max(admitted, until_full)
    return Room(by_requests, *(int(min(most, count)) for count in counts))


def stays_under_thresholds(view: LoadView, pod: Pod, name: str, *, if_unknown: bool = True) -> bool:
    """Return whether the node would be within the pod's thresholds with the pod on it."""
    if name not in view.loads or all(each.projected is None for each in view.loads[name].metrics.values()):
        return if_unknown
    load = view.loads[name].seen_by(view.policy.class_of(pod))
    return not load.hot_metric and _room_under(_thresholds(load), view.policy, load, view.sizing.use(pod)) >= 1


def _thresholds(load: NodeLoad) -> dict[str, float]:
    return {metric: found.threshold for metric, found in load.metrics.items() if found.threshold is not None}


def room_under_ceilings(policy: Policy, load: NodeLoad, use: Resources, ceilings: Iterable[str]) -> float:
    """Return how many pods of this size the named ceilings admit. It is infinite if no known load limits them."""
    return _room_under({metric: policy.ceilings[metric][1] for metric in ceilings}, policy, load, use)


def _room_under(
    limits: Mapping[str, float],
    policy: Policy,
    load: NodeLoad,
    use: Resources,
    value_of: Callable[[MetricLoad], float | None] = attrgetter("expected"),
) -> float:
    room = math.inf
    for metric, limit in limits.items():
        found, resource = load.metrics.get(metric), policy.metrics[metric].resource
        if (
            found
            and (value := value_of(found)) is not None
            and resource
            and (capacity := load.node.capacity.of(resource))
        ):
            room = min(room, _times_within(use.of(resource) / capacity, limit - value))
    return room


def equivalence_key(policy: Policy, pod: Pod) -> Hashable:
    """Return a value that is equal for pods that fit on the same nodes and have the same class."""
    pod_class = policy.class_of(pod)
    return pod.constraints, pod.requests, pod.priority, pod_class and pod_class.name


def one_of_each_kind(policy: Policy, pods: Iterable[Pod]) -> list[Pod]:
    """Return one pod for each equivalence key."""
    return list({equivalence_key(policy, pod): pod for pod in pods}.values())
