"""When readings and waiting pods call for the taint."""

import math
from collections.abc import Iterable, Mapping, Sequence

from loadgate_policies.load.projection import assess
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import TAINT, TAINT_KEY
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.measurements import Metric
from loadgate_policies.policy.sections.rules import Autoscale
from loadgate_policies.upkeep.waiting import Unplaced, grouped


def lift_level(autoscale: Autoscale, metric: Metric, threshold: float) -> float:
    """Hysteresis is in points of a share, and relative to the threshold for any other unit."""
    level = threshold - autoscale.hysteresis * (1 if metric.is_share else abs(threshold))
    return float(f"{level:.12g}")


def claimants_of(policy: Policy, unplaced: Iterable[Unplaced], now: float) -> list[ConstrainedPod]:
    """The pods that have waited long enough to be worth a new node. One stands for all that are alike."""
    after = policy.autoscale.after if policy.autoscale else math.inf
    waited = (each.subject for each in unplaced if each.refused is not None and now - each.refused >= after)
    # To an autoscaler, a tainted node is still open to a pod that tolerates the taint.
    return [alike[0] for alike in grouped(policy, (each for each in waited if not each.tolerates_our_taint))]


def wants_taint(policy: Policy, node: Node, *, claimants: Sequence[ConstrainedPod], now: float) -> bool:
    """Only readings count. Pods in flight are an estimate, and nodes are not bought on an estimate."""
    autoscale = policy.autoscale
    if autoscale is None or policy.mode == "shadow" or max(0, now - node.created) < autoscale.min_node_age:
        return False
    if node.has_our_taint:
        return any(
            load.projected > lift_level(autoscale, policy.metrics[name], load.threshold)
            for name, load in assess(policy, node, now).metrics.items()
            if load.projected is not None and load.threshold is not None
        )
    classes = [policy.class_of(each.pod) for each in claimants if each.suits(node)]
    if not classes:
        return False
    # Hot for a waiting pod, and for pods with no class too: a strict class must not close a node to everyone else.
    load = assess(policy, node, now)
    return load.hot_metric is not None and any(each is None or load.hot_metric_for(each) for each in classes)


def taints_of(node: Node, *, with_ours: bool) -> list[Mapping[str, str | None]]:
    """`spec.taints` is replaced as a whole, so everyone else's are sent back as they were."""
    others = [taint for taint in node.taints if taint.get("key") != TAINT_KEY]
    return [*others, TAINT] if with_ours else others
