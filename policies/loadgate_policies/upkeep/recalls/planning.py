"""Which waiting pod to call back, and whether to name its node.

kube-scheduler retries a refused pod on a cluster event, or else after five minutes. A reading that expires, a policy
edit and the end of `maxWait` are not events, but a change to the pod is one, for that pod alone. On a big cluster the
retry sees only a sample of the nodes, unless the pod is nominated to one: that node is then tried first.
"""

import sys
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Decision, Placement, Question
from loadgate_policies.placement.refusing.exemptions import deadline, exemption, is_overdue
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.upkeep.recalls.claims import Claim, Claims
from loadgate_policies.upkeep.recalls.doubts import Doubts, kin_of
from loadgate_policies.upkeep.recalls.vacancies import Vacancies

# Any more wait for the scheduler's own retries, and are taken on as others leave.
MAX_WAITERS = 5000
# How long past `maxWait` a pod may be kept for a cool node. With the scheduler's back-off of 10 s, under a minute.
LONGEST_HOLD = 45.0
# A pod that was called comes within that back-off, unless it no longer fits anywhere.
CALL_TIME = 25.0
# The scheduler retries every pod within five and a half minutes.
_GONE_AFTER = 360.0

Describe = Callable[[], ConstrainedPod]


class Call(NamedTuple):
    """A change to make to a pod."""

    pod: Pod
    nominate: str  # empty: no node, which withdraws an earlier nomination
    earlier: str  # the node that we nominated before, if any. Any other is the scheduler's
    retry: bool = True


@dataclass(slots=True)
class _Waiter:
    subject: ConstrainedPod
    kin: Hashable
    asked: float = 0.0
    offered: tuple[str, ...] = ()  # some of the nodes that the scheduler last offered
    sampled: bool = False  # there may be others that fit
    calls: int = 0
    called: float | None = None  # until it asks again; a pod is called once for each refusal
    nominated: str = ""
    reached: bool = False  # its nominated node got as far as our filter, in the try that is under way


class Recalls:
    """Not thread-safe, like the view that it goes by."""

    def __init__(self, view: LoadView, placement: Placement) -> None:
        self._view, self._placement = view, placement
        self._vacancies, self._claims = Vacancies(view), Claims(view)
        self._waiters: dict[str, _Waiter] = {}
        self._doubts: dict[Hashable, Doubts] = {}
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
            self._doubts_of(waiter).hit(pod.nominated)
        elif is_ours and not reached:
            self._doubts_of(waiter).miss(pod.nominated, now)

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
        if not self._open_among(waiter, self._hopes(waiter, now), now)[0]:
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
        kins = {waiter.kin for waiter in self._waiters.values()}
        self._doubts = {kin: doubts for kin, doubts in self._doubts.items() if kin in kins}
        self._vacancies.expire(now)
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

    def _enlist(self, pod: Pod, describe: Describe, names: Sequence[str], now: float) -> _Waiter | None:
        if pod.nominated and not self.is_ours(pod):
            self.forget(pod.uid)  # it is preempting
            return None
        if (waiter := self._waiters.get(pod.uid)) is None:
            if len(self._waiters) >= MAX_WAITERS:
                return None
            subject = describe()
            waiter = self._waiters[pod.uid] = _Waiter(subject, kin_of(subject), now)
            self._newcomers.append(pod.uid)
        elif pod.traits != waiter.subject.pod.traits:
            waiter.subject = replace(waiter.subject, pod=pod)
        if not waiter.reached:
            waiter.offered = tuple(map(sys.intern, names[:LEAST_SAMPLE]))
            waiter.sampled = waiter.sampled or LEAST_SAMPLE <= len(names) < len(self._view.loads)
        return waiter

    def _call_to(self, waiter: _Waiter, now: float, reserved: Container[str]) -> str | None:
        """The node to nominate. Empty if a retry is enough, and None if that would not help."""
        policy, pod = self._view.policy, waiter.subject.pod
        if policy.mode == "shadow" or exemption(policy, pod):
            return ""
        overdue = is_overdue(policy, pod, self._view.waits.since(pod.uid), now)
        hopes = self._hopes(waiter, now) if waiter.sampled else waiter.offered
        if not (hopes or overdue):
            return None
        open_nodes, decision = self._open_among(waiter, hopes, now)
        if node := self._best_of(waiter, open_nodes, decision, now, reserved if waiter.sampled else ()):
            self._claims.add(node, Claim(pod, waiter.kin))
            # A nomination skips the scores. With most nodes open, the next sample will probably do.
            likely_found = not waiter.calls and 2 * len(open_nodes) > len(self._view.loads)
            return node if waiter.sampled and not likely_found else ""
        held = waiter.sampled and bool(open_nodes) and self._within_hold(pod, now)
        return "" if overdue and decision.passed and not held else None

    def _hopes(self, waiter: _Waiter, now: float) -> list[str]:
        vacancies, doubts = self._vacancies.of(waiter.subject, now), self._doubts.get(waiter.kin)
        return [each.node for each in vacancies if doubts is None or doubts.allow(each, now)]

    def _open_among(self, waiter: _Waiter, hopes: Sequence[str], now: float) -> tuple[list[str], Decision]:
        """Those that the filter would pass. The offered nodes have a say in whether a ceiling is in force."""
        names = [name for name in dict.fromkeys((*hopes, *waiter.offered)) if name in self._view.loads]
        decision = self._placement.decide(waiter.subject.pod, names, now, Question.ADMIT)
        passed = set(() if decision.overdue else decision.passed)
        return [name for name in hopes if name in passed], decision

    def _best_of(
        self, waiter: _Waiter, names: Sequence[str], decision: Decision, now: float, reserved: Container[str]
    ) -> str | None:
        if not names:
            return None
        view, pod = self._view, waiter.subject.pod
        zones, siblings = set(map(view.zones.of.get, waiter.offered)), view.residents.siblings_by_node(pod)

        def merit(name: str) -> tuple[bool, int, float]:
            """A zone that was never offered is probably closed to the pod, as by a volume."""
            company = siblings.get(name, 0) + len(self._claims.on(name))
            return view.zones.of.get(name) not in zones, company, view.loads[name].pressure

        for name in sorted(names, key=merit):
            if name in reserved or self._is_on_trial(waiter, name):
                continue
            if self._claims.leave_room(name, pod, decision.ceilings.in_force, now):
                return name
        return None

    def _is_on_trial(self, waiter: _Waiter, node: str) -> bool:
        """Of pods with rules that we cannot evaluate, one goes ahead to show that the node will do."""
        if not (waiter.sampled and waiter.subject.constraints.left_out) or node in self._doubts_of(waiter).proven:
            return False
        return any(claim.kin == waiter.kin for claim in self._claims.on(node))

    def _doubts_of(self, waiter: _Waiter) -> Doubts:
        return self._doubts.setdefault(waiter.kin, Doubts())

    def _within_hold(self, pod: Pod, now: float) -> bool:
        limit = deadline(self._view.policy, pod, self._view.waits.since(pod.uid))
        return limit is not None and now <= limit + LONGEST_HOLD
