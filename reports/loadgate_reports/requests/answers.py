"""Puts the advice for every workload together. The names of the reports' fields are the keys of the JSON output."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from loadgate_annotator.sources.prometheus import Prometheus
from loadgate_cluster.api.client import Cluster
from loadgate_policies.errors import printable
from loadgate_policies.load.columns import Floats
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.pools import NO_POOL
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources, format_request
from loadgate_policies.model.workloads import Workload
from loadgate_policies.placement.fit import unrequested
from loadgate_policies.policy.schema import Policy
from loadgate_policies.requests.advice import Advice, Subject, advise, requests_of
from loadgate_policies.requests.values import TOO_NEW, Container, Settings, Use, Value
from loadgate_reports.nodes import Report
from loadgate_reports.ranges import Progress, Span
from loadgate_reports.requests.objects import Objects, read_objects
from loadgate_reports.requests.use import STEP, read_use
from loadgate_reports.series import Reader

_MOST_OF_A_NODE = 0.9  # A pod may grow to this share of a node. The rest is for DaemonSets.
_SURGE = 0.25  # of its replicas, which a Deployment has besides during a rollout


class Request(Report, kw_only=True):
    """One container's request of one resource, in cores or bytes."""

    requested: float
    used: float | None  # the percentile of CPU, or the peak of memory
    suggested: float | None  # None if it is to stay as it is
    note: str


class ContainerRequests(Report, kw_only=True):
    name: str
    init: bool  # It is among the init containers, as a sidecar may be.
    injected: bool  # No patch can set it.
    cpu: Request
    memory: Request

    def of(self, resource: Resource) -> Request:
        return self.cpu if resource == "cpu" else self.memory


class HpaChange(Report, kw_only=True):
    name: str
    changes: list[str]  # in words
    metrics: list[dict[str, Any]]  # all of them, as they are to be


class WorkloadRequests(Report, kw_only=True):
    workload: str
    pods: float  # now, or for a CronJob on average
    left_alone: str | None  # the reason
    requested: dict[Resource, float]  # by one pod
    freed: dict[Resource, float]  # over all of its pods; below 0 if they request too little
    freed_by_each_pod: dict[Resource, float]
    containers: list[ContainerRequests]
    hpas: list[HpaChange]

    @property
    def changes(self) -> list[tuple[ContainerRequests, Resource]]:
        own = (each for each in self.containers if not each.injected)
        return [(each, resource) for each in own for resource in RESOURCES if each.of(resource).suggested is not None]


class Totals(Report, kw_only=True):
    requested: dict[Resource, float]
    freed: dict[Resource, float]


class AllAdvice(NamedTuple):
    span: Span
    workloads: list[WorkloadRequests]  # with the largest saving first
    namespaces: dict[str, Totals]
    pools: dict[str, Totals]
    notes: list[str]

    @property
    def is_too_new(self) -> bool:
        """True if a longer history is all that any advice lacks."""
        notes = {one.cpu.note for each in self.workloads if not each.left_alone for one in each.containers}
        return notes == {TOO_NEW}

    def requests_for(self, pods: Sequence[Pod]) -> Floats:
        """Return the cores and the bytes that these pods would request after the patches, and a 1 for each."""
        by_name, rows = {each.workload: each for each in self.workloads if each.changes}, []
        for pod in pods:
            row = by_name.get(str(pod.owner))
            changed = (
                {r: row.requested[r] - freed for r, freed in row.freed_by_each_pod.items() if freed} if row else {}
            )
            rows.append([*(changed.get(each, pod.requests.of(each)) for each in RESOURCES), 1])
        return np.array(rows, float).reshape(-1, 3)


class Question(NamedTuple):
    since: float
    namespace: str | None = None
    settings: Settings = Settings()


