"""How a second scheduler shares the nodes with the cluster's own, which sees nothing of it but its bindings.

Neither scheduler knows of a choice that the other has not bound yet, and each ignores the other's nominations. So ours
gives way: it keeps out of room that the default scheduler may be filling.

This holds in shadow mode and during a pause too, because it keeps what a cluster with one scheduler has.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cachetools import TLRUCache, TTLCache

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.pods import Pod, sum_requests
from loadgate_policies.placement.fit import could_fit, room_by_requests
from loadgate_policies.placement.node_rules import broken_rule
from loadgate_policies.placement.preemption import Victims
from loadgate_policies.placement.refusals import GIVING_WAY, NOMINATION, Refusal, Verdict

# The default scheduler's pods have new room to themselves for this long, and no pod of ours gives way for longer.
HEAD_START = 4.0
_GIVES_WAY_AGAIN_AFTER = 30.0
# A pod that has stopped being pending may not have reached the watches of bound pods for this long.
_WATCH_LAG = 1.0
# A pod that keeps losing the room that it makes, and that no router hands back, evicts again only this often.
_MOST_REPEATS, _REPEATS_FORGOTTEN_AFTER = 3, 600.0


class _Kind(NamedTuple):
    """The default scheduler's pending pods that are alike."""

    pod: Pod
    waiting: int  # those that it has turned down, which all try again when room appears
    new: int  # those that it has not looked at yet, or has just bound


