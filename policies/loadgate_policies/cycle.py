"""One scheduling cycle: filter, prioritize and preempt, as kube-scheduler calls them.

`placement/` decides, and this module remembers what each decision means for later ones. The extender and the simulator
both run it. It has no network and no clock.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from loadgate_policies.held_room import ROOM_IS_HELD, HeldRoom
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.waiting import WaitState
from loadgate_policies.placement.decision import Decision, Placement, Remaining
from loadgate_policies.placement.preemption import RecentPreemptions, Victims, no_costlier_than_stock
from loadgate_policies.placement.reasons import Reasons
from loadgate_policies.placement.refusals import HotPlacement, Patience, Verdict
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import CONTENDERS, Ranking
from loadgate_policies.shadow import ShadowPlacement
from loadgate_policies.sharing import GIVES_WAY, Sharing
from loadgate_policies.waiting.queue import WaitingPods
from loadgate_policies.waiting.recalls import RecallPlanner

# A pod that comes this soon after the last one was placed has been queueing at the scheduler.
BURST_GAP = 0.02
# Scores that were worked out in advance are good for this long. The watch of pods may trail by as much.
_PREPARED_FOR = 0.05

# Of the pods that were given a hot node or were seen in shadow mode, this many are remembered until they are bound.
_MOST_UNBOUND = 5000


class PlacedOnHotNode(NamedTuple):
    pod: Pod
    node: str
    reason: HotPlacement
    load: NodeLoad  # without the pod


class Filtered(NamedTuple):
    """The filter's answer."""

    offered: Sequence[str]  # the nodes that the scheduler may choose from
    reasons: Mapping[str, str]  # for each refused node, and perhaps for nodes that the scheduler itself rejects
    verdict: Verdict  # what was decided; in shadow mode, what would have been


class _LastDecision(NamedTuple):
    """What the filter has just worked out, for the request for scores that follows it."""

    pod: Pod
    decision: Decision
    time: float
    ranking: Ranking | None = None  # the scores, if they were worked out in advance


class Answers(Protocol):
    """The scheduler's three questions."""

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered: ...

    def prioritize(self, pod: Pod, names: Sequence[str], now: float) -> Mapping[str, int]: ...

    def preempt(self, pod: Pod, victims: Mapping[str, Victims], now: float) -> Sequence[str]: ...

    def follow_up(self) -> None: ...


