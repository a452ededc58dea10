"""The cool nodes that a waiting pod could use, as far as we can tell, wherever in the cluster they are."""

import math
import sys
from collections.abc import Callable, Collection, Container, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import VOLUMES, ConstrainedPod
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.decision import Decision, Placement, Question
from loadgate_policies.placement.exemptions import deadline, exemption, is_overdue
from loadgate_policies.placement.fit import room_by_requests, room_under_ceilings, room_under_thresholds
from loadgate_policies.placement.sample import LEAST_SAMPLE

_GOOD_FOR = 1.0
_UNUSED_AFTER = 120.0
_ROUNDING = 1 + 1e-9


class Vacancy(NamedTuple):
    node: str
    since: float  # when it last changed: it became cool or suitable, or a pod came or went


class _Survey(NamedTuple):
    """The nodes that are cool and suitable for pods with the same constraints and class. Each has a row."""

    taken: float
    names: list[str]
    free: NDArray[np.float64]  # cores and bytes that are not requested
    pods: list[int]
    since: list[float]

    def with_room_for(self, pod: Pod) -> list[Vacancy]:
        if not self.names:
            return []
        rows = np.flatnonzero((np.maximum(self.free, 0) * _ROUNDING >= pod.requests).all(axis=1))
        return [Vacancy(self.names[row], self.since[row]) for row in rows.tolist()]


class Vacancies:
    """A survey goes over every cool node, so pods that are alike share one, and it lasts a moment."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._surveys: dict[Hashable, _Survey] = {}

    def of(self, subject: ConstrainedPod, now: float) -> list[Vacancy]:
        pod_class = self._view.policy.class_of(subject.pod)
        key = subject.constraints.fingerprint, pod_class and pod_class.name
        survey = self._surveys.get(key)
        if survey is None or abs(now - survey.taken) >= _GOOD_FOR:
            survey = self._surveys[key] = self._survey(subject, survey, now)
        return [each for each in survey.with_room_for(subject.pod) if each.node in self._view.loads]

    def expire(self, now: float) -> None:
        self._surveys = {key: each for key, each in self._surveys.items() if now - each.taken < _UNUSED_AFTER}

    def _survey(self, subject: ConstrainedPod, last: _Survey | None, now: float) -> _Survey:
        view = self._view
        hot = view.hot_for(view.policy.class_of(subject.pod)).by_node
        unchanged = dict(zip(zip(last.names, last.pods, strict=True), last.since, strict=True)) if last else {}
        names, free, pods, since = [], [], [], []
        for name in view.loads.keys() - hot.keys():
            node = view.loads[name].node
            if subject.constraints.obstacle(node):
                continue
            requested = view.requested_on(name, now)
            if requested.pods < node.max_pods:
                names.append(name)
                free.append((node.allocatable.cpu - requested.cpu, node.allocatable.memory - requested.memory))
                pods.append(requested.pods)
                since.append(unchanged.get((name, requested.pods), now))
        return _Survey(now, names, np.array(free), pods, since)


# From the second miss in a row, only nodes that have changed are tried, for a rest that doubles with each further miss.
_FIRST_REST = 60.0
_MEMORY = 600.0


def kin_of(subject: ConstrainedPod) -> Hashable:
    """Equal for pods that probably fare alike on a node."""
    pod, constraints = subject.pod, subject.constraints
    if VOLUMES in constraints.left_out:
        return pod.uid
    return constraints.fingerprint, pod.namespace if pod.workload.kind == "Pod" else pod.workload


@dataclass(slots=True)
class Doubts:
    """Of pods that are kin. A miss is a nomination that the scheduler's own filters turned down."""

    missed: dict[str, float] = field(default_factory=dict)  # node → when
    proven: set[str] = field(default_factory=set)  # nodes that passed those filters
    misses_in_a_row: int = 0
    rest_from: float = -math.inf
    rest_until: float = -math.inf

    def hit(self, node: str) -> None:
        self.proven.add(node)
        self.misses_in_a_row, self.rest_until = 0, -math.inf

    def miss(self, node: str, now: float) -> None:
        self.proven.discard(node)
        self.missed = {name: when for name, when in self.missed.items() if now - when < _MEMORY}
        self.misses_in_a_row += node not in self.missed
        self.missed[node] = now
        if self.misses_in_a_row > 1:
            doublings = min(self.misses_in_a_row - 2, 4)
            self.rest_from, self.rest_until = now, now + min(_FIRST_REST * 2**doublings, _MEMORY)

    def allow(self, vacancy: Vacancy, now: float) -> bool:
        if now < self.rest_until and vacancy.since <= self.rest_from:
            return False
        missed = self.missed.get(vacancy.node, -math.inf)
        return vacancy.since > missed or now - missed >= _MEMORY


