"""Use against requests, by workload: why idle nodes can be full."""

from collections import Counter

from loadgate_cluster.mirror import Mirror
from loadgate_policies.load.sizing import Kind, Sizing
from loadgate_policies.model.pods import Pod, Workload
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.policy.schema import Policy
from loadgate_scheduler.reports.nodes import Report


class Use(Report, kw_only=True):
    """Of all of a workload's pods together, in cores or bytes."""

    requested: float
    used: float | None  # None: its size is only guessed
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


def top_workloads(policy: Policy, mirror: Mirror, namespace: str | None) -> TopWorkloads:
    """Worst first: by the share of the cluster that right requests would free, and then by what they lack."""
    view = mirror.view(policy, mirror.now())
    replicas: dict[Workload, list[Pod]] = {}
    for pod, node in view.residents.all():
        if node in view.loads and namespace in (None, pod.namespace):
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
    sized = [(pod.requests.of(resource), sizing.size(pod, resource)) for pod in pods]
    kind = Counter(size.kind for _, size in sized).most_common(1)[0][0]
    gaps = [request - size.amount for request, size in sized if size.kind != "guessed"]
    return Use(
        requested=round(sum(request for request, _ in sized), 6),
        used=round(sum(size.amount for _, size in sized), 6) if gaps else None,
        kind=kind,
        freeable=round(sum(gap for gap in gaps if gap > 0), 6),
        short=round(-sum(gap for gap in gaps if gap < 0), 6) + 0.0,
    )
