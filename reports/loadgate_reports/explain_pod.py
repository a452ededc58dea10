"""Why a pod waits, or where it would go."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import msgspec

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.events import first_refusal
from loadgate_cluster.installed import Installed, scheduler_leader
from loadgate_cluster.state import Mirror
from loadgate_policies.autoscale import grouped
from loadgate_policies.model.constraints import OUR_TAINT, ConstrainedPod
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, ROUTING_LABEL, gives_our_reason
from loadgate_policies.model.pods import Pod, Requested, Workload
from loadgate_policies.model.quantities import RESOURCES, Resource, format_duration
from loadgate_policies.model.readings import format_time
from loadgate_policies.placement.decision import Decision, Placement, Question
from loadgate_policies.placement.exemptions import deadline, exemption
from loadgate_policies.placement.fit import requested_by_node, room_by_requests
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import PodClass
from loadgate_reports.nodes import NodeReport, Report, SizeReport, node_fields, size_report
from loadgate_reports.targets import Fetched


class Candidate(NodeReport, kw_only=True):
    """Its verdict is passes, refused (by loadgate) or excluded (by Kubernetes' own rules)."""

    reason: str | None
    score: int | None


class Explanation(Report, kw_only=True):
    pod: str
    workload: str
    size: dict[Resource, SizeReport]
    conclusion: str
    exempt: str | None
    pod_class: str | None = msgspec.field(name="class")
    max_wait_at: str | None
    left_out: list[str]
    unchecked: list[str]  # of a manifest
    nodes: list[Candidate]


# A scheduler that runs has looked at a pod by this age.
_SEEN_WITHIN = 30.0


class Schedulers:
    """Which scheduler asks loadgate, and whether a pod's own is running."""

    def __init__(self, cluster: Cluster, installed: Installed | None, namespace: str, ours: str | None) -> None:
        self._cluster, self._installed, self._namespace = cluster, installed, namespace
        ours = ours or (installed.scheduler_name if installed else None)
        self._ours = [ours] if ours else ["loadgate", DEFAULT_SCHEDULER]

    def obstacle(self, pod: Pod, now: float) -> str | None:
        """Why loadgate's verdicts do not decide where this pod goes."""
        if not pod.node and self._is_dead(pod, now):
            mend = "`loadgate status` says what to do" if pod.scheduler in self._ours else "start it, or name another"
            return f"The pod's scheduler, {pod.scheduler}, is not running, so nothing will place it; {mend}."
        if pod.scheduler not in self._ours:
            return (
                f"The pod uses another scheduler, {pod.scheduler}, which does not ask loadgate; "
                f"label its namespace {ROUTING_LABEL}=enabled, or set schedulerName: {self._ours[0]}."
            )
        return f"The pod is already on {pod.node}; the table shows how it would fare now." if pod.node else None

    def _is_dead(self, pod: Pod, now: float) -> bool:
        with suppress(ApiError):
            if leader := scheduler_leader(self._cluster, pod.scheduler, self._installed, self._namespace):
                return not leader.live
        # With no Lease to go by: it has said nothing of the pod, and is ours or has had time to.
        if pod.pending_message or pod.gated or pod.created is None:
            return False
        return now - pod.created > _SEEN_WITHIN or (pod.scheduler in self._ours and pod.scheduler != DEFAULT_SCHEDULER)


class _Judged(NamedTuple):
    decision: Decision
    excluded: dict[str, str]  # node → Kubernetes' own reason
    deadline: float | None
    conclusion: str


class Explainer:
    """The cluster at one moment. `without` is a pod to judge as if it were not there."""

    def __init__(self, policy: Policy, mirror: Mirror, schedulers: Schedulers, *, without: Pod | None = None) -> None:
        self._policy, self._cluster, self._schedulers, self.now = policy, mirror.cluster, schedulers, mirror.now()
        self.view = mirror.view(policy, self.now, without=without)
        self._placement = Placement(self.view)
        self._requested = requested_by_node(pod for pod in mirror.pods() if not without or pod.uid != without.uid)

    def requested_on(self, name: str) -> Requested:
        return self._requested.get(name, Requested())

    def conclude(self, subject: ConstrainedPod) -> str:
        return self._judge(subject).conclusion

    def explain(self, subject: ConstrainedPod, unchecked: list[str]) -> Explanation:
        pod, judged = subject.pod, self._judge(subject)
        pod_class = self._policy.class_of(pod)
        return Explanation(
            pod=f"{pod.namespace}/{pod.name}",
            workload=str(pod.workload),
            size={resource: size_report(self.view, pod, resource) for resource in RESOURCES},
            conclusion=judged.conclusion,
            exempt=exemption(self._policy, pod),
            pod_class=pod_class.name if pod_class else None,
            max_wait_at=None if judged.deadline is None else format_time(judged.deadline),
            left_out=list(subject.constraints.left_out),
            unchecked=unchecked,
            nodes=self._candidates(judged, pod_class),
        )

    def _judge(self, subject: ConstrainedPod) -> _Judged:
        pod, now, excluded = subject.pod, self.now, {}
        for name, load in self.view.loads.items():
            if obstacle := subject.constraints.obstacle(load.node):
                excluded[name] = obstacle
            elif not room_by_requests(load.node, self.requested_on(name), pod):
                excluded[name] = "full by requests"
        limit = self._deadline(pod)
        names, pinned = [name for name in self.view.loads if name not in excluded], subject.constraints.node_name
        decision = self._placement.decide(pod, names, now, Question.PRIORITIZE if pinned else Question.PLACE)
        if pinned:
            fate = "it fits there" if names else f"it cannot run there ({excluded.get(pinned, 'no such node')})"
            said = f"The pod names its node, {pinned}, so no scheduler is asked; {fate}."
        else:
            said = self._schedulers.obstacle(pod, now) or _conclusion(self._policy, pod, decision, excluded, limit, now)
        return _Judged(decision, excluded, limit, said)

    def _deadline(self, pod: Pod) -> float | None:
        """Roughly, since only the extender knows when it first refused the pod. One that it has not would start now."""
        if self._policy.max_wait_of(pod) is None or pod.node or pod.gated or not pod.uid:
            return None
        first_refused = first_refusal(self._cluster, pod, self._policy.name)
        if first_refused is not None:
            self.view.waits.refuse(pod.uid, first_refused)
        return deadline(self._policy, pod, first_refused or self.now)

    def _candidates(self, judged: _Judged, pod_class: PodClass | None) -> list[Candidate]:
        decision, excluded, loads, nodes = judged.decision, judged.excluded, self.view.loads, []
        scores = {name: decision.scores.get(name, 0) for name in decision.offered}
        for name, load in loads.items():
            fields = node_fields(self._policy, load, self.requested_on(name), self.now, pod_class)
            fields["verdict"] = "excluded" if name in excluded else "refused" if name in decision.refused else "passes"
            reason = excluded.get(name) or decision.refused.get(name)
            if name in decision.ceilings.refused:
                reason = f"{reason} ceiling"
            nodes.append(Candidate(**fields, reason=reason, score=scores.get(name)))
        order = ("passes", "refused", "excluded")
        return sorted(
            nodes,
            key=lambda n: (order.index(n.verdict), n.name != decision.best, -(n.score or 0), loads[n.name].pressure),
        )


def _conclusion(
    policy: Policy, pod: Pod, decision: Decision, excluded: dict[str, str], limit: float | None, now: float
) -> str:
    if pod.gated:
        return "The pod waits for a reason that is not loadgate's: a scheduling gate holds it."
    obstacles = Counter(excluded.values())
    said = pod.pending_message.partition(" preemption:")[0].rstrip(". ")
    exempt, best = exemption(policy, pod), decision.best
    if not decision.passed and not decision.refused:
        if tainted := obstacles[OUR_TAINT]:
            return f"The pod waits for load: loadgate's autoscale taint is on {_nodes(tainted)} that it could use."
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in obstacles.most_common()) or "there are no nodes"
        return f"The pod waits for a reason that is not loadgate's: no node is open to it ({causes})."
    if (
        said
        and not gives_our_reason(policy.name, said)
        and (decision.passed or policy.mode == "shadow")
        and not obstacles[OUR_TAINT]
    ):
        return f"The pod waits for a reason that is not loadgate's; the scheduler says: {said}."
    if policy.mode == "shadow":
        would = f"refuse {_nodes(len(decision.refused))}" + (
            f" and prefer {best}" if best else ", and the pod would wait"
        )
        return f"Shadow mode changes no placement; enforced, loadgate would {would}."
    if exempt:
        return f"The pod is exempt because {exempt}, so it passes everywhere; {best} scores highest."
    if decision.overdue:
        return (
            f"Every node is over a threshold, but maxWait has run out, so the pod gets one of the least loaded, {best}."
        )
    if decision.passed:
        total = len(decision.passed) + len(decision.refused)
        return (
            f"loadgate passes {len(decision.passed):,} of the {_nodes(total)} open to the pod; {best} scores highest."
        )
    metrics = " or ".join(sorted(set(decision.refused.values())))
    if decision.ceilings.refused.keys() == decision.refused.keys():
        cause = f"it would take every node open to it past the ceiling of {metrics}"
        return f"The pod waits for load: {cause}, which maxWait never overrides."
    if (max_wait := policy.max_wait_of(pod)) is None:
        until = "there is no maxWait, so it waits until one cools or a node is added"
    elif limit is None:
        until = f"maxWait would let it through after {format_duration(max_wait)}"
    else:
        until = f"maxWait lets it through in {format_duration(round(limit - now))}, at {format_time(limit)}"
    limits = "threshold or ceiling" if decision.ceilings.refused else "threshold"
    return f"The pod waits for load: every node open to it is over the {limits} of {metrics}; {until}."


def _nodes(count: int) -> str:
    return f"{count:,} node{'' if count == 1 else 's'}"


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
        conclusion=_workload_conclusion(fetched, counts, hosts),
        unchecked=fetched.unchecked,
    )


def _alike(policy: Policy, pods: list[ConstrainedPod]) -> list[list[ConstrainedPod]]:
    states = dict.fromkeys((each.pod.scheduler, each.pod.gated) for each in pods)
    by_state = ([each for each in pods if (each.pod.scheduler, each.pod.gated) == state] for state in states)
    return [alike for same in by_state for alike in grouped(policy, same)]


def _workload_conclusion(fetched: Fetched, counts: Counter[str], hosts: list[Host]) -> str:
    hot, waiting = sum(host.replicas for host in hosts if host.verdict == "hot"), len(fetched.pods) - counts.total()
    said = f"Replicas: {counts.total():,} placed on {len(counts):,} nodes, {hot:,} on hot ones; {waiting:,} waiting."
    if (missing := (fetched.wanted or 0) - len(fetched.pods)) > 0:
        said += f" Its controller has yet to make {missing:,}{f': {fetched.failure}' if fetched.failure else ''}."
    return said
