"""`top` shows each node's load, hottest first, or each workload's use against its requests."""

from collections import Counter
from statistics import median

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.keys import field_manager
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, format_duration
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Kind, Sizing
from loadgate_reports.context import ReportContext
from loadgate_reports.nodes import NodeReport, Report, node_fields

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


def top_nodes(context: ReportContext) -> Top:
    (view, now), policy = context.view(), context.policy
    loads = sorted(view.loads.values(), key=_heat, reverse=True)
    nodes = [NodeReport(**node_fields(view, load.node.name, now)) for load in loads]
    warnings = _clock_warnings(policy, context.cluster.clock_skew, loads)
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


class Use(Report, kw_only=True):
    """The requests and the use of all of a workload's pods together, in cores or bytes."""

    requested: float
    used: float | None  # None if the workload's size is only guessed
    kind: Kind
    freeable: float  # requested and not used
    short: float  # used and not requested


class WorkloadUse(Report, kw_only=True):
    workload: str
    pods: int
    cpu: Use
    memory: Use


class TopWorkloads(Report, kw_only=True):
    freeable: dict[Resource, float]
    short: dict[Resource, float]
    workloads: list[WorkloadUse]


def top_workloads(context: ReportContext, namespace: str | None) -> TopWorkloads:
    """List the workloads by the share of the cluster that right requests would free, and then by what they lack."""
    view, _ = context.view()
    replicas: dict[Workload, list[Pod]] = {}
    for pod in view.pods.staying():
        if pod.node in view.loads and namespace in (None, pod.namespace):
            replicas.setdefault(pod.workload, []).append(pod)
    rows = [
        WorkloadUse(
            workload=str(workload),
            pods=len(pods),
            cpu=_use(view.sizing, pods, "cpu"),
            memory=_use(view.sizing, pods, "memory"),
        )
        for workload, pods in sorted(replicas.items())
    ]
    cores, memory = (sum(load.node.allocatable.of(each) for load in view.loads.values()) or 1 for each in RESOURCES)
    rows.sort(
        key=lambda row: (
            -max(row.cpu.freeable / cores, row.memory.freeable / memory),
            -max(row.cpu.short / cores, row.memory.short / memory),
        )
    )
    uses: dict[Resource, list[Use]] = {"cpu": [row.cpu for row in rows], "memory": [row.memory for row in rows]}
    return TopWorkloads(
        freeable={resource: round(sum(use.freeable for use in each), 6) for resource, each in uses.items()},
        short={resource: round(sum(use.short for use in each), 6) for resource, each in uses.items()},
        workloads=rows,
    )


def _use(sizing: Sizing, pods: list[Pod], resource: Resource) -> Use:
    sized = [(pod.requests.of(resource), sizing.measured(pod, resource)) for pod in pods]
    kind = Counter(size.kind for _, size in sized).most_common(1)[0][0]
    gaps = [request - size.amount for request, size in sized if size.kind != "guessed"]
    return Use(
        requested=round(sum(request for request, _ in sized), 6),
        used=round(sum(size.amount for _, size in sized), 6) if gaps else None,
        kind=kind,
        freeable=round(sum(gap for gap in gaps if gap > 0), 6),
        short=round(-sum(gap for gap in gaps if gap < 0), 6) + 0.0,
    )
