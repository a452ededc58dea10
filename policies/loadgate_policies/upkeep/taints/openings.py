"""Lifting our taint for pods that it must not keep out: the exempt, the overdue, and those of a lenient class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.placement.capacity import requested_by_node, room_by_requests
from loadgate_policies.placement.refusing.exemptions import exemption, is_overdue
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.classes import PodClass
from loadgate_policies.upkeep.waiting import Unplaced, grouped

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
