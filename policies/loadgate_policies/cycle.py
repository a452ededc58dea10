"""One scheduling cycle: filter, prioritize and preempt, as kube-scheduler calls them.

Five steps lead to a pod's node. Each chooses among the nodes that the one before it leaves:

1. Hard rules: the scheduler's own filters, room that is meant for another pod, and the policy's ceilings.
2. Heat: a node that is over a threshold is refused. A pod that does not wait gets one if no node is cool, or if the
   cool ones would leave its service on one node or in one zone.
3. Preferences, which the pod's owner, other pods' owners and the nodes' taints state.
4. Failure domains: no node and no zone gets more than its share of a workload.
5. Load.

`placement/` has the rules of each step, and changes nothing. This module takes the steps in order, and remembers what
each answer means for later ones. What serves only speed is in `shortcuts.py`. The extender and the replay both run it.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from loadgate_policies.bindings import HotPlacements, ShadowPlacements
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.waiting import WaitingPod, WaitState
from loadgate_policies.placement.decision import Decision, Placement
from loadgate_policies.placement.heat import Patience
from loadgate_policies.placement.messages import Messages
from loadgate_policies.placement.preemption import RecentPreemptions, Victims, no_costlier_than_stock
from loadgate_policies.placement.refusals import HotPlacement, Refusal, Verdict, refusals_in
from loadgate_policies.placement.replacements import worth_the_move
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import equal_scores
from loadgate_policies.routing.sharing import Sharing
from loadgate_policies.shortcuts import LastDecision, Shortcuts
from loadgate_policies.waiting.queue import WaitingPods
from loadgate_policies.waiting.recalls import RecallPlanner


class Filtered(NamedTuple):
    """The filter's answer."""

    offered: Sequence[str]  # the nodes that the scheduler may choose from
    reasons: Mapping[str, str]  # for each refused node, and perhaps for nodes that the scheduler itself rejects
    verdict: Verdict  # what was decided; in shadow mode, what would have been


