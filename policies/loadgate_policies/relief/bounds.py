"""The times that relief goes by, and the conditions under which it moves nothing at all."""

from collections import Counter
from typing import NamedTuple

from loadgate_policies.load.pools import state_of
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Relief

_REMEMBERED_FOR_PATIENCES = 24
_FAILURES_THAT_STOP = 3
_MOST_STALE, _MOST_HOT = 0.2, 0.5  # shares of the nodes that are in service


def settings_of(policy: Policy) -> Relief:
    """Return the policy's relief, or the defaults for a report on a policy that has none."""
    return policy.relief or Relief()


def present_metrics(policy: Policy, load: NodeLoad) -> dict[Resource, str]:
    """Return, for each resource, the node's metric that has a threshold and is the closest to the present.

    Relief acts on no other. A pod's share of any other is not known, and a peak stays high after its cause has gone.
    """
    found: dict[Resource, str] = {}
    for resource in RESOURCES:
        for name in policy.metrics_of(resource):
            if name in load.metrics and load.metrics[name].threshold is not None:
                found.setdefault(resource, name)
    return found


class Pace(NamedTuple):
    """Every wait of relief, in seconds. All follow from the policy's durations."""

    period: float
    settling: float  # until the readings show a move in full
    patience: float  # for a replacement to be ready
    memory: float  # for which a move counts against its workload

    @classmethod
    def of(cls, policy: Policy) -> "Pace":
        metrics = [policy.metrics[names[0]] for names in map(policy.metrics_of, RESOURCES) if names]
        settling = max((metric.window + 2 * metric.period for metric in metrics), default=policy.shortest_period)
        patience = settings_of(policy).after + settling
        return cls(policy.shortest_period, settling, patience, _REMEMBERED_FOR_PATIENCES * patience)


def why_stopped(policy: Policy, log: MoveLog) -> str | None:
    """Return why the mover has stopped, if most of the recent moves have failed."""
    failed = sorted((move for move in log.moves if move.state == "failed"), key=lambda move: move.changed)
    if len(failed) < _FAILURES_THAT_STOP or len(failed) <= sum(move.state == "helped" for move in log.moves):
        return None
    until, last = format_time(failed[-_FAILURES_THAT_STOP].changed + Pace.of(policy).memory), failed[-1]
    return f"relief has stopped until {until}, after {len(failed)} moves failed; for {last.pod}, {last.note}"


def why_nothing_moves(view: LoadView, log: MoveLog) -> str | None:
    loads = [load for load in view.loads.values() if state_of(load) != "out_of_service"]
    if view.policy.name:
        return "a named release has no mover"
    if stopped := why_stopped(view.policy, log):
        return stopped
    limiting = ([each for each in load.metrics.values() if each.threshold is not None] for load in loads)
    fresh = Counter(all(each.state == "fresh" for each in metrics) for metrics in limiting)
    if fresh[False] > _MOST_STALE * len(loads):
        return "over a fifth of the nodes have no fresh reading"
    if sum(load.hot_metric is not None for load in loads) > _MOST_HOT * len(loads):
        return "most of the cluster is hot, so it needs more nodes"
    return None
