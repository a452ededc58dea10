"""Which waiting pod to call back, and whether to name its node.

kube-scheduler retries a refused pod on a cluster event, or else after five minutes. A reading that expires, a policy
edit and the end of `maxWait` are not events, but a change to the pod is one, for that pod alone. On a big cluster the
retry sees only a sample of the nodes, unless the pod is nominated to one: that node is then tried first.
"""

import math
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Decision, Placement
from loadgate_policies.placement.refusing.exemptions import deadline, exemption, is_overdue
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.upkeep.recalls.claims import Claim
from loadgate_policies.upkeep.recalls.doubts import kin_of
from loadgate_policies.upkeep.recalls.finding import Finder
from loadgate_policies.upkeep.recalls.waiter import Waiter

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
