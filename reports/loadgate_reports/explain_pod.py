"""`explain` says why a pod waits, or where it would go."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import msgspec

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.events import events_about
from loadgate_cluster.installed import scheduler_leader
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, REASON_PREFIX, ROUTING_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, format_duration
from loadgate_policies.model.readings import format_time
from loadgate_policies.model.waiting import WaitingPod
from loadgate_policies.placement.decision import Decision, Placement, Remaining, Step
from loadgate_policies.placement.fit import Fit, unknown_rules
from loadgate_policies.placement.refusals import Refusal, Verdict, first_refused, refusals_in
from loadgate_policies.placement.scores import Ranking
from loadgate_policies.policy.schema import Policy
from loadgate_policies.routing.routes import OBSTACLE_WORDS, Abilities
from loadgate_reports.context import ReportContext
from loadgate_reports.nodes import NodeReport, Report, SizeReport, node_fields, size_report


class Candidate(NodeReport, kw_only=True):
    """A node as one pod sees it. Its verdict is passes, refused (by loadgate) or excluded (by Kubernetes' rules)."""

    reason: str | None
    score: int | None
    passed_over_for: Step | None  # the step that leaves out a node that passes


class Explanation(Report, kw_only=True):
    pod: str
    workload: str
    size: dict[Resource, SizeReport]
    conclusion: str
    decided_by: Step | None
    exempt: str | None
    pod_class: str | None = msgspec.field(name="class")
    waits: bool | None  # whether the pod waits when every node that is open to it is hot
    max_wait_at: str | None
    left_out: list[str]
    unchecked: list[str]  # what could not be checked
    upper_bound: bool = False  # of the loads
    events: list[str]  # loadgate's Events on the pod
    nodes: list[Candidate]


# A running scheduler has looked at a pod by the time that it is this old.
_SEEN_WITHIN = 30.0


class _Outcome(NamedTuple):
    """What the scheduler's next try of a pod would come to."""

    excluded: dict[str, str]  # the nodes that Kubernetes' own rules exclude, each with the rule
    decision: Decision
    ranking: Ranking
    deadline: float | None  # when maxWait runs out
    decided_by: Step | None


class Explainer:
    """Explains pods against the cluster as it is at one moment."""

    def __init__(self, context: ReportContext, scheduler: str | None) -> None:
        """`scheduler` is the one that asks loadgate. By default it is the chart's."""
        self._context, self._policy = context, context.policy
        scheduler = scheduler or (context.installed.scheduler_name if context.installed else None)
        self._ours = [scheduler] if scheduler else ["loadgate", DEFAULT_SCHEDULER]
        self.view, self.now = context.view()
        self._placement, self.upper_bound = Placement(self.view), context.upper_bound

    def conclude(self, pod: Pod) -> str:
        return self._conclusion(pod, self._try(pod))

    def explain(self, pod: Pod, unchecked: list[str]) -> Explanation:
        self.view.forget_pod(pod, self.now)  # A pod that has a node is judged as if it had none.
        outcome, pod_class = self._try(pod), self._policy.class_of(pod)
        return Explanation(
            pod=f"{pod.namespace}/{pod.name}",
            workload=str(pod.workload),
            size={resource: size_report(self.view, pod, resource) for resource in RESOURCES},
            conclusion=self._conclusion(pod, outcome),
            decided_by=outcome.decided_by,
            exempt=self._policy.exemption_of(pod),
            pod_class=pod_class.name if pod_class else None,
            waits=self._policy.may_refuse(pod) and self._policy.why_it_waits(pod) is not None,
            max_wait_at=None if outcome.deadline is None else format_time(outcome.deadline),
            left_out=unknown_rules(self.view.topology, pod),
            unchecked=unchecked,
            upper_bound=self.upper_bound,
            events=_events(self._context.cluster, pod),
            nodes=self._candidates(pod, outcome),
        )

    def _try(self, pod: Pod) -> _Outcome:
        view, waiting = self.view, self._waiting(pod)
        deadline = self._policy.deadline_of(waiting) if waiting else None
        self._context.state.complete(view.topology, [pod])
        fit = Fit(view.topology, view.pods, pod)
        obstacles = {name: fit.obstacle(name) for name in view.loads}
        names = tuple(name for name, cause in obstacles.items() if cause is None)
        if pod.constraints.node_name:
            # No scheduler is asked, so nothing is refused.
            decision = Decision(Verdict(names), names, Remaining(names, names))
        else:
            patience = self._placement.patience_of(pod, waiting, self.now)
            decision = self._placement.decide(pod, names, patience)
        excluded = {name: cause for name, cause in obstacles.items() if cause}
        ranking = self._placement.rank(pod, decision.offered, decision.remaining)
        return _Outcome(excluded, decision, ranking, deadline, self._placement.deciding_step(pod, decision))

    def _waiting(self, pod: Pod) -> WaitingPod | None:
        """Return the record of a pending pod's wait. For one that has not been refused yet, it begins now."""
        if pod.node or pod.gated or not pod.uid:
            return None
        return WaitingPod(pod, first_refused(self._policy.name, pod) or self.now)

    def _candidates(self, pod: Pod, outcome: _Outcome) -> list[Candidate]:
        excluded, (verdict, offered, remaining), ranking, _, _ = outcome
        loads, pod_class, nodes = self.view.loads, self._policy.class_of(pod), []
        scores = {name: ranking.scores.get(name, 0) for name in offered}
        passed_over = remaining.passed_over(verdict.passed)
        for name in loads:
            fields = node_fields(self.view, name, self.now, pod_class)
            fields["verdict"] = "excluded" if name in excluded else "refused" if name in verdict.refused else "passes"
            reason = _in_short(verdict.refused[name]) if name in verdict.refused else excluded.get(name)
            nodes.append(
                Candidate(**fields, reason=reason, score=scores.get(name), passed_over_for=passed_over.get(name))
            )
        order = ("passes", "refused", "excluded")
        return sorted(
            nodes,
            key=lambda n: (
                order.index(n.verdict),
                n.name != ranking.best,
                bool(n.passed_over_for),
                -(n.score or 0),
                loads[n.name].pressure,
            ),
        )

    def _conclusion(self, pod: Pod, outcome: _Outcome) -> str:
        if pinned := pod.constraints.node_name:
            cause = outcome.excluded.get(pinned, "no such node")
            result = "it fits there" if outcome.decision.offered else f"it cannot run there ({cause})"
            return f"The pod names its node, {pinned}, so no scheduler is asked; {result}."
        if not pod.node and self._scheduler_is_down(pod):
            hint = "`loadgate status` says what to do" if pod.scheduler in self._ours else "start it, or name another"
            return f"The pod's scheduler, {pod.scheduler}, is not running, so nothing will place it; {hint}."
        if pod.scheduler not in self._ours:
            devices = {name for load in self.view.loads.values() for name in load.node.devices}
            abilities = Abilities(feature_gates="PodLevelResources=true", listed_resources=devices)
            if pod.scheduler == DEFAULT_SCHEDULER and (unsuited := abilities.obstacle_to(pod)):
                return f"The pod uses another scheduler, and no label routes it: {OBSTACLE_WORDS[unsuited]}."
            return (
                f"The pod uses another scheduler, {pod.scheduler}, which does not ask loadgate; "
                f"label its namespace {ROUTING_LABEL}=enabled, or set schedulerName: {self._ours[0]}. "
                "Neither routes a pod that exists already, or one that may preempt and has too little room."
            )
        if pod.node:
            now = f" {_without_waiting(pod)}" if outcome.decision.verdict.despite_heat == "does_not_wait" else ""
            return f"The pod is already on {pod.node}; the table shows how it would fare now.{now}"
        if pause := self._context.pause:
            paused = f"loadgate is paused by {pause.by} until {format_time(pause.until)}."
            return f"{paused} {_why_it_waits(self._policy, pod, outcome, self.now)}"
        return _why_it_waits(self._policy, pod, outcome, self.now)

    def _scheduler_is_down(self, pod: Pod) -> bool:
        context = self._context
        with suppress(ApiError):
            if leader := scheduler_leader(context.cluster, pod.scheduler, context.installed, context.namespace):
                return not leader.live
        # With no Lease to go by, a scheduler is down if it has said nothing about a pod that it should have seen.
        if pod.pending_message or pod.gated or pod.created is None:
            return False
        is_second_scheduler = pod.scheduler in self._ours and pod.scheduler != DEFAULT_SCHEDULER
        return is_second_scheduler or self.now - pod.created > _SEEN_WITHIN


def _in_short(refusal: Refusal) -> str:
    return f"{refusal.metric} ceiling" if refusal.cause == "ceiling" else refusal.metric


def _events(cluster: Cluster, pod: Pod) -> list[str]:
    with suppress(ApiError):
        return events_about(cluster, pod) if pod.uid else []
    return []


def _refusal_for_room(pod: Pod) -> Refusal | None:
    """Return why the pod's last try was refused some free room, if it was. Only the extender can judge that anew."""
    return next((refusal for refusal in refusals_in(None, pod.pending_message) if not refusal.metric), None)


def conclude_from_status(pod: Pod) -> str:
    """Conclude from the pod alone, for a user who may not read the Nodes."""
    said = pod.pending_message.partition(" preemption:")[0].rstrip(". ")
    if pod.node:
        return f"The pod is already on {pod.node}."
    if pod.gated:
        return "The pod waits for a reason that is not loadgate's: a scheduling gate holds it."
    if not said:
        return f"The pod's scheduler, {pod.scheduler}, has said nothing about it yet."
    if for_room := _refusal_for_room(pod):
        return for_room.why_the_pod_waits()
    cause = "load" if REASON_PREFIX in said else "a reason that is not loadgate's"
    return f"The pod waits for {cause}; the scheduler says: {said}."


def explain_from_status(cluster: Cluster, pod: Pod, unchecked: list[str]) -> Explanation:
    return Explanation(
        pod=f"{pod.namespace}/{pod.name}",
        workload=str(pod.workload),
        size={},
        conclusion=conclude_from_status(pod),
        decided_by=None,
        exempt=None,
        pod_class=None,
        waits=None,
        max_wait_at=None,
        left_out=[],
        unchecked=unchecked,
        events=_events(cluster, pod),
        nodes=[],
    )


_HOW_IT_DECIDED: dict[Step, str] = {
    "hard rules": "no other node is open to the pod",
    "heat": "other nodes are over a threshold, or would be with the pod",
    "preferences": "the node that is best by load meets fewer of them",
    "failure domains": "the node that is best by load, or its zone, has its share of the workload",
    "load": "no preference or failure domain favours another node",
}


def _why_it_waits(policy: Policy, pod: Pod, outcome: _Outcome, now: float) -> str:
    """Conclude for a pod that has no node and whose scheduler asks loadgate."""
    excluded, (verdict, _, _), (_, best), limit, step = outcome
    if pod.gated:
        return "The pod waits for a reason that is not loadgate's: a scheduling gate holds it."
    if (verdict.passed or verdict.refused) and (for_room := _refusal_for_room(pod)):
        return for_room.why_the_pod_waits()
    said = pod.pending_message.partition(" preemption:")[0].rstrip(". ")
    exempt = policy.exemption_of(pod)
    if not verdict.passed and not verdict.refused:
        obstacles = Counter(excluded.values())
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in obstacles.most_common()) or "there are no nodes"
        return f"The pod waits for a reason that is not loadgate's: no node is open to it ({causes})."
    if said and not refusals_in(policy.name, said) and (verdict.passed or not policy.enforced):
        return f"The pod waits for a reason that is not loadgate's; the scheduler says: {said}."
    if not policy.enforced:
        would = f"refuse {_nodes(len(verdict.refused))}" + (
            f" and prefer {best}" if best else ", and the pod would wait"
        )
        return f"Shadow mode changes no placement; enforced, loadgate would {would}."
    if exempt:
        return f"The pod is exempt because {exempt}, so it passes everywhere; {best} scores highest."
    if verdict.overdue:
        return (
            f"Every node is over a threshold, but maxWait has run out, so the pod gets one of the least loaded, {best}."
        )
    if verdict.despite_heat == "preempted":
        return f"The pod has evicted others from {best}, so that node is not refused to it."
    if verdict.despite_heat == "failure_domains":
        return f"The cool nodes would leave its service on one node or in one zone, so it gets a hot one, {best}."
    if verdict.despite_heat:
        return f"{_without_waiting(pod)} {best} scores highest."
    if verdict.passed:
        total = len(verdict.passed) + len(verdict.refused)
        passes = f"loadgate passes {len(verdict.passed):,} of the {_nodes(total)} open to the pod"
        if step is None or step == "the scheduler":
            return f"{passes}. It leaves the choice to the scheduler, for lack of readings."
        return f"{passes}; {best} scores highest. Decided by {step}: {_HOW_IT_DECIDED[step]}."
    metrics = " or ".join(sorted({refusal.metric for refusal in verdict.refused.values()}))
    if verdict.causes == {"ceiling"}:
        cause = f"it would take every node open to it past the ceiling of {metrics}"
        return f"The pod waits for load: {cause}, which maxWait never overrides."
    if (max_wait := policy.max_wait_of(pod)) is None:
        until = "there is no maxWait, so it waits until one cools or a node is added"
    elif limit is None:
        until = f"maxWait would let it through after {format_duration(max_wait)}"
    else:
        until = f"maxWait lets it through in {format_duration(round(limit - now))}, at {format_time(limit)}"
    limits = "threshold or ceiling" if "ceiling" in verdict.causes else "threshold"
    cause = f"every node open to it is over the {limits}"
    why = policy.why_it_waits(pod) or "it would take each of them past full memory"
    return f"The pod waits for load: {cause} of {metrics}; {until}. It waits because {why}."


def _without_waiting(pod: Pod) -> str:
    why = "its priority is above 0" if pod.priority > 0 else "it is a service's replica"
    return f"No node open to the pod is known to be cool, but it does not wait, because {why}."


def _nodes(count: int) -> str:
    return f"{count:,} node{'' if count == 1 else 's'}"
