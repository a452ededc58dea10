"""Every node's load, hottest first."""

from collections import Counter
from statistics import median

from loadgate_cluster.mirror import Mirror
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.durations import format_duration
from loadgate_policies.model.pods import Requested
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.placement.capacity import requested_by_node
from loadgate_policies.policy.schema import Policy
from loadgate_scheduler.reports.nodes import NodeReport, Report, node_fields

_ADVICE = {
    "absent": "have no reading of {metric}; is the annotator running? `loadgate check` tests its queries",
    "stale": "have a stale reading of {metric}, which is ignored; check the annotator, Prometheus and clocks",
    "future": "have a reading of {metric} from the future, which is ignored; the annotator's clock is ahead",
    "malformed": "have a malformed reading of {metric}, which is ignored",
}


class Top(Report, kw_only=True):
    mode: str
    warnings: list[str]
    nodes: list[NodeReport]


def top(policy: Policy, mirror: Mirror) -> Top:
    now, pods = mirror.now(), mirror.pods()
    requested = requested_by_node(pods)
    loads = sorted(mirror.view(policy, now).loads.values(), key=_heat, reverse=True)
    nodes = [NodeReport(**node_fields(policy, n, requested.get(n.node.name, Requested()), now)) for n in loads]
    warnings = _clock_warnings(policy, mirror, loads)
    for name in policy.metrics:
        states = Counter(load.metrics[name].state for load in loads if name in load.metrics)
        warnings += [
            f"{count:,} of {states.total():,} nodes {_ADVICE[state].format(metric=name)}"
            for state, count in states.items()
            if state != "fresh"
        ]
    return Top(mode=policy.mode, warnings=warnings, nodes=nodes)


def _heat(load: NodeLoad) -> tuple[float, list[float]]:
    return load.pressure, [-1 if m.projected is None else m.projected for m in load.metrics.values()]


def _clock_warnings(policy: Policy, mirror: Mirror, loads: list[NodeLoad]) -> list[str]:
    skews = {"this machine's": mirror.cluster.clock_skew}
    # A reading is stamped by the annotator's clock, and its write by the API server's.
    gaps = [
        max(times) - written
        for load in loads
        if (written := mirror.written(policy, load.node))
        and (times := [m.reading.time for m in load.metrics.values() if m.reading])
    ]
    # A write may queue for up to a period, which would look like a slow clock.
    if gaps and not -policy.shortest_period - FUTURE_TOLERANCE < median(gaps) < 0:
        skews["the annotator's"] = median(gaps)
    return [
        f"{whose} clock is about {format_duration(round(abs(skew), -1))} "
        f"{'ahead of' if skew > 0 else 'behind'} the API server's; check time synchronisation"
        for whose, skew in skews.items()
        if abs(skew) > FUTURE_TOLERANCE
    ]
