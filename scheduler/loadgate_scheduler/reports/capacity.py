"""How many more replicas fit, in one cluster or in several."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from loadgate_cluster.manifests import admitted
from loadgate_cluster.mirror import Mirror
from loadgate_policies.errors import Failure
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.placement.capacity import (
    Requested,
    requested_by_node,
    room_by_requests,
    room_under_ceilings,
    room_under_thresholds,
    split_replicas,
)
from loadgate_policies.placement.entry import Placement, Question
from loadgate_policies.placement.refusing.exemptions import exemption
from loadgate_policies.policy.schema import Policy
from loadgate_scheduler.reports.nodes import Report


class ClusterCapacity(Report, kw_only=True):
    context: str
    error: str | None = None
    replicas: int = 0  # what the scheduler and loadgate would admit now
    under_thresholds: int = 0  # of those, how many leave every node at or under its thresholds
    by_requests: int = 0
    nodes: int = 0
    hot_nodes: int = 0
    unknown_nodes: int = 0
    excluded_nodes: dict[str, int] = msgspec.field(default_factory=dict)
    exempt: str | None = None
    pod_class: str | None = msgspec.field(default=None, name="class")
    proposed: int | None = None


class Capacity(Report, kw_only=True):
    workload: str
    cpu: float
    memory: float
    replicas: int
    unplaced: int | None
    left_out: list[str]
    clusters: list[ClusterCapacity]


def cluster_capacity(policy: Policy, mirror: Mirror, subject: ConstrainedPod) -> ClusterCapacity:
    cluster = mirror.cluster
    pod = admitted(subject, cluster).pod
    pods, now = mirror.pods(), mirror.now()
    view, requested = mirror.view(policy, now), requested_by_node(pods)
    pod_class, use = policy.class_of(pod), view.sizing.use(pod)
    found = ClusterCapacity(context=cluster.context, nodes=len(view.loads), exempt=exemption(policy, pod))
    found.pod_class = pod_class.name if pod_class else None
    excluded, fits = Counter[str](), {}
    for name, load in view.loads.items():
        if obstacle := subject.constraints.obstacle(load.node):
            excluded[obstacle] += 1
        else:
            fits[name] = room_by_requests(load.node, requested.get(name, Requested()), pod)
    decision = Placement(view).decide(pod, [name for name, fit in fits.items() if fit], now, Question.ADMIT)
    for name, fit in fits.items():
        load = view.loads[name].seen_by(pod_class)
        admitted_here = min(fit, room_under_ceilings(policy, load, use, decision.ceilings.in_force))
        under = room_under_thresholds(policy, load, use)
        found.by_requests += fit
        found.under_thresholds += int(min(admitted_here, under))
        if name not in decision.refused:
            found.replicas += fit if found.exempt else int(min(admitted_here, under + 1))
        found.hot_nodes += bool(load.hot_metric)
        found.unknown_nodes += any(m.projected is None and m.threshold is not None for m in load.metrics.values())
    found.excluded_nodes = dict(excluded)
    return found


def capacity(
    subject: ConstrainedPod,
    contexts: Sequence[str | None],
    connect: Callable[[str | None], tuple[Policy, Mirror]],
    replicas: int | None,
) -> Capacity:
    def ask(context: str | None) -> ClusterCapacity:
        try:
            return cluster_capacity(*connect(context), subject)
        except Failure as error:
            if len(contexts) == 1:
                raise
            return ClusterCapacity(context=context or "", error=str(error))

    with ThreadPoolExecutor(8) as pool:
        clusters = sorted(pool.map(ask, contexts), key=lambda found: (bool(found.error), -found.replicas))
    total = sum(found.replicas for found in clusters)
    if replicas is not None:
        shares = split_replicas(replicas, {found.context: found.replicas for found in clusters})
        for found in clusters:
            found.proposed = shares[found.context]
    pod = subject.pod
    return Capacity(
        workload=pod.name,
        cpu=pod.requests.cpu,
        memory=pod.requests.memory,
        replicas=total,
        unplaced=None if replicas is None else max(0, replicas - total),
        left_out=list(subject.constraints.left_out),
        clusters=clusters,
    )
