"""`top` shows the load of each pool and each node, hottest first."""

from collections import Counter
from statistics import median

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.keys import field_manager
from loadgate_policies.model.quantities import format_duration
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.policy.schema import Policy
from loadgate_reports.context import ReportContext
from loadgate_reports.nodes import NodeReport, PoolReport, Report, node_fields, pool_reports

_ADVICE = {
    "absent": "have no reading of {metric}; is the annotator running? `loadgate check` tests its queries",
    "stale": "have a stale reading of {metric}, which is ignored; check the annotator, Prometheus and clocks",
    "future": "have a reading of {metric} from the future, which is ignored; the annotator's clock is ahead",
    "malformed": "have a malformed reading of {metric}, which is ignored",
}


class Top(Report, kw_only=True):
    mode: str
    warnings: list[str]
    upper_bound: bool
    pools: list[PoolReport]
    nodes: list[NodeReport]


def top_nodes(context: ReportContext) -> Top:
    (view, now), policy = context.view(), context.policy
    loads = sorted(view.loads.values(), key=_heat, reverse=True)
    nodes = [NodeReport(**node_fields(view, load.node.name, now)) for load in loads]
    warnings = _clock_warnings(policy, context.cluster.clock_skew, loads)
    in_service = [load for load in loads if not load.node.out_of_service]
    for name in policy.metrics:
        states = Counter(load.metrics[name].state for load in in_service if name in load.metrics)
        warnings += [
            f"{count:,} of {states.total():,} nodes {_ADVICE[state].format(metric=name)}"
            for state, count in states.items()
            if state != "fresh"
        ]
    return Top(
        mode=policy.mode,
        warnings=warnings,
        upper_bound=context.upper_bound,
        pools=pool_reports(policy, loads),
        nodes=nodes,
    )


def _heat(load: NodeLoad) -> tuple[bool, float, list[float]]:
    values = [-1 if m.projected is None else m.projected for m in load.metrics.values()]
    return not load.node.out_of_service, load.pressure, values


def _clock_warnings(policy: Policy, own_skew: float, loads: list[NodeLoad]) -> list[str]:
    skews = {"this machine's": own_skew}
    # A reading is stamped by the annotator's clock, and its write by the API server's.
    gaps = [
        max(times) - written
        for load in loads
        if (written := dict(load.node.written).get(field_manager(policy.name)))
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
