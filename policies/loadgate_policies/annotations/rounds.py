"""Planning a round of writes: which nodes, and in what order."""

import math
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from loadgate_policies.annotations.writes import NOTHING_DROPPED, Dropped, Urgency, plan_write
from loadgate_policies.model.constraints import OUR_TAINT, Constraints
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import Reading, parse_reading
from loadgate_policies.policy.schema import Policy

# More refreshes than this in one round are a wave.
_WAVE = 250

# Metric → node uid → reading. By uid, so that a node re-created under its old name inherits nothing.
Measured = Mapping[str, Mapping[str, Reading]]


class Turn(NamedTuple):
    node: str
    urgency: Urgency


class _Place(NamedTuple):
    """A node's place in the queue. The fields are in order of precedence."""

    failed_at: float  # nodes that refuse our patches go last
    urgency: Urgency
    last_written: float  # longest unwritten first, so that a tight rate limit starves nobody
    node: str


def readings_of(node: Node, measured: Measured) -> dict[str, Reading]:
    return {metric: reading for metric, by_uid in measured.items() if (reading := by_uid.get(node.uid))}


def plan_round(
    policy: Policy,
    nodes: Iterable[Node],
    measured: Measured,
    *,
    now: float,
    awaited: Container[str],
    written: Collection[str],
    failed_at: Mapping[str, float],
    dropped: Dropped = NOTHING_DROPPED,
) -> list[Turn]:
    """`written` holds the nodes that this round has had already; a mere change does not earn them a second write."""
    places = []
    for node in nodes:
        readings, pods_waiting = readings_of(node, measured), node.name in awaited
        write = plan_write(policy, node, readings, now=now, dropped=dropped, pods_waiting=pods_waiting, early=True)
        if write and (write.urgency < Urgency.CHANGE or node.name not in written):
            places.append(_Place(failed_at.get(node.name, 0.0), write.urgency, _last_written(policy, node), node.name))
    turns = [Turn(place.node, place.urgency) for place in sorted(places)]
    due = [turn for turn in turns if turn.urgency != Urgency.EARLY]
    due_next = [turn for turn in turns if turn.urgency == Urgency.EARLY]
    return due + _brought_forward(due_next, len(due) + len(written))


def _last_written(policy: Policy, node: Node) -> float:
    readings = filter(None, (parse_reading(node.annotations.get(key, "")) for key in policy.metric_keys))
    return max((reading.time for reading in readings), default=-math.inf)


def _brought_forward(due_next: list[Turn], writes: int) -> list[Turn]:
    """The nodes to refresh a period early, so that the next round is no bigger than this one of `writes`.

    Nodes that were written together fall due together, and a slow API server would let the last of them expire.
    """
    if len(due_next) <= _WAVE:
        return []
    excess = max(0, len(due_next) - writes)
    return due_next[: excess // 2]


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
