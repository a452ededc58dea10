"""The rules of the five steps to a pod's node, which `cycle.py` lists and takes. Asking them changes nothing."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

import numpy as np

from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.waiting import WaitingPod
from loadgate_policies.placement.failure_domains import in_a_second_domain, within_their_share
from loadgate_policies.placement.heat import Patience, judge
from loadgate_policies.placement.preferences import most_preferred
from loadgate_policies.placement.refusals import Refusal, Verdict
from loadgate_policies.placement.room import stays_under_thresholds
from loadgate_policies.placement.scores import MAX_SCORE, Ranking, best_of, graded, knows_any, raw_scores
from loadgate_policies.placement.strategies import strategy_of

Step = Literal["hard rules", "heat", "preferences", "failure domains", "load", "the scheduler"]


# A function that refuses those of a pod's candidates whose free room is meant for another pod.
RoomRule = Callable[[Pod, Sequence[str]], Mapping[str, Refusal]]


class Remaining(NamedTuple):
    """The candidates that are left after steps 3 and 4."""

    preferred: Sequence[str]
    apart: Sequence[str]  # the part of `preferred` that keeps the workload's pods apart
    # True if no candidate has a reading, so that loadgate cannot do better than the scheduler.
    left_to_scheduler: bool = False
    # The candidates that the steps were taken on, if they gave way. Those are the ones with room for the pod.
    with_room: Sequence[str] | None = None

    def passed_over(self, names: Sequence[str]) -> dict[str, Step]:
        """Return the step that left out each of the candidates that did not remain."""
        stages: tuple[tuple[Step, Sequence[str]], ...] = (
            ("failure domains", self.apart),
            ("preferences", self.preferred),
            ("heat", self.with_room or names),
        )
        return {name: step for step, kept in stages for name in set(names).difference(kept)}


class Decision(NamedTuple):
    """The filter's answer for one pod."""

    verdict: Verdict
    offered: tuple[str, ...]  # what the scheduler gets to choose from: the nodes that passed, or the best of them
    remaining: Remaining


