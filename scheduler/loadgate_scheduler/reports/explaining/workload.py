"""A workload's size, where its replicas are, and why any wait."""

from collections import Counter

from loadgate_cluster.mirror import Mirror
from loadgate_cluster.subjects.fetching import Fetched
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Workload
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.waiting import grouped
from loadgate_scheduler.reports.explaining.pod import Explainer, Schedulers
from loadgate_scheduler.reports.nodes import NodeReport, Report, SizeReport, node_fields, size_report


class Host(NodeReport, kw_only=True):
    replicas: int


class Waiting(Report, kw_only=True):
    """Pods that are alike. The conclusion is the oldest one's."""

    pods: list[str]
    conclusion: str


class WorkloadExplanation(Report, kw_only=True):
    workload: str
    size: dict[Resource, SizeReport]  # of one pod
    schedulers: dict[str, int]  # pods by scheduler
    wanted: int | None
    placed: int
    nodes: list[Host]
    waiting: list[Waiting]
    conclusion: str
    unchecked: list[str]


def explain_workload(
    policy: Policy, mirror: Mirror, workload: Workload, fetched: Fetched, schedulers: Schedulers
) -> WorkloadExplanation:
    explainer = Explainer(policy, mirror, schedulers)
    view, pods = explainer.view, sorted(fetched.pods, key=lambda each: each.pod.created or 0)
    newest = pods[-1] if pods else fetched.template
    counts = Counter(each.pod.node for each in pods if each.pod.node)
    pod_class = policy.class_of(newest.pod) if newest else None
    hosts = [
        Host(
            **node_fields(policy, view.loads[name], explainer.requested_on(name), explainer.now, pod_class), replicas=n
        )
        for name, n in counts.most_common()
        if name in view.loads
    ]
    waiting = [
        Waiting(pods=[each.pod.name for each in alike], conclusion=explainer.conclude(alike[0]))
        for alike in _alike(policy, [each for each in pods if not each.pod.node])
    ]
    return WorkloadExplanation(
        workload=str(workload),
        size={resource: size_report(view, newest.pod, resource) for resource in RESOURCES if newest},
        schedulers=dict(Counter(each.pod.scheduler for each in pods)),
        wanted=fetched.wanted,
        placed=counts.total(),
        nodes=hosts,
        waiting=waiting,
        conclusion=_conclusion(fetched, counts, hosts),
        unchecked=fetched.unchecked,
    )


def _alike(policy: Policy, pods: list[ConstrainedPod]) -> list[list[ConstrainedPod]]:
    states = dict.fromkeys((each.pod.scheduler, each.pod.gated) for each in pods)
    by_state = ([each for each in pods if (each.pod.scheduler, each.pod.gated) == state] for state in states)
    return [alike for same in by_state for alike in grouped(policy, same)]


def _conclusion(fetched: Fetched, counts: Counter[str], hosts: list[Host]) -> str:
    hot, waiting = sum(host.replicas for host in hosts if host.verdict == "hot"), len(fetched.pods) - counts.total()
    said = f"Replicas: {counts.total():,} placed on {len(counts):,} nodes, {hot:,} on hot ones; {waiting:,} waiting."
    if (missing := (fetched.wanted or 0) - len(fetched.pods)) > 0:
        said += f" Its controller has yet to make {missing:,}{f': {fetched.failure}' if fetched.failure else ''}."
    return said
