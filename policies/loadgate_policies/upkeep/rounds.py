"""Planning a round of writes: which nodes, and in what order."""

import math
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import Reading, parse_reading
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.writes import NOTHING_DROPPED, Dropped, Urgency, plan_write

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
