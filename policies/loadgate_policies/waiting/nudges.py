"""Decides which Nodes to change now and then, so that kube-scheduler tries refused pods again.

The extender recalls a pod as soon as a node can take it. Nudges are for when it cannot, because it has restarted or
may not change pods. A change to any Node annotation causes a retry, and without one a retry takes five minutes.
"""

from collections.abc import Container
from itertools import islice
from typing import NamedTuple, TypeVar

from loadgate_policies.model.keys import WAITING_PODS
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import fits
from loadgate_policies.policy.schema import Policy

# Each nudge retries every waiting pod, so this keeps each pod under two tries a minute.
NUDGE_EVERY = 40.0
_MAX_NODES = 8

_T = TypeVar("_T")


class Nudge(NamedTuple):
    mark: list[str]  # the nodes whose annotation is to be rewritten
    unmark: list[str]  # the nodes that carry the annotation and no longer need it


def plan_nudge(
    policy: Policy, nodes: list[Node], refused: list[Pod], *, idle: float, turn: int, failing: Container[str] = ()
) -> Nudge | None:
    """Return the next nudge, or None while it is too soon for one.

    `idle` is the time since the last nudge, and `turn` counts the nudges so far. A node in `failing` has rejected a
    nudge, and is used only if no other node will do.
    """
    if refused and idle < NUDGE_EVERY:
        return None
    marked = [node for node in nodes if policy.key(WAITING_PODS) in node.annotations]
    preferred = sorted(marked + _rotated(nodes, turn), key=lambda node: node.name in failing)
    # Starting with another pod each time gives every pod its turn.
    chosen = [node.name for node in _cover(_rotated(refused, turn), preferred)]
    return Nudge(mark=chosen, unmark=[node.name for node in marked if node.name not in chosen])


def _rotated(items: list[_T], turn: int) -> list[_T]:
    start = turn % max(1, len(items))
    return items[start:] + items[:start]


def _cover(refused: list[Pod], nodes: list[Node]) -> list[Node]:
    """Return a few nodes, with one that each pod fits on. In 1.30, a Node's change retries only pods that fit on it."""
    chosen: list[Node] = []
    uncovered = (pod for pod in refused if not any(fits(pod, node) for node in chosen))
    for pod in islice(uncovered, _MAX_NODES):
        chosen += islice((node for node in nodes if fits(pod, node)), 1)
    return chosen