class Passive:
    """Gives the answers that change nothing, so that the scheduler acts as if there were no extender."""

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered:
        return Filtered(names, {}, Verdict(names))

    def prioritize(self, pod: Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        return dict.fromkeys(names, 0) if len(names) <= CONTENDERS else {}

    def preempt(self, pod: Pod, victims: Mapping[str, Victims], now: float) -> Sequence[str]:
        return list(victims)

    def follow_up(self) -> None:
        pass


class Shadow(Passive):
    """Changes nothing either, but works out what the filter would have refused, and sees where each pod lands."""

    def __init__(self, view: LoadView, placement: Placement) -> None:
        self._view, self._placement = view, placement
        # By pod uid: whether the filter would have refused any node, and whether it would have left none.
        self._unbound: OrderedDict[str, tuple[bool, bool]] = OrderedDict()
        self.placements: deque[ShadowPlacement] = deque(maxlen=_MOST_UNBOUND)  # Whoever records them takes them out.
        view.on_binding(self._note_binding)

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered:
        self._view.advance(now)
        verdict = self._placement.judge(pod, names)
        self._unbound[pod.uid] = bool(verdict.refused), bool(verdict.refused) and not verdict.passed
        if len(self._unbound) > _MOST_UNBOUND:
            self._unbound.popitem(last=False)
        return Filtered(names, {}, verdict)

    def _note_binding(self, pod: Pod, now: float) -> None:
        if (outcome := self._unbound.pop(pod.uid, None)) is None:
            return
        any_refused, would_wait = outcome
        metric = self._placement.judge(pod, [pod.node], Patience()).refused.get(pod.node) if any_refused else None
        load = self._view.loads[pod.node].metrics[metric].projected if metric else None
        self.placements.append(ShadowPlacement(now, str(pod.workload), pod.node, metric, load or 0.0, would_wait))


class Cycle:
    """Answers the scheduler from a view. Like the view, it is not thread-safe."""

    def __init__(self, view: LoadView) -> None:
        self.view = view
        self._placement = Placement(view)
        self._reasons = Reasons(view)
        self._preemptions = RecentPreemptions()
        self.waiting = WaitingPods(view)
        self.recalls = RecallPlanner(view, self._placement)
        self.held_room = HeldRoom(view)
        self.shadow = Shadow(view, self._placement)
        self._after_reply: Callable[[], None] | None = None
        self._last: _LastDecision | None = None
        self._last_placed, self._last_placed_at = "", -math.inf
        self._bound_for_hot_nodes: OrderedDict[str, PlacedOnHotNode] = OrderedDict()  # by pod uid
        # The pods that have been bound to a hot node. Whoever reports them takes them out.
        self.placed_on_hot_nodes: deque[PlacedOnHotNode] = deque(maxlen=_MOST_UNBOUND)
        view.on_binding(self._note_binding)

    def in_effect(self) -> Answers:
        """Return what answers the scheduler under the present policy. Shadow mode is this one choice."""
        return self if self.view.policy.enforced else self.shadow

    def advance(self, now: float) -> None:
        """Let readings, provisional places and the records of pods that are gone expire."""
        self.view.advance(now)
        self.waiting.expire(now)

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered:
        """Refuse the nodes that are too loaded for the pod."""
        self._begin(pod, now)
        self.view.overdue.remove(pod.uid)  # An overdue pod that is tried again did not get its node.
        overdue = False
        if waiting := self.waiting.note_try(pod, now):
            waiting.filtered_at = None
            self.recalls.note_try(waiting, names, now)
            overdue = self.view.policy.is_overdue(waiting, now)
        in_burst = self._last_placed != pod.uid and 0 <= now - self._last_placed_at <= BURST_GAP
        patience = self._placement.patience_of(pod, overdue=overdue)
        held = dict.fromkeys(self.held_room.taken(pod, names), ROOM_IS_HELD)
        names = [name for name in names if name not in held] if held else names
        decision = self._decide(pod, names, patience, now, in_burst=in_burst)
        if decision.verdict.despite_heat in ("does_not_wait", "max_wait") and self._has_cool_node(pod, names, now):
            decision = self._placement.decide(pod, names, Patience())
        verdict, offered, _ = decision
        self._last = _LastDecision(pod, decision, now)

        if verdict.overdue:
            self.view.overdue.add(pod.uid, offered[0], now)
        if offered:
            self._stop_waiting(pod, WaitState.PENDING)
        elif verdict.refused:
            self.recalls.follow(self.waiting.refuse(pod, now, by_filter=names), names, now)

        if len(offered) == 1:
            # The scheduler asks for no scores when it is left with one node.
            self._after_reply = partial(self._hold, pod, offered[0], verdict, now)
        elif 1 < len(offered) <= LEAST_SAMPLE:
            # With a larger sample, the scheduler's own work would hide the time that this saves.
            self._after_reply = partial(self._prepare, pod, decision, now)
        return Filtered(offered, self._reasons.for_verdict(pod, verdict) | held, verdict)

    def prioritize(self, pod: Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        """Score the nodes from 0 to 10. A node that is left out scores 0."""
        last = self._last
        self._begin(pod, now)
        if last is None or (last.pod, last.decision.offered) != (pod, tuple(names)):
            ranking = self._placement.rank(pod, names)
        elif last.ranking and 0 <= now - last.time <= _PREPARED_FOR:
            ranking = last.ranking
        else:
            ranking = self._placement.rank(pod, names, last.decision.remaining)
        if ranking.best is not None:
            self._after_reply = partial(
                self._hold, pod, ranking.best, last.decision.verdict if last and last.pod == pod else None, now
            )
        return ranking.scores

    def preempt(self, pod: Pod, victims: Mapping[str, Victims], now: float) -> Sequence[str]:
        """Of the nodes where the scheduler could make room by evicting, return those where it may."""
        self._begin(pod, now)
        waiting = self.waiting.note_try(pod, now)
        allowed: Sequence[str] = ()
        # No pod is evicted for a pod that only loadgate keeps from a free node.
        if not self.waiting.fits_except_for_load(pod, victims, now):
            overdue = waiting is not None and self.view.policy.is_overdue(waiting, now)
            patience = self._placement.patience_of(pod, overdue=overdue)
            allowed = self._preemptions.repeated(pod.uid, victims, now) or self._may_evict(pod, victims, patience, now)
        if waiting:
            waiting.filtered_at = None
        if allowed:
            self._stop_waiting(pod, WaitState.PREEMPTING)
        elif victims:
            self.waiting.refuse(pod, now)
        return allowed

    def follow_up(self) -> None:
        """Do the work that the scheduler need not wait for. Call it after each reply, before the next request."""
        work, self._after_reply = self._after_reply, None
        if work:
            work()

    def _begin(self, pod: Pod, now: float) -> None:
        """Bring the view up to date, and take the pod off any node that it was provisionally counted on."""
        self._last = self._after_reply = None  # Both belong only to the request before this one.
        self.advance(now)
        self.view.release(pod, now)

    def _decide(self, pod: Pod, names: Sequence[str], patience: Patience, now: float, *, in_burst: bool) -> Decision:
        """Decide as usual, but keep a moved pod's replacement to the nodes that it will not make hot, if it has any."""
        if move := self.held_room.move_of(pod):
            if with_room := self.held_room.for_replacement(pod, move, names, now):
                names = with_room
            elif self._has_cool_node(pod, names, now):
                return Decision(Verdict((), dict.fromkeys(names, move.metric)), (), Remaining((), ()))
            else:
                hot = self.view.hot_for(self.view.policy.class_of(pod)).by_node
                names = [name for name in names if name != move.source and name not in hot] or names
        return self._placement.decide(pod, names, patience, in_burst=in_burst)

    def _may_evict(self, pod: Pod, victims: Mapping[str, Victims], patience: Patience, now: float) -> Sequence[str]:
        """Return the candidates that would pass with their victims gone, and remember them for the pod's next try."""
        trial = Trial(self.view, now)
        for uid in (uid for each in victims.values() for uid in each.uids):
            trial.remove(uid)
        for names in ([] if patience.waits else no_costlier_than_stock(self.view.pods, victims), list(victims)):
            if allowed := self._placement.judge(pod, names, patience, trial=trial).passed:
                self._preemptions.note(pod.uid, {name: victims[name] for name in allowed}, now)
                return allowed
        return ()

    def _has_cool_node(self, pod: Pod, names: Sequence[str], now: float) -> bool:
        """Return whether the pod should pass up these hot nodes, for a cool one outside the scheduler's sample."""
        if not self.recalls.may_nominate or (len(names) < LEAST_SAMPLE and not self.waiting.get(pod.uid)):
            return False
        return self.recalls.keeps_for_cool_node(self.waiting.refuse(pod, now), names, now)

    def _note_binding(self, pod: Pod, now: float) -> None:
        if (placed := self._bound_for_hot_nodes.pop(pod.uid, None)) is None:
            return
        if pod.node != placed.node:  # The scheduler's own scores can outvote ours.
            load = self.view.loads.get(pod.node)
            if load is None or not (load := load.seen_by(self.view.policy.class_of(pod))).hot_metric:
                return
            placed = placed._replace(node=pod.node, load=load)
        self.placed_on_hot_nodes.append(placed)

    def _stop_waiting(self, pod: Pod, state: WaitState) -> None:
        if waiting := self.waiting.get(pod.uid):
            self.recalls.stop_following(pod.uid)
            waiting.stop_waiting_for_load(state)

    def _prepare(self, pod: Pod, decision: Decision, now: float) -> None:
        """Work out the scores while the scheduler reads the filter's reply, since it will ask for them next."""
        ranking = self._placement.rank(pod, decision.offered, decision.remaining)
        self._last = _LastDecision(pod, decision, now, ranking)

    def _hold(self, pod: Pod, node: str, verdict: Verdict | None, now: float) -> None:
        self._bound_for_hot_nodes.pop(pod.uid, None)
        if verdict and verdict.despite_heat and node in self.view.hot_for(self.view.policy.class_of(pod)).by_node:
            load = self.view.loads[node].seen_by(self.view.policy.class_of(pod))
            self._bound_for_hot_nodes[pod.uid] = PlacedOnHotNode(pod, node, verdict.despite_heat, load)
            if len(self._bound_for_hot_nodes) > _MOST_UNBOUND:
                self._bound_for_hot_nodes.popitem(last=False)
        self.view.hold(pod, node, now)
        self._last_placed, self._last_placed_at = pod.uid, now


class GivingWay:
    """Answers as the cycle in effect does, about the nodes that the default scheduler's pods leave to ours."""

    def __init__(self, cycle: Cycle, sharing: Sharing) -> None:
        self._cycle, self._sharing = cycle, sharing

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered:
        self._cycle.view.release(pod, now)
        reasons = dict.fromkeys(self._sharing.contested(pod, names, now), GIVES_WAY)
        if not reasons:
            return self._cycle.in_effect().filter(pod, names, now)
        filtered = self._cycle.in_effect().filter(pod, [name for name in names if name not in reasons], now)
        return filtered._replace(reasons={**filtered.reasons, **reasons})

    def prioritize(self, pod: Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        return self._cycle.in_effect().prioritize(pod, names, now)

    def preempt(self, pod: Pod, victims: Mapping[str, Victims], now: float) -> Sequence[str]:
        allowed = self._cycle.in_effect().preempt(pod, self._sharing.may_evict_on(pod, victims, now), now)
        return self._sharing.reserved_among(pod, allowed, victims, now)

    def follow_up(self) -> None:
        self._cycle.follow_up()
