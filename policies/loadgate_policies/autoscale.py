"""Which pods wait because of load, read from what kube-scheduler wrote in their status."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import TAINT, TAINT_KEY, gives_our_reason
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.placement.exemptions import exemption, is_overdue
from loadgate_policies.placement.fit import requested_by_node, room_by_requests
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Autoscale, Metric, PodClass

# Newer schedulers do not say which taint it was.
_SOME_TAINT = "untolerated taint(s)"


class Unplaced(NamedTuple):
    """A pod that is ready for a node and has none. The times are the annotator's, and restart with it."""

    subject: ConstrainedPod
    seen: float
    refused: float | None  # when it was first seen refused for load, if it still waits for that


def waits_for_load(policy: Policy, pod: Pod, *, waited_before: bool, any_node_tainted: Callable[[], bool]) -> bool:
    if gives_our_reason(policy.name, pod.pending_message):
        return True
    # Once the hot nodes are tainted the pod never reaches the extender, but load is still why it waits. A pod that
    # only ever met the taint may be another scheduler's, and must not bring on more taints.
    said = pod.pending_message
    return waited_before and (TAINT_KEY in said or (_SOME_TAINT in said and any_node_tainted()))


def grouped(policy: Policy, pods: Iterable[ConstrainedPod]) -> Iterable[list[ConstrainedPod]]:
    """Pods that can use the same nodes, and are of the same class."""
    groups: dict[object, list[ConstrainedPod]] = {}
    for each in pods:
        pod_class = policy.class_of(each.pod)
        groups.setdefault((each.needs, pod_class and pod_class.name), []).append(each)
    return groups.values()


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


# A pod that no scheduler has turned down is given this long to find a node by itself.
_GRACE = 3.0
# First one node opens for each pod. If that is not enough, as for a rule that we cannot see, all do. A pod that is
# still not placed has another obstacle, and must not switch autoscaling off for good.
_FEW_FOR = 8.0
_ALL_UNTIL = 60.0
_AGAIN_AFTER = 300.0


class Openings:
    def __init__(self) -> None:
        self._kept_out_since: dict[str, float] = {}  # by pod uid

    def update(
        self,
        policy: Policy,
        closed: Mapping[str, Node],
        unplaced: Iterable[Unplaced],
        bound_pods: Callable[[], Sequence[Pod]],
        now: float,
    ) -> set[str]:
        """Which of the `closed` nodes, those that have or would get our taint, must be without it now."""

        @cache
        def requested(priority: int) -> dict[str, Requested]:
            """By the pods that one of this priority cannot preempt."""
            return requested_by_node(pod for pod in bound_pods() if pod.priority >= priority)

        def has_room(node: Node, pod: Pod) -> bool:
            return room_by_requests(node, requested(pod.priority).get(node.name, Requested()), pod) > 0

        opened: set[str] = set()
        kept_out_since: dict[str, float] = {}
        for alike, suited in _kept_out(policy, closed, unplaced, now) if closed else ():
            nodes = [node for node in suited if has_room(node, alike[0].pod)]
            if not nodes:
                continue
            since = {each.pod.uid: self._kept_out_since.get(each.pod.uid, now) for each in alike}
            kept_out_since |= since
            phases = [(now - moment) % _AGAIN_AFTER for moment in since.values()]
            if any(_FEW_FOR <= phase < _ALL_UNTIL for phase in phases):
                opened.update(node.name for node in nodes)
            elif few := sum(phase < _FEW_FOR for phase in phases):
                opened.update(node.name for node in sorted(nodes, key=lambda node: _danger(policy, node, now))[:few])
        self._kept_out_since = kept_out_since
        return opened


def _kept_out(
    policy: Policy, closed: Mapping[str, Node], unplaced: Iterable[Unplaced], now: float
) -> Iterator[tuple[list[ConstrainedPod], list[Node]]]:
    """Groups of pods that are alike, each with the closed nodes that load should not keep it from."""
    unhindered, classed = [], []
    for each in unplaced:
        subject, pod = each.subject, each.subject.pod
        if subject.tolerates_our_taint or not (pod.pending_message or now - each.seen >= _GRACE):
            continue
        if exemption(policy, pod) or is_overdue(policy, pod, each.seen if each.refused is None else each.refused, now):
            unhindered.append(subject)
        elif policy.class_of(pod):
            classed.append(subject)
    for alike in grouped(policy, unhindered):
        yield alike, alike[0].suited(closed, despite_our_taint=True)
    for alike in grouped(policy, classed):
        pod_class, suited = policy.class_of(alike[0].pod), alike[0].suited(closed, despite_our_taint=True)
        yield alike, [node for node in suited if _is_lenient(pod_class, assess(policy, node, now))]


def _is_lenient(pod_class: PodClass | None, load: NodeLoad) -> bool:
    """Whether the class allows more on this node than others get, and passes it."""
    seen = load.seen_by(pod_class)
    limits = ((seen.metrics[name].threshold, found.threshold) for name, found in load.metrics.items())
    return seen.hot_metric is None and any(own > general for own, general in limits if own and general)


def _danger(policy: Policy, node: Node, now: float) -> tuple[bool, float]:
    """To be short of memory is worse than any other load."""
    load = assess(policy, node, now)
    return any(m.hot and policy.metrics[name].resource == "memory" for name, m in load.metrics.items()), load.pressure