class Cycle:
    """Answers the scheduler's three questions from a view of the cluster. Only one thread may use it at a time."""

    def __init__(self, view: LoadView) -> None:
        self.view = view
        self.sharing = Sharing(view)
        self._placement = Placement(view, without_room=self.sharing.refusals)
        self.waiting, self.recalls = WaitingPods(view), RecallPlanner(view, self._placement)
        self.on_hot_nodes, self.shadow = HotPlacements(view), ShadowPlacements(view, self._placement)
        self._messages, self.preemptions = Messages(view), RecentPreemptions(view.elapsed)
        self._shortcuts = Shortcuts(view, self._placement)

    def filter(self, pod: Pod, names: Sequence[str], now: float) -> Filtered:
        """Take steps 1 to 4 on the nodes that have passed the scheduler's own filters."""
        self._begin(pod, now)
        patience = self._note_try(pod, names, now)

        # Steps 1 and 2: hard rules and heat.
        verdict = self._judge(pod, names, patience, now)
        self._note_verdict(pod, names, verdict, now)
        reasons = self._messages.for_verdict(pod, verdict)
        if not self.view.policy.enforced:
            return Filtered(verdict.passed, reasons, self.shadow.judge(pod, verdict.passed))

        # Steps 3 and 4: preferences and failure domains.
        remaining = self._placement.narrow(pod, verdict.passed)
        offered = self._shortcuts.best_in_a_burst(pod, remaining, now) or self._placement.offer(pod, verdict, remaining)

        if len(offered) == 1:  # The scheduler asks for no scores when it is left with one node.
            self._shortcuts.after_reply(partial(self._expect_on, pod, offered[0], verdict.despite_heat, now))
        self._shortcuts.keep_for_the_scores(pod, Decision(verdict, offered, remaining), now)
        return Filtered(offered, reasons, verdict)

    def prioritize(self, pod: Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        """Take step 5: score the nodes from 0 to 10 by their load. A node that is left out scores 0."""
        last = self._begin(pod, now)
        if not self.view.policy.enforced:
            return equal_scores(names)
        scores, best = self._shortcuts.ranking(last, names, now) or self._placement.rank(pod, names)
        if best is not None:
            despite_heat = last.decision.verdict.despite_heat if last else None
            self._shortcuts.after_reply(partial(self._expect_on, pod, best, despite_heat, now))
        return scores

    def preempt(self, pod: Pod, victims: Mapping[str, Victims], now: float) -> Sequence[str]:
        """Of the nodes where the scheduler could make room by evicting, return those where it may."""
        self._begin(pod, now)
        waiting, victims = self.waiting.note_try(pod, now), self.sharing.worth_evicting(pod, victims)
        allowed: Sequence[str]
        if self.waiting.fits_but_for_loadgate(pod, victims, now):
            allowed = ()  # No pod is evicted for one that only loadgate keeps from a free node.
        elif self.view.policy.enforced:
            patience = self._placement.patience_of(pod, waiting, now)
            allowed = self.preemptions.repeated(pod.uid, victims) or self._cool_after_evicting(pod, victims, patience)
        else:
            allowed = list(victims)

        if waiting:
            waiting.filtered_at = None
        if allowed:
            self._stop_waiting(pod, WaitState.PREEMPTING)
        elif victims:
            self.waiting.refuse(pod, now)
        return allowed

    def follow_up(self) -> None:
        """Do the work that the scheduler need not wait for. Call it after each reply, before the next request."""
        self._shortcuts.follow_up()

    def adopt(self, pod: Pod, now: float) -> None:
        """Follow a pending pod whose status says that an earlier extender refused it."""
        if refusals_in(self.view.policy.name, pod.pending_message) and not self.waiting.get(pod.uid):
            self.view.advance(now)
            if waiting := self.waiting.note_try(pod, now):
                self.recalls.adopt(waiting, now)

    def refusal_for_room(self, waiting: WaitingPod) -> Refusal | None:
        """Return why the pod is still kept out of some free room that its last try was refused, if it is."""
        return next(iter(self.sharing.refusals(waiting.pod, waiting.without_room).values()), None)

    def _begin(self, pod: Pod, now: float) -> LastDecision | None:
        """Bring the view up to date, and take the pod off any node that it was provisionally counted on."""
        self.view.advance(now)
        self.view.release(pod, now)
        return self._shortcuts.begin(pod)

    def _note_try(self, pod: Pod, names: Sequence[str], now: float) -> Patience:
        """Note a request to the filter, and return what the pod does if every node is hot."""
        self.view.overdue.remove(pod.uid)  # An overdue pod that is tried again did not get its node.
        if waiting := self.waiting.note_try(pod, now):
            waiting.filtered_at = None
            self.recalls.note_try(waiting, names, now)
        return self._placement.patience_of(pod, waiting, now)

    def _judge(self, pod: Pod, names: Sequence[str], patience: Patience, now: float) -> Verdict:
        """Take steps 1 and 2. No pod gets a hot node while it could be recalled to a cool one."""
        if self.view.policy.enforced and (released := self.view.pods.replaced_by(pod)):
            names = worth_the_move(self.view, pod, released, names) or names
        verdict = self._placement.judge_in_effect(pod, names, patience)
        if verdict.despite_heat not in (None, "preempted") and self._has_cool_node_elsewhere(pod, names, now):
            return self._placement.judge_in_effect(pod, names, Patience())
        return verdict

    def _has_cool_node_elsewhere(self, pod: Pod, names: Sequence[str], now: float) -> bool:
        """Return whether the pod should pass up these nodes, for a cool one outside the scheduler's sample."""
        if not self.recalls.may_nominate or (len(names) < LEAST_SAMPLE and not self.waiting.get(pod.uid)):
            return False
        return self.recalls.keeps_for_cool_node(self.waiting.refuse(pod, now), names, now)

    def _note_verdict(self, pod: Pod, names: Sequence[str], verdict: Verdict, now: float) -> None:
        """Start or end the pod's wait. Whatever the reason for its refusal, a waiting pod is followed and recalled."""
        self.sharing.note_verdict(pod, verdict, now)
        if verdict.overdue:
            self.view.overdue.add(pod.uid, verdict.passed[0])
        if verdict.passed:
            self._stop_waiting(pod, WaitState.PENDING)
        elif verdict.refused:
            self.recalls.follow(self.waiting.refuse(pod, now, verdict.refused), names, now)

    def _stop_waiting(self, pod: Pod, state: WaitState) -> None:
        if waiting := self.waiting.get(pod.uid):
            self.recalls.stop_following(pod.uid)
            waiting.stop_waiting(state)

    def _expect_on(self, pod: Pod, node: str, despite_heat: HotPlacement | None, now: float) -> None:
        """Count the pod on the node that it will probably get, until its binding is reported."""
        self.on_hot_nodes.expect(pod, node, despite_heat)
        self.view.hold(pod, node, now)
        self._shortcuts.note_placement(pod, now)

    def _cool_after_evicting(self, pod: Pod, victims: Mapping[str, Victims], patience: Patience) -> Sequence[str]:
        """Return the candidates that would pass with their victims gone, and remember them for the pod's next try."""
        trial = Trial(self.view, self.view.elapsed.now)
        for uid in (uid for each in victims.values() for uid in each.uids):
            trial.remove(uid)
        for names in ([] if patience.waits else no_costlier_than_stock(self.view.pods, victims), list(victims)):
            if allowed := self._placement.judge(pod, names, patience, trial=trial).passed:
                self.preemptions.note(pod.uid, {name: victims[name] for name in allowed})
                return allowed
        return ()
