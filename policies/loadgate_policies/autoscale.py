"""When a node carries the taint that makes an autoscaler see it as full."""

from loadgate_policies.load import assess
from loadgate_policies.objects import Node
from loadgate_policies.policy import Autoscale, Metric, Policy

# cluster-autoscaler leaves taints under this prefix off its template for a new node. Any other taint
# would be copied there, and a new node would look as useless as the hot ones.
TAINT_KEY = "status-taint.cluster-autoscaler.kubernetes.io/loadgate"
TAINT = {"key": TAINT_KEY, "effect": "NoSchedule"}


def is_tainted(node: Node) -> bool:
    return any(taint.get("key") == TAINT_KEY for taint in node.taints)


def lift_level(autoscale: Autoscale, metric: Metric, threshold: float) -> float:
    """Hysteresis is in points of a share, and relative to the threshold for any other unit."""
    return round(threshold - autoscale.hysteresis * (1 if metric.is_share else abs(threshold)), 9)


def wants_taint(policy: Policy, node: Node, *, waiting_since: float | None, now: float) -> bool:
    """`waiting_since` is when the longest-waiting pod was first refused for load.

    Only readings count. Pods in flight are an estimate, and nodes are not bought on an estimate.
    """
    autoscale = policy.autoscale
    if autoscale is None or policy.mode == "shadow" or max(0, now - node.created) < autoscale.min_node_age:
        return False
    if is_tainted(node):
        return any(
            load.projected > lift_level(autoscale, policy.metrics[name], load.threshold)
            for name, load in assess(policy, node, (), now).metrics.items()
            if load.projected is not None and load.threshold is not None
        )
    if waiting_since is None or now - waiting_since < autoscale.after:
        return False
    return assess(policy, node, (), now).hot_metric is not None