def advise_all(
    cluster: Cluster,
    prometheus: Prometheus,
    policy: Policy,
    nodes: Sequence[Node],
    live: Sequence[Pod],
    question: Question,
    progress: Progress,
) -> AllAdvice:
    """`policy` has the selector of this cluster's series, and `live` are the pods that have a node."""
    progress("Listing the workloads", 0.0)
    objects, end = read_objects(cluster, question.namespace, live), int(cluster.server_time()) // STEP * STEP
    span = Span(end - int(question.since // STEP) * STEP, end, STEP)
    reader = Reader(prometheus.query_range, policy, span, progress, len(live))
    seen = read_use(reader, objects, question.settings.cpu_percentile)
    by_name, placed, rows = {node.name: node for node in nodes}, PodIndex(live), []
    for workload, subject in sorted(objects.subjects.items()):
        pods, containers = objects.pods.get(workload, []), seen.get(workload, {})
        count: float = len(pods)
        if workload.kind == "CronJob":
            count = max((sum(each.steps.values()) for each in containers.values()), default=0) / span.points
        if count:
            quota = objects.free_quota.get(workload.namespace, {})
            subject.room = _room(subject, pods, by_name, placed, quota)
            uses = {name: each.use(workload, end) for name, each in containers.items()}
            rows.append(row := _row(subject, advise(subject, uses, question.settings), uses, count, objects))
            quota |= {resource: free + min(0.0, row.freed[resource]) for resource, free in quota.items()}
    whole = {resource: sum(node.allocatable.of(resource) for node in nodes) or 1 for resource in RESOURCES}
    rows.sort(key=lambda row: (not row.changes, -sum(row.freed[each] / whole[each] for each in RESOURCES)))
    notes = [f"Prometheus warns: {printable(warning)}" for warning in sorted(reader.warnings)]
    if not any(each.hours for containers in seen.values() for each in containers.values()):
        notes.append("Prometheus has no series of container_memory_working_set_bytes for these pods' containers")
    by_namespace = [(row.workload.partition("/")[0], row, row.pods) for row in rows]
    named = {row.workload: row for row in rows}
    by_pool = [
        (policy.pool_name(by_name[pod.node]) or NO_POOL, named[str(workload)], 1.0)
        for workload, pods in objects.pods.items()
        for pod in pods
        if pod.node in by_name and str(workload) in named
    ]
    return AllAdvice(span, rows, _totals(by_namespace, whole), _totals(by_pool, whole), notes)


def _room(
    subject: Subject, pods: Sequence[Pod], nodes: Mapping[str, Node], placed: PodIndex, quota: Mapping[Resource, float]
) -> Resources:
    """Return by how much each pod's requests may grow, so that a rollout still finds nodes and stays within quota."""
    its_nodes, amounts = [nodes[pod.node] for pod in pods if pod.node in nodes] or list(nodes.values()), []
    for resource in RESOURCES:
        old, surge = requests_of(subject.containers, resource), math.ceil(_SURGE * len(pods)) or 1
        on_a_node = _MOST_OF_A_NODE * max((node.allocatable.of(resource) for node in its_nodes), default=0) - old
        if subject.workload.kind == "DaemonSet":
            on_a_node = min(unrequested(node, placed.requested_on(node.name)).of(resource) for node in its_nodes)
        amounts.append(max(0.0, min(on_a_node, (quota.get(resource, math.inf) - surge * old) / (len(pods) + surge))))
    return Resources(*amounts)


def _row(subject: Subject, advice: Advice, uses: Mapping[str, Use], pods: float, objects: Objects) -> WorkloadRequests:
    def request(container: Container, resource: Resource) -> Request:
        use, value = uses.get(container.name, Use()), advice.values.get(container.name, {}).get(resource, Value())
        used = use.cpu if resource == "cpu" else use.memory
        return Request(
            requested=container.requests.get(resource, 0.0),
            used=None if used is None else round(used, 4),
            suggested=value.suggested,
            note=advice.left_alone or value.note,
        )

    return WorkloadRequests(
        workload=str(subject.workload),
        pods=round(pods, 2),
        left_alone=advice.left_alone or None,
        requested={each: round(requests_of(subject.containers, each), 6) for each in RESOURCES},
        freed={each: round(pods * advice.freed.of(each), 3) for each in RESOURCES},
        freed_by_each_pod={each: advice.freed.of(each) for each in RESOURCES},
        containers=[
            ContainerRequests(
                name=each.name,
                init=each.kind == "sidecar",
                injected=each.injected,
                cpu=request(each, "cpu"),
                memory=request(each, "memory"),
            )
            for each in subject.containers
            if each.kind != "init"
        ],
        hpas=_hpa_changes(subject.workload, advice, objects),
    )


def _hpa_changes(workload: Workload, advice: Advice, objects: Objects) -> list[HpaChange]:
    changes: dict[str, HpaChange] = {}
    for target, amount in advice.average_values:
        metrics = deepcopy(objects.hpa_metrics[workload.namespace, target.hpa])
        change = changes.setdefault(target.hpa, HpaChange(name=target.hpa, changes=[], metrics=metrics))
        source, value = "containerResource" if target.container else "resource", format_request(amount, target.resource)
        change.metrics[target.position][source]["target"] = {"type": "AverageValue", "averageValue": value}
        change.changes.append(f"{target.resource}: {target.share:.0%} of the requests becomes an average of {value}")
    return list(changes.values())


def _totals(parts: Sequence[tuple[str, WorkloadRequests, float]], whole: Mapping[Resource, float]) -> dict[str, Totals]:
    """Add up so many pods of each workload under each name. The largest saving is first."""
    totals: dict[str, Totals] = {}
    for name, row, pods in parts:
        total = totals.setdefault(
            name, Totals(requested=dict.fromkeys(RESOURCES, 0), freed=dict.fromkeys(RESOURCES, 0))
        )
        for resource in RESOURCES:
            total.requested[resource] = round(total.requested[resource] + pods * row.requested[resource], 6)
            total.freed[resource] = round(total.freed[resource] + pods * row.freed_by_each_pod[resource], 6)
    return dict(
        sorted(totals.items(), key=lambda entry: -sum(entry[1].freed[each] / whole[each] for each in RESOURCES))
    )
