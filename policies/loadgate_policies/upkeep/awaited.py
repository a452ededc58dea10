"""The nodes whose next reading may let a waiting pod in, even if it is the same as the last.

Pods in flight fade only as a reading's time advances. Elsewhere a write would help no one.
"""

from collections.abc import Iterable

from loadgate_policies.model.constraints import OUR_TAINT, Constraints
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy

# With more kinds of waiting pod than this, any node is taken to suit one.
_MOST_KINDS = 64


def awaited_nodes(
    policy: Policy, nodes: Iterable[Node], waiting: Iterable[Constraints], bound: Iterable[Pod] | None, now: float
) -> set[str]:
    """`bound` is None if those pods are not known."""
    kinds = {constraints.fingerprint: constraints for constraints in waiting}.values()
    if not kinds:
        return set()
    if bound is not None:
        landing = _with_pods_in_flight(policy, bound, now)
        nodes = (node for node in nodes if node.name in landing)
    if len(kinds) > _MOST_KINDS:
        return {node.name for node in nodes}
    return {node.name for node in nodes if any(kind.obstacle(node) in (None, OUR_TAINT) for kind in kinds)}


def _with_pods_in_flight(policy: Policy, bound: Iterable[Pod], now: float) -> set[str]:
    """By any reading that has not expired."""
    span = max((metric.window + metric.max_age for metric in policy.metrics.values() if metric.resource), default=0)
    return {pod.node for pod in bound if not pod.stuck and (pod.started is None or now - pod.started < span)}
