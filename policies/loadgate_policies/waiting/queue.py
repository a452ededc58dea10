"""The extender's records of the pods that it has refused, and the rule that keeps a refusal from causing evictions."""

import math
from collections import OrderedDict
from collections.abc import Collection, Sequence

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.waiting import WaitingPod
from loadgate_policies.placement.fit import fits

# The scheduler retries a pod every five minutes at the latest, so a pod that has not been tried for this long is gone.
_FORGET_AFTER = 3600.0
_EXAMPLES = 8  # the refused nodes that are kept for each pod
# The scheduler asks about preemption in the same try as the filter, or not at all. A refusal this recent belongs to
# that try. On a busy scheduler an older one may too, so it counts if one of its nodes still has room.
_SAME_TRY = 0.5
_PERHAPS_SAME_TRY = 30.0


class WaitingPods:
    """The pods that load has kept from a node. A pod's record goes when it is bound or has long not been tried."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._records: OrderedDict[str, WaitingPod] = OrderedDict()  # by uid, in the order of `last_tried`
        view.on_binding(self._forget)

    def get(self, uid: str) -> WaitingPod | None:
        return self._records.get(uid)

    def all(self) -> Collection[WaitingPod]:
        return self._records.values()

    def note_try(self, pod: Pod, now: float) -> WaitingPod | None:
        """Note that the scheduler is trying the pod. Return its record, if any extender has refused it before."""
        if pod.uid not in self._records and (since := pod.first_refused(self._view.policy.name)) is not None:
            self._records[pod.uid] = WaitingPod(pod, first_seen=now, first_refused=min(since, now))
        if waiting := self._records.get(pod.uid):
            waiting.pod, waiting.last_tried = pod, now
            if waiting.since > now:  # The clock has stepped back.
                waiting.first_refused = now
            self._records.move_to_end(pod.uid)
        return waiting

    def refuse(self, pod: Pod, now: float, by_filter: Sequence[str] = ()) -> WaitingPod:
        """Note that load kept the pod from every node. `by_filter` holds those nodes, if the filter refused them."""
        if pod.uid not in self._records:
            self._records[pod.uid] = WaitingPod(
                pod, now, last_tried=now, refusal_unrecorded=pod.wait.pending_since is not None
            )
        waiting = self._records[pod.uid]
        waiting.refuse(now)
        if by_filter:
            waiting.refused_nodes, waiting.filtered_at = tuple(by_filter[:_EXAMPLES]), now
        return waiting

    def expire(self, now: float) -> None:
        while self._records and now - next(iter(self._records.values())).last_tried > _FORGET_AFTER:
            self._records.popitem(last=False)

    def fits_except_for_load(self, pod: Pod, full: Collection[str], now: float) -> bool:
        """Return whether the pod would have a node without evicting, if it were not for loadgate.

        `full` holds the nodes on which the scheduler would have to evict.
        """
        view, waiting = self._view, self._records.get(pod.uid)
        refused = {name for name in (waiting.refused_nodes if waiting else ()) if name in view.loads} - set(full)
        age = now - waiting.filtered_at if waiting and waiting.filtered_at is not None else math.inf
        if refused and age <= _SAME_TRY:
            return True
        names = refused if age <= _PERHAPS_SAME_TRY else refused & view.tainted
        # A tainted node never reaches the filter, so it is checked here, if all of the pod's rules can be evaluated.
        if not pod.constraints.not_evaluated:
            names |= view.tainted.difference(full)
        return any(fits(pod, view.loads[n].node, view.pods.requested_on(n), ignore_our_taint=True) for n in names)

    def _forget(self, pod: Pod, now: float) -> None:
        self._records.pop(pod.uid, None)