class Placement:
    """Answers questions about one view."""

    def __init__(self, view: LoadView, without_room: RoomRule = lambda pod, names: {}) -> None:
        self._view, self.without_room = view, without_room

    def patience_of(self, pod: Pod, waiting: WaitingPod | None = None, now: float = 0.0) -> Patience:
        """Return what the pod does if every node is hot. `waiting` is its record, if it has been refused before."""
        policy = self._view.policy
        return Patience(policy.why_it_waits(pod) is not None, waiting is not None and policy.is_overdue(waiting, now))

    def judge_in_effect(self, pod: Pod, names: Sequence[str], patience: Patience) -> Verdict:
        """Take steps 1 and 2 as the filter does: first for room, and then for load unless in shadow mode."""
        if without_room := self.without_room(pod, names):
            names = [name for name in names if name not in without_room]
        verdict = self.judge(pod, names, patience) if self._view.policy.enforced else Verdict(names)
        return verdict._replace(refused={**verdict.refused, **without_room}) if without_room else verdict

    def judge(
        self, pod: Pod, names: Sequence[str], patience: Patience | None = None, *, trial: Trial | None = None
    ) -> Verdict:
        """Refuse the nodes that are too loaded, as if the policy were enforced.

        By default the pod has not waited yet. With a trial, the loads are those of the trial.
        """
        if self._view.policy.exemption_of(pod):
            return Verdict(tuple(names))
        verdict = judge(
            self._view,
            pod,
            tuple(names),
            patience=patience or self.patience_of(pod),
            narrow=lambda hot: self.narrow(pod, hot).apart,
            trial=trial,
        )
        if trial is None and pod.nominated in verdict.refused and not pod.has_our_nomination:
            # The scheduler has evicted pods there to make room, and that must not have been for nothing.
            return Verdict((pod.nominated,), despite_heat="preempted")
        return verdict

    def narrow(self, pod: Pod, names: Sequence[str], expected: PodIndex | None = None) -> Remaining:
        """Take steps 3 and 4. The `expected` pods count as if they were on their nodes."""
        view = self._view
        if not knows_any(view, names):
            return Remaining(names, names, left_to_scheduler=True)
        others = (view.pods,) if expected is None else (view.pods, expected)
        remaining = self._preferred_and_apart(pod, names, others)
        if len(remaining.apart) == len(names):
            return remaining
        # The two steps give way if the pod would take every node that meets them past a threshold, but not so far as
        # to leave a service on one node or in one zone.
        if any(stays_under_thresholds(view, pod, name) for name in remaining.apart):
            return remaining
        unexposed = in_a_second_domain(view, pod, names)
        with_room = tuple(name for name in unexposed if stays_under_thresholds(view, pod, name, if_unknown=False))
        return (
            self._preferred_and_apart(pod, with_room, others)._replace(with_room=with_room) if with_room else remaining
        )

    def may_offer_fewer(self, pod: Pod, remaining: Remaining) -> bool:
        """Return whether the filter may leave out the nodes that steps 3 and 4 pass over.

        Another extender's filter is a hard rule too, and may come after this one. A pod that it is likely to concern,
        or whose last try failed, therefore keeps every node that passed. The scores then carry steps 3 and 4.
        """
        needs_every_node = pod.concerns_other_extenders or pod.pending_message
        return not (needs_every_node or self._is_left_to_scheduler(pod, remaining))

    def offer(self, pod: Pod, verdict: Verdict, remaining: Remaining) -> tuple[str, ...]:
        """Return the nodes that the scheduler gets to choose from."""
        if self._is_left_to_scheduler(pod, remaining):
            return tuple(verdict.passed)
        unlisted = remaining.apart if self.may_offer_fewer(pod, remaining) else verdict.passed
        return self._shortlist(pod, remaining.apart, or_else=unlisted)

    def decide(self, pod: Pod, names: Sequence[str], patience: Patience | None = None) -> Decision:
        """Return what the filter would answer under an enforced policy. This is for reports."""
        verdict = self.judge(pod, names, patience)
        remaining = self.narrow(pod, verdict.passed)
        return Decision(verdict, self.offer(pod, verdict, remaining), remaining)

    def rank(self, pod: Pod, names: Sequence[str], remaining: Remaining | None = None) -> Ranking:
        """Take step 5, and score the nodes from 0 to 10. Steps 3 and 4 come first, unless their result is given."""
        if not names:
            return Ranking({}, None)
        remaining = remaining or self.narrow(pod, names)
        if remaining.left_to_scheduler:
            return Ranking.of(dict.fromkeys(names, MAX_SCORE), names, best_of(self._view, names, None))
        # A shortlist may have left out some of the remaining nodes.
        apart = remaining.apart if len(remaining.apart) <= len(names) else names
        raw = raw_scores(self._view, pod, apart)
        best = best_of(self._view, apart, raw)
        scores = {best: MAX_SCORE} if self._must_know_the_node(pod) else graded(self._view, apart, raw, best)
        return Ranking.of(scores, names, best)

    def best(self, pod: Pod, names: Sequence[str]) -> str:
        """Return the node that is best by load alone."""
        return best_of(self._view, names, raw_scores(self._view, pod, names))

    def deciding_step(self, pod: Pod, decision: Decision) -> Step | None:
        """Return the step that kept the pod from the node that is best by load, or else the last step with a choice."""
        verdict, remaining = decision.verdict, decision.remaining
        if len(verdict.passed) <= 1:
            return None if not verdict.passed else "heat" if "threshold" in verdict.causes else "hard rules"
        if remaining.left_to_scheduler:
            return "the scheduler"
        if remaining.with_room and len(remaining.with_room) == 1:
            return "heat"
        return remaining.passed_over(verdict.passed).get(self.best(pod, verdict.passed), "load")

    def _is_left_to_scheduler(self, pod: Pod, remaining: Remaining) -> bool:
        return remaining.left_to_scheduler or self._view.policy.exemption_of(pod) is not None

    def _preferred_and_apart(self, pod: Pod, names: Sequence[str], others: Sequence[PodIndex]) -> Remaining:
        preferred = most_preferred(self._view, pod, names, others)
        if strategy_of(self._view.policy).packs:
            return Remaining(preferred, in_a_second_domain(self._view, pod, preferred))
        siblings, *expected = (index.siblings_by_node(pod) for index in others)
        for more in expected:
            siblings = Counter(siblings) + Counter(more)
        return Remaining(preferred, within_their_share(self._view, pod, preferred, siblings))

    def _must_know_the_node(self, pod: Pod) -> bool:
        """Return whether the best node should get all the points, so that the scheduler's own scores cannot undo it.

        The scheduler does not say which node won. If the next pod's steps 3 and 4 depend on where this one is, and it
        comes before the watch reports that, the best node has to be the true one. With a shortlist, the user has asked
        for the scheduler to choose.
        """
        preferences = pod.constraints.preferences
        is_kept_apart = bool(pod.siblings) and not (pod.batch and strategy_of(self._view.policy).packs)
        matters = is_kept_apart or bool(preferences.pods or preferences.spread)
        return matters and self._view.policy.scoring.shortlist is None

    def _shortlist(self, pod: Pod, names: Sequence[str], *, or_else: Sequence[str]) -> tuple[str, ...]:
        """Return the best nodes, taken from each zone in turn. If the policy has no shortlist, return `or_else`."""
        size = self._view.policy.scoring.shortlist
        if size is None or len(or_else) <= size:
            return tuple(or_else)
        if (raw := raw_scores(self._view, pod, names)) is None:
            return tuple(names)  # Nothing is known that would make some of them better than others.
        best = best_of(self._view, names, raw)
        rest = (name for index in np.argsort(-raw, kind="stable") if (name := names[index]) != best)
        turns = zip_longest(*self._best_by_zone(chain([best], rest), size))
        return tuple(name for turn in turns for name in turn if name is not None)[:size]

    def _best_by_zone(self, best_first: Iterable[str], size: int) -> Iterable[list[str]]:
        """Group the nodes by zone, and stop as soon as every zone has enough for its part of the shortlist."""
        zones = self._view.zones
        enough, lacking = math.ceil(size / len(zones.sizes)), set(zones.sizes)
        by_zone: dict[str | None, list[str]] = {}
        for name in best_first:
            zone = zones.of.get(name)
            members = by_zone.setdefault(zone, [])
            members.append(name)
            if len(members) == enough:
                lacking.discard(zone)
                if not lacking:
                    break
        return by_zone.values()
