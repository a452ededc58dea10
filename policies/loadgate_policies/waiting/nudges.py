"""Where to change a Node now and then, so that kube-scheduler tries refused pods again.

The extender calls a pod back as soon as a node can take it. This is for when it cannot: it has died or restarted,
or may not change pods. A change of any Node annotation is an event, and without one a retry takes five minutes.
"""

from collections.abc import Container
from itertools import islice
from typing import NamedTuple, TypeVar

from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.keys import WAITING_PODS
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy

# Each nudge retries every waiting pod, so this keeps them under two tries a minute.
NUDGE_EVERY = 40.0
_MAX_NODES = 8

_T = TypeVar("_T")


class Nudge(NamedTuple):
    mark: list[str]  # the nodes whose annotation to rewrite
    unmark: list[str]  # those that carry it and no longer need to


def plan_nudge(
    policy: Policy,
    nodes: list[Node],
    refused: list[ConstrainedPod],
    *,
    idle: float,
    turn: int,
    failing: Container[str] = (),
) -> Nudge | None:
    """None while it is too soon. `idle` is the time since the last nudge, and `turn` counts the nudges.

    The nodes in `failing` have refused a nudge, and are used only for want of another.
    """
    if refused and idle < NUDGE_EVERY:
        return None
    marked = [node for node in nodes if policy.key(WAITING_PODS) in node.annotations]
    preferred = sorted(marked + _rotated(nodes, turn), key=lambda node: node.name in failing)
    # Starting elsewhere each time gives every pod its turn.
    chosen = [node.name for node in _cover(_rotated(refused, turn), preferred)]
    return Nudge(mark=chosen, unmark=[node.name for node in marked if node.name not in chosen])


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
