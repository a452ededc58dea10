"""When and where to change a Node, so that kube-scheduler tries refused pods again.

It retries on a cluster event, or else after five minutes. A reading that expires, a pod in flight that times
out, a policy edit and the end of `maxWait` are not events, and on a big cluster each try sees only a sample
of the nodes. A change of any Node annotation is an event, so while pods wait we keep changing one.
"""

from collections.abc import Container
from itertools import islice
from typing import NamedTuple, TypeVar

from loadgate_policies.load.projection import assess
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import WAITING_PODS
from loadgate_policies.model.nodes import Node
from loadgate_policies.placement.refusing.exemptions import exemption, is_overdue
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.waiting import Unplaced

_WITH_HOPE = 2.0
# Even when every node looks hot to us: the extender's clock or policy may differ from ours.
_WITHOUT_HOPE = 20.0
_MAX_NODES = 8

_T = TypeVar("_T")


class Nudge(NamedTuple):
    mark: list[str]  # the nodes whose annotation to rewrite
    unmark: list[str]  # those that carry it and no longer need to


def plan_nudge(
    policy: Policy,
    nodes: list[Node],
    refused: list[Unplaced],
    *,
    idle: float,
    turn: int,
    now: float,
    failing: Container[str] = (),
) -> Nudge | None:
    """None while it is too soon. `idle` is the time since the last nudge, and `turn` counts the nudges.

    The nodes in `failing` have refused a nudge, and are used only for want of another.
    """
    if refused and not _is_due(policy, nodes, refused, idle, now):
        return None
    marked = [node for node in nodes if policy.key(WAITING_PODS) in node.annotations]
    # Starting elsewhere each time gives every pod its turn.
    pods = _rotated([each.subject for each in refused], turn)
    preferred = sorted(marked + _rotated(nodes, turn), key=lambda node: node.name in failing)
    chosen = [node.name for node in _cover(pods, preferred)]
    return Nudge(mark=chosen, unmark=[node.name for node in marked if node.name not in chosen])


def _is_due(policy: Policy, nodes: list[Node], refused: list[Unplaced], idle: float, now: float) -> bool:
    if idle < _WITH_HOPE:
        return False
    if idle >= _WITHOUT_HOPE or policy.mode == "shadow":
        return True
    pods = [(each.subject.pod, each.refused) for each in refused]
    if any(exemption(policy, pod) or is_overdue(policy, pod, since, now) for pod, since in pods):
        return True
    classes = {each and each.name: each for each in (policy.class_of(pod) for pod, _ in pods)}.values()
    loads = (assess(policy, node, now) for node in nodes)
    return any(load.seen_by(each).hot_metric is None for load in loads for each in classes)


def _rotated(items: list[_T], turn: int) -> list[_T]:
    start = turn % max(1, len(items))
    return items[start:] + items[:start]


def _cover(refused: list[ConstrainedPod], nodes: list[Node]) -> list[Node]:
    """A few nodes, with one that suits each pod. In 1.30, a Node's change retries only the pods that it suits."""
    chosen: list[Node] = []
    uncovered = (each for each in refused if not any(map(each.suits, chosen)))
    for each in islice(uncovered, _MAX_NODES):
        chosen += islice(filter(each.suits, nodes), 1)
    return chosen