class Claim(NamedTuple):
    pod: Pod
    kin: Hashable


class Claims:
    """They are no part of projected load: a call may come to nothing, and must not keep other pods off the node."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._by_node: dict[str, dict[str, Claim]] = {}
        self._node_of: dict[str, str] = {}

    def on(self, node: str) -> list[Claim]:
        return list(self._by_node[node].values()) if node in self._by_node else []

    def add(self, node: str, claim: Claim) -> None:
        self.drop(claim.pod.uid)
        self._by_node.setdefault(node, {})[claim.pod.uid] = claim
        self._node_of[claim.pod.uid] = node

    def drop(self, uid: str) -> None:
        if (node := self._node_of.pop(uid, None)) is not None:
            del self._by_node[node][uid]
            if not self._by_node[node]:
                del self._by_node[node]

    def leave_room(self, node: str, pod: Pod, ceilings: Sequence[str], now: float) -> bool:
        """Whether a node that passes the pod now still would once the others have come. `ceilings` are in force."""
        view, others = self._view, [claim.pod for claim in self.on(node)]
        load, requested = view.loads[node].seen_by(view.policy.class_of(pod)), view.requested_on(node, now)
        for other in others:
            requested.add(other)
        if not room_by_requests(load.node, requested, pod):
            return False
        return not others or (
            room_under_thresholds(view.policy, load, self._use(others)) >= 1
            and room_under_ceilings(view.policy, load, self._use([*others, pod]), ceilings) >= 1
        )

    def _use(self, pods: Sequence[Pod]) -> Resources:
        uses = [self._view.sizing.use(pod) for pod in pods]
        return Resources(sum(use.cpu for use in uses), sum(use.memory for use in uses))


@dataclass(slots=True)
class Waiter:
    subject: ConstrainedPod
    kin: Hashable
    asked: float
    offered: tuple[str, ...] = ()  # some of the nodes that the scheduler lately offered
    sample_taken: float = -math.inf  # when, if they were a sample
    sampled: bool = False  # there may be others that fit
    calls: int = 0
    called: float | None = None  # until it asks again; a pod is called once for each refusal
    nominated: str = ""
    reached: bool = False  # its nominated node got as far as our filter, in the try that is under way


class Outlook(NamedTuple):
    """What the filter would say now."""

    open_nodes: Sequence[str] = ()  # those that pass, leaving `maxWait` aside
    ceilings: Sequence[str] = ()  # the metrics whose ceiling is in force
    some_node: bool = False  # one passes, if only by `maxWait`


class Finder:
    def __init__(self, view: LoadView, placement: Placement) -> None:
        self._view, self._placement = view, placement
        self._vacancies = Vacancies(view)
        self._doubts: dict[Hashable, Doubts] = {}
        self.claims = Claims(view)

    def doubts_of(self, waiter: Waiter) -> Doubts:
        return self._doubts.setdefault(waiter.kin, Doubts())

    def expire(self, kins: Collection[Hashable], now: float) -> None:
        """`kins` are those of the pods that still wait."""
        self._doubts = {kin: doubts for kin, doubts in self._doubts.items() if kin in kins}
        self._vacancies.expire(now)

    def vacancies_for(self, waiter: Waiter, now: float) -> list[str]:
        vacancies, doubts = self._vacancies.of(waiter.subject, now), self._doubts.get(waiter.kin)
        return [each.node for each in vacancies if doubts is None or doubts.allow(each, now)]

    def outlook(self, waiter: Waiter, hopes: Sequence[str], now: float) -> Outlook:
        """On these nodes. Those that were offered have a say in whether a ceiling is in force."""
        names = [name for name in dict.fromkeys((*hopes, *waiter.offered)) if name in self._view.loads]
        decision = self._placement.decide(waiter.subject.pod, names, now, Question.ADMIT)
        passed = set(() if decision.overdue else decision.passed)
        return Outlook([name for name in hopes if name in passed], decision.ceilings.in_force, bool(decision.passed))

    def best(self, waiter: Waiter, outlook: Outlook, now: float, reserved: Container[str]) -> str | None:
        """Of the open nodes, one with room beside the pods that were already called to it."""
        if not outlook.open_nodes:
            return None
        view, pod = self._view, waiter.subject.pod
        zones, siblings = set(map(view.zones.of.get, waiter.offered)), view.residents.siblings_by_node(pod)

        def demerit(name: str) -> tuple[bool, int, float]:
            """A zone that was never offered is probably closed to the pod, as by a volume."""
            company = siblings.get(name, 0) + len(self.claims.on(name))
            return view.zones.of.get(name) not in zones, company, view.loads[name].pressure

        for name in sorted(outlook.open_nodes, key=demerit):
            if waiter.sampled and (name in reserved or self._is_on_trial(waiter, name)):
                continue
            if self.claims.leave_room(name, pod, outlook.ceilings, now):
                return name
        return None

    def _is_on_trial(self, waiter: Waiter, node: str) -> bool:
        """Of pods with rules that we cannot evaluate, one goes ahead to show that the node will do."""
        if not waiter.subject.constraints.left_out or node in self.doubts_of(waiter).proven:
            return False
        return any(claim.kin == waiter.kin for claim in self.claims.on(node))


# Any more wait for the scheduler's own retries, and are taken on as others leave.
MAX_WAITERS = 5000
# How long past `maxWait` a pod may be kept for a cool node. With the scheduler's back-off of 10 s, under a minute.
LONGEST_HOLD = 45.0
# A pod that was called comes within that back-off, unless it no longer fits anywhere.
CALL_TIME = 25.0
# The scheduler retries every pod within five and a half minutes.
_GONE_AFTER = 360.0
# One sample is as good as the next, and keeping each would slow every try.
_SAMPLE_LASTS = 60.0

Describe = Callable[[], ConstrainedPod]


class Call(NamedTuple):
    """A change to make to a pod."""

    pod: Pod
    nominate: str  # empty: no node, which withdraws an earlier nomination
    earlier: str  # the node that we nominated before, if any. Any other is the scheduler's
    retry: bool = True


class Recalls:
    """Not thread-safe, like the view that it goes by."""

    def __init__(self, view: LoadView, placement: Placement) -> None:
        self._view, self._finder = view, Finder(view, placement)
        self._claims = self._finder.claims
        self._waiters: dict[str, Waiter] = {}
        self._newcomers: list[str] = []

    def __len__(self) -> int:
        return len(self._waiters)

    @property
    def may_nominate(self) -> bool:
        """On a small cluster every try sees every node."""
        return len(self._view.loads) > LEAST_SAMPLE

    def note_try(self, pod: Pod, names: Sequence[str], now: float) -> None:
        """The scheduler asks the filter. For a nominated pod, it offers that node alone and then perhaps a sample."""
        if (waiter := self._waiters.get(pod.uid)) is None:
            return
        self._claims.drop(pod.uid)
        waiter.asked, waiter.called = now, None
        is_ours = bool(pod.nominated) and pod.nominated == waiter.nominated
        reached, waiter.reached = waiter.reached, is_ours and list(names) == [pod.nominated]
        if waiter.reached:
            self._finder.doubts_of(waiter).hit(pod.nominated)
        elif is_ours and not reached:
            self._finder.doubts_of(waiter).miss(pod.nominated, now)

    def note_verdict(self, pod: Pod, describe: Describe, names: Sequence[str], decision: Decision, now: float) -> None:
        if decision.passed:
            self.forget(pod.uid)
        elif decision.refused:
            self._enlist(pod, describe, names, now)

    def keeps_waiting(self, pod: Pod, describe: Describe, names: Sequence[str], now: float) -> bool:
        """Whether an overdue pod should pass up these hot nodes for a cool one outside the sample."""
        if not (self.may_nominate and self._within_hold(pod, now)):
            return False
        waiter = self._enlist(pod, describe, names, now)
        # Fewer than a sample are all that fit, unless another extender has taken some out.
        if waiter is None or (not waiter.sampled and waiter.subject.constraints.left_out):
            return False
        if not self._finder.outlook(waiter, self._finder.vacancies_for(waiter, now), now).open_nodes:
            return False
        waiter.sampled = True
        return True

    def forget(self, uid: str) -> None:
        self._waiters.pop(uid, None)
        self._claims.drop(uid)

    def take_newcomers(self) -> list[str]:
        """The pods that began to wait since the last call."""
        newcomers, self._newcomers = self._newcomers, []
        return newcomers

    def begin_round(self, now: float) -> list[str]:
        """Drop what is outdated. Returns every waiting pod, in the order of their turns."""
        for uid, waiter in list(self._waiters.items()):
            if self._view.waits.get(uid) is None or now - waiter.asked > _GONE_AFTER:
                self.forget(uid)
        self._finder.expire({waiter.kin for waiter in self._waiters.values()}, now)
        return sorted(self._waiters, key=lambda uid: -self._waiters[uid].subject.pod.priority)

    def plan(self, uid: str, now: float, reserved: Container[str]) -> Call | None:
        """`reserved` are the nodes to which no pod may be nominated. The call counts as made, until `call_off`."""
        if (waiter := self._waiters.get(uid)) is None or self._view.waits.get(uid) is None:
            return None
        if waiter.called is None and (node := self._call_to(waiter, now, reserved)) is not None:
            call = Call(waiter.subject.pod, node, waiter.nominated)
            waiter.calls, waiter.called, waiter.nominated = waiter.calls + 1, now, node
            return call
        if waiter.called is not None and now - waiter.called < CALL_TIME:
            return None
        self._claims.drop(uid)
        # The scheduler does not always clear a nomination that failed, and it keeps other pods from the room.
        earlier, waiter.nominated = waiter.nominated, ""
        return Call(waiter.subject.pod, "", earlier, retry=False) if earlier else None

    def call_off(self, call: Call) -> None:
        """The pod could not be changed, and may be planned again."""
        if waiter := self._waiters.get(call.pod.uid):
            self._claims.drop(call.pod.uid)
            waiter.called, waiter.nominated = None, call.earlier

    def is_ours(self, pod: Pod) -> bool:
        """Whether the pod's nomination is."""
        return pod.uid in self._waiters and self._waiters[pod.uid].nominated == pod.nominated

    def _enlist(self, pod: Pod, describe: Describe, names: Sequence[str], now: float) -> Waiter | None:
        if pod.nominated and not self.is_ours(pod):
            self.forget(pod.uid)  # it is preempting
            return None
        if (waiter := self._waiters.get(pod.uid)) is None:
            if len(self._waiters) >= MAX_WAITERS:
                return None
            subject = describe()
            waiter = self._waiters[pod.uid] = Waiter(subject, kin_of(subject), now)
            self._newcomers.append(pod.uid)
        elif pod.traits != waiter.subject.pod.traits:
            waiter.subject = replace(waiter.subject, pod=pod)
        if not waiter.reached:
            self._note_offer(waiter, names, now)
        return waiter

    def _note_offer(self, waiter: Waiter, names: Sequence[str], now: float) -> None:
        is_sample = LEAST_SAMPLE <= len(names) < len(self._view.loads)
        if is_sample and now - waiter.sample_taken < _SAMPLE_LASTS:
            return
        waiter.offered = tuple(map(sys.intern, names[:LEAST_SAMPLE]))
        waiter.sample_taken = now if is_sample else -math.inf
        waiter.sampled = waiter.sampled or is_sample

    def _call_to(self, waiter: Waiter, now: float, reserved: Container[str]) -> str | None:
        """The node to nominate. Empty if a retry is enough, and None if that would not help."""
        policy, pod = self._view.policy, waiter.subject.pod
        if policy.mode == "shadow" or exemption(policy, pod):
            return ""
        overdue = is_overdue(policy, pod, self._view.waits.since(pod.uid), now)
        hopes = self._finder.vacancies_for(waiter, now) if waiter.sampled else waiter.offered
        if not (hopes or overdue):
            return None
        outlook = self._finder.outlook(waiter, hopes, now)
        if node := self._finder.best(waiter, outlook, now, reserved):
            self._claims.add(node, Claim(pod, waiter.kin))
            # A nomination skips the scores. With most nodes open, the next sample will probably do.
            likely_found = not waiter.calls and 2 * len(outlook.open_nodes) > len(self._view.loads)
            return node if waiter.sampled and not likely_found else ""
        held = waiter.sampled and bool(outlook.open_nodes) and self._within_hold(pod, now)
        return "" if overdue and outlook.some_node and not held else None

    def _within_hold(self, pod: Pod, now: float) -> bool:
        limit = deadline(self._view.policy, pod, self._view.waits.since(pod.uid))
        return limit is not None and now <= limit + LONGEST_HOLD
