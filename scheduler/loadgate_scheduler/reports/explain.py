"""Why a pod waits, or where it would go."""

from collections import Counter
from collections.abc import Collection

import msgspec

from loadgate_cluster.api.events import first_refusal
from loadgate_cluster.mirror import Mirror
from loadgate_policies.load.sizing import Kind
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import OUR_TAINT, ConstrainedPod
from loadgate_policies.model.durations import format_duration
from loadgate_policies.model.keys import ROUTING_LABEL, gives_our_reason
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import format_time
from loadgate_policies.placement.capacity import Requested, requested_by_node, room_by_requests
from loadgate_policies.placement.entry import Decision, Placement
from loadgate_policies.placement.refusing.exemptions import deadline, exemption
from loadgate_policies.policy.schema import Policy
from loadgate_scheduler.reports.nodes import NodeReport, Report, node_fields


class Candidate(NodeReport, kw_only=True):
    """Its verdict is passes, refused (by loadgate) or excluded (by Kubernetes' own rules)."""

    reason: str | None
    score: int | None


class SizeReport(Report, kw_only=True):
    amount: float  # cores or bytes
    kind: Kind
    requested: float


class Explanation(Report, kw_only=True):
    pod: str
    workload: str
    size: dict[Resource, SizeReport]
    conclusion: str
    exempt: str | None
    pod_class: str | None = msgspec.field(name="class")
    max_wait_at: str | None
    left_out: list[str]
    nodes: list[Candidate]


def explain(policy: Policy, mirror: Mirror, subject: ConstrainedPod, our_schedulers: Collection[str]) -> Explanation:
    pod, now = subject.pod, mirror.now()
    others = [other for other in mirror.pods() if other.uid != pod.uid]
    view, requested = mirror.view(policy, now, without=pod), requested_by_node(others)
    first_refused = _first_refused(policy, mirror, pod)
    if first_refused is not None:
        view.waits.refuse(pod.uid, first_refused)
    excluded = {}
    for name, load in view.loads.items():
        if obstacle := subject.constraints.obstacle(load.node):
            excluded[name] = obstacle
        elif not room_by_requests(load.node, requested.get(name, Requested()), pod):
            excluded[name] = "full by requests"
    decision = Placement(view).decide(pod, [name for name in view.loads if name not in excluded], now)
    scores = {name: decision.scores.get(name, 0) for name in decision.offered}
    nodes, pod_class = [], policy.class_of(pod)
    for name, load in view.loads.items():
        verdict = "excluded" if name in excluded else "refused" if name in decision.refused else "passes"
        fields = node_fields(policy, load, requested.get(name, Requested()), now, pod_class)
        fields["verdict"] = verdict
        reason = excluded.get(name) or decision.refused.get(name)
        if name in decision.ceilings.refused:
            reason = f"{reason} ceiling"
        nodes.append(Candidate(**fields, reason=reason, score=scores.get(name)))
    order = ("passes", "refused", "excluded")
    nodes.sort(
        key=lambda n: (order.index(n.verdict), n.name != decision.best, -(n.score or 0), view.loads[n.name].pressure)
    )
    # A pod that we have yet to refuse would start to wait now.
    limit = None if pod.node or not pod.uid or pod.gated else deadline(policy, pod, first_refused or now)
    return Explanation(
        pod=f"{pod.namespace}/{pod.name}",
        workload=str(pod.workload),
        size={resource: _size(view, pod, resource) for resource in RESOURCES},
        conclusion=_not_ours(pod, our_schedulers) or _conclusion(policy, pod, decision, excluded, limit, now),
        exempt=exemption(policy, pod),
        pod_class=pod_class.name if pod_class else None,
        max_wait_at=None if limit is None else format_time(limit),
        left_out=list(subject.constraints.left_out),
        nodes=nodes,
    )


def _first_refused(policy: Policy, mirror: Mirror, pod: Pod) -> float | None:
    """Roughly: only the extender knows, and it forgets when it restarts."""
    if policy.max_wait_of(pod) is None or pod.node or not pod.uid:
        return None
    return first_refusal(mirror.cluster, pod, policy.name)


def _size(view: LoadView, pod: Pod, resource: Resource) -> SizeReport:
    size = view.sizing.size(pod, resource)
    return SizeReport(amount=size.amount, kind=size.kind, requested=pod.requests.of(resource))


def _not_ours(pod: Pod, our_schedulers: Collection[str]) -> str | None:
    if pod.scheduler not in our_schedulers:
        return (
            f"The pod uses another scheduler, {pod.scheduler}, which does not ask loadgate; "
            f"label its namespace {ROUTING_LABEL}=enabled, or set schedulerName: {next(iter(our_schedulers))}."
        )
    return f"The pod is already on {pod.node}; the table shows how it would fare now." if pod.node else None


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