class Sharing:
    """Follows the default scheduler's pending pods, and keeps our scheduler's pods out of the room that they need."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._pending: dict[str, Pod] = {}  # the default scheduler's, by uid
        # Those that lately came or went, each with the seconds for which it counts as new.
        self._recent = TLRUCache[str, tuple[Pod, float]](math.inf, lambda _, each, now: now + each[1], view.elapsed)
        self._kinds: list[_Kind] | None = None
        self._nominated: dict[str, list[Pod]] = {}  # by node
        # Since when each pod of ours has given way, by its uid.
        self._gave_way = TTLCache[str, float](math.inf, _GIVES_WAY_AGAIN_AFTER, view.elapsed)
        # How often each pod of ours has asked to preempt again, by its uid.
        self._repeats = TTLCache[str, int](math.inf, _REPEATS_FORGOTTEN_AFTER, view.elapsed)
        view.on_binding(lambda pod, _: self._forget(pod.uid))

    def set_pending(self, pod: Pod, now: float) -> None:
        """Note the latest state of one of the default scheduler's pods that has no node."""
        self._view.advance(now)
        if pod.gated or pod.terminating:
            self._pending.pop(pod.uid, None)
        else:
            if pod.uid not in self._pending:
                self._recent[pod.uid] = pod, HEAD_START
            self._pending[pod.uid] = pod
        self._kinds = None

    def drop_pending(self, pod: Pod, now: float) -> None:
        self._view.advance(now)
        if self._pending.pop(pod.uid, None):
            self._recent[pod.uid], self._kinds = (pod, _WATCH_LAG), None

    def refusals(self, pod: Pod, names: Sequence[str]) -> dict[str, Refusal]:
        """Refuse the candidates whose room the default scheduler has nominated a pod to, or may be filling.

        `maxWait` overrides neither. A single scheduler honours nominations too, and giving way ends by itself.
        """
        if pod.scheduler == DEFAULT_SCHEDULER or not (kinds := self._current_kinds()):
            return {}
        now = self._view.elapsed.now
        gives_way = 0 <= now - self._gave_way.get(pod.uid, now) < HEAD_START
        refused = {name: NOMINATION for name in names if self._is_nominated_room(pod, name)}
        for name in names if gives_way else ():
            if name != pod.nominated and self._may_fill(pod, name, kinds, now):
                refused.setdefault(name, GIVING_WAY)
        return refused

    def note_verdict(self, pod: Pod, verdict: Verdict, now: float) -> None:
        """Start the time for which the pod gives way, if the filter has just made it do so."""
        if self._kinds and pod.uid not in self._gave_way and "giving way" in verdict.causes:
            self._gave_way[pod.uid] = now

    def worth_evicting(self, pod: Pod, victims: Mapping[str, Victims]) -> Mapping[str, Victims]:
        """Return the candidates of a preemption, less those where the default scheduler would take the room.

        It does so for a pod that it has nominated, and for a victim's replacement. Only a pod that is then handed back
        can recover from the latter. Any other would evict one replacement after the other, and never get the room.
        """
        if pod.scheduler == DEFAULT_SCHEDULER:
            return victims
        repeats = self._repeats.get(pod.uid, 0)
        if not pod.can_be_handed_back or repeats >= _MOST_REPEATS:
            victims = {name: each for name, each in victims.items() if not self._would_be_put_back(pod, each)}
        elif pod.nominated and not pod.has_our_nomination:
            self._repeats[pod.uid] = repeats + 1
        if not self._current_kinds():
            return victims
        return {name: each for name, each in victims.items() if not self._is_nominated_room(pod, name, each.uids)}

    def _would_be_put_back(self, pod: Pod, victims: Victims) -> bool:
        """Return whether a victim has a controller and another scheduler than the pod, or is too new to be known."""
        found = map(self._view.pods.get, victims.uids)
        return any(each is None or (each.scheduler != pod.scheduler and each.owner.kind != "Pod") for each in found)

    def _forget(self, uid: str) -> None:
        self._gave_way.pop(uid, None)

    def _current_kinds(self) -> list[_Kind]:
        if self._recent.expire() or self._kinds is None:
            kinds: dict[object, _Kind] = {}
            self._nominated = {}
            recent = {uid: pod for uid, (pod, _) in self._recent.items()}
            for pod in (recent | self._pending).values():
                if pod.nominated and pod.uid in self._pending:
                    self._nominated.setdefault(pod.nominated, []).append(pod)
                _, waiting, new = kinds.get(key := (pod.constraints, pod.requests), (pod, 0, 0))
                kinds[key] = _Kind(pod, waiting + bool(pod.pending_message), new + (pod.uid in recent))
            self._kinds = list(kinds.values())
        return self._kinds

    def _is_nominated_room(self, pod: Pod, name: str, victims: Collection[str] = ()) -> bool:
        """Return whether the pod needs room that the default scheduler has nominated a pod of no lower priority to."""
        if name not in self._nominated or name not in self._view.loads:
            return False
        theirs = [each for each in self._nominated[name] if each.priority >= pod.priority]
        staying = (each for each in self._view.pods.on(name) if each.uid not in victims and each.uid != pod.uid)
        return bool(theirs) and not room_by_requests(
            pod, self._view.loads[name].node, sum_requests((*staying, *theirs))
        )

    def _may_fill(self, pod: Pod, name: str, kinds: Sequence[_Kind], now: float) -> bool:
        """Return whether the node would be overbooked if the default scheduler placed its pods there just now."""
        view = self._view
        if name not in view.loads:
            return any(kind.waiting for kind in kinds)  # The node has just joined.
        node, requested = view.loads[name].node, view.pods.requested_on(name)
        if not room_by_requests(pod, node, requested):
            # The scheduler sees room that the view does not, so one of them has yet to learn of a change.
            return any(could_fit(kind.pod, node) for kind in kinds)
        is_new_room, with_theirs = 0 <= now - view.opened_at.get(name, -math.inf) < HEAD_START, requested
        for theirs, waiting, new in kinds:
            # New pods spread over the cluster, while those that wait all go for the one node that has room.
            count = max(waiting if is_new_room else 0, math.ceil(new / len(view.loads)))
            if (
                count
                and (room := room_by_requests(theirs, node, requested))
                and not broken_rule(theirs.constraints, node)
            ):
                with_theirs = with_theirs.plus(theirs, min(count, room))
        return not room_by_requests(pod, node, with_theirs)
