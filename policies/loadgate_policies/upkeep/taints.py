"""When a node carries the taint that makes an autoscaler see it as full."""

from collections.abc import Mapping

from loadgate_policies.load.projection import assess
from loadgate_policies.model.keys import TAINT, TAINT_KEY
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Autoscale, Metric, Policy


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
    if node.has_our_taint:
        return any(
            load.projected > lift_level(autoscale, policy.metrics[name], load.threshold)
            for name, load in assess(policy, node, now).metrics.items()
            if load.projected is not None and load.threshold is not None
        )
    if waiting_since is None or now - waiting_since < autoscale.after:
        return False
    return assess(policy, node, now).hot_metric is not None


def taints_of(node: Node, *, with_ours: bool) -> list[Mapping[str, str | None]]:
    """`spec.taints` is replaced as a whole, so everyone else's are sent back as they were."""
    others = [taint for taint in node.taints if taint.get("key") != TAINT_KEY]
    return [*others, TAINT] if with_ours else others
