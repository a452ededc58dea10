"""How many more replicas fit, in one cluster or in several."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from loadgate_cluster.state import Mirror
from loadgate_policies.errors import Failure
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.placement.decision import Placement, Question
from loadgate_policies.placement.exemptions import exemption
from loadgate_policies.placement.fit import (
    requested_by_node,
    room_by_requests,
    room_under_ceilings,
    room_under_thresholds,
    split_replicas,
)
from loadgate_policies.policy.schema import Policy
from loadgate_reports.manifests import Admitted, Manifest, Refused, admit, template_of
from loadgate_reports.nodes import Report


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
    shadow: bool = False
    other_scheduler: str | None = None  # the pod would go to this one, which does not ask loadgate
    unchecked: list[str] = msgspec.field(default_factory=list)
    proposed: int | None = None


class Capacity(Report, kw_only=True):
    workload: str
    cpu: float
    memory: float
    replicas: int
    unplaced: int | None
    left_out: list[str]
    clusters: list[ClusterCapacity]


class Setting(NamedTuple):
    """One cluster."""

    policy: Policy
    mirror: Mirror
    scheduler: str | None  # the one that asks loadgate, if that is known


def cluster_capacity(setting: Setting, admitted: Admitted) -> ClusterCapacity:
    (policy, mirror, scheduler), subject = setting, admitted.subject
    pod, now, pinned = subject.pod, mirror.now(), subject.constraints.node_name
    view, pod_class = mirror.view(policy, now), policy.class_of(pod)
    found = ClusterCapacity(context=mirror.cluster.context, nodes=len(view.loads), unchecked=list(admitted.unchecked))
    found.exempt = "it names its node, so no scheduler is asked" if pinned else exemption(policy, pod)
    found.pod_class, found.shadow = pod_class.name if pod_class else None, policy.mode == "shadow"
    if scheduler and pod.scheduler != scheduler and not found.exempt:
        found.other_scheduler = pod.scheduler
    fits, found.excluded_nodes = _room_by_requests(view, mirror.pods(), subject)
    decision = Placement(view).decide(pod, [name for name, fit in fits.items() if fit], now, Question.ADMIT)
    use = view.sizing.use(pod)
    for name, fit in fits.items():
        load = view.loads[name].seen_by(pod_class)
        below_ceilings = min(fit, room_under_ceilings(policy, load, use, decision.ceilings.in_force))
        under = room_under_thresholds(policy, load, use)
        found.by_requests += fit
        found.under_thresholds += int(min(below_ceilings, under))
        if found.exempt or found.shadow:
            found.replicas += fit
        elif name not in decision.refused:
            found.replicas += int(min(below_ceilings, under + 1))
        found.hot_nodes += bool(load.hot_metric)
        found.unknown_nodes += any(m.projected is None and m.threshold is not None for m in load.metrics.values())
    return found


def _room_by_requests(
    view: LoadView, pods: list[Pod], subject: ConstrainedPod
) -> tuple[dict[str, int], dict[str, int]]:
    """The replicas that each open node would take, and the other nodes counted by their obstacle."""
    pod, requested = subject.pod, requested_by_node(pods)
    is_daemon_set = pod.workload.kind == "DaemonSet"
    served = (
        {each.node for each in pods if each.workload == pod.workload and not each.finished} if is_daemon_set else ()
    )
    fits, excluded = {}, Counter[str]()
    for name, load in view.loads.items():
        if obstacle := "runs it already" if name in served else subject.constraints.obstacle(load.node):
            excluded[obstacle] += 1
        else:
            fit = room_by_requests(load.node, requested.get(name, Requested()), pod)
            fits[name] = min(fit, 1) if is_daemon_set else fit
    return fits, dict(excluded)


def capacity(
    manifest: Manifest, contexts: Sequence[str | None], connect: Callable[[str | None], Setting], replicas: int | None
) -> Capacity:
    subjects: dict[str | None, ConstrainedPod] = {}

    def ask(context: str | None) -> ClusterCapacity:
        try:
            setting = connect(context)
            admitted = admit(manifest, setting.mirror.cluster)
            subjects[context] = admitted.subject
            return cluster_capacity(setting, admitted)
        except Failure as error:
            if len(contexts) == 1 or isinstance(error, Refused):
                raise
            return ClusterCapacity(context=context or "", error=str(error))

    with ThreadPoolExecutor(8) as pool:
        clusters = sorted(pool.map(ask, contexts), key=lambda found: (bool(found.error), -found.replicas))
    # Each cluster may add defaults of its own. The first one's are shown.
    as_written = manifest.subject(template_of(manifest.kind, manifest.typed), "")
    subject = next((subjects[context] for context in contexts if context in subjects), as_written)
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
