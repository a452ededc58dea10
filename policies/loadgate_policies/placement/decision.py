"""Decides which node a pod gets. Asking changes nothing; `cycle.py` acts on the answers.

Each step chooses among the nodes that the one before it leaves:

1. Hard rules, which are the scheduler's filters and the policy's ceilings.
2. Heat: a node that is over a threshold is refused, unless every node is and the pod does not wait.
3. Preferences, which the pod's owner, other pods' owners and the nodes' taints state.
4. Failure domains: no node and no zone gets more than its share of a workload.
5. Load.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

import numpy as np

from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.failure_domains import within_their_share
from loadgate_policies.placement.fit import stays_under_thresholds
from loadgate_policies.placement.preferences import most_preferred
from loadgate_policies.placement.refusals import Patience, Verdict, judge
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import MAX_SCORE, Ranking, Scoreboard, best_of, graded, raw_scores
from loadgate_policies.placement.strategies import strategy_of

# From this many nodes, the filter may choose a pod's node by itself during a burst.
BIG_CLUSTER = 1000

Step = Literal["hard rules", "heat", "preferences", "failure domains", "load", "the scheduler"]


class Remaining(NamedTuple):
    """The candidates that are left after steps 3 and 4."""

    preferred: Sequence[str]
    apart: Sequence[str]  # the part of `preferred` that keeps the workload's pods apart
    # True if loadgate knows too little to do better than the scheduler, and so gives all candidates the same score.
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
    """Answers questions about one view, and follows that view as it changes."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._board = Scoreboard(view)

    def decide(
        self, pod: Pod, names: Sequence[str], patience: Patience | None = None, *, in_burst: bool = False
    ) -> Decision:
        """Take steps 1 to 4, and choose which of the nodes that passed to offer to the scheduler."""
        verdict = self.judge(pod, names, patience)
        remaining = self.narrow(pod, verdict.passed)
        if remaining.left_to_scheduler or self._view.policy.exemption_of(pod):
            return Decision(verdict, tuple(verdict.passed), remaining)
        # Another extender's filter is a hard rule too, and may come after this one. A pod that it is likely to concern,
        # or whose last try failed, therefore keeps every node that passed. The scores then carry steps 3 and 4.
        if pod.constraints.concerns_other_extenders or pod.pending_message:
            return Decision(verdict, self._shortlist(pod, remaining.apart, or_else=verdict.passed), remaining)
        if in_burst and self._may_choose_in_burst():
            return Decision(verdict, (self._best(pod, remaining.apart),), remaining)
        return Decision(verdict, self._shortlist(pod, remaining.apart, or_else=remaining.apart), remaining)

    def patience_of(self, pod: Pod, *, overdue: bool = False) -> Patience:
        return Patience(self._view.policy.why_it_waits(pod) is not None, overdue)

    def judge(
        self, pod: Pod, names: Sequence[str], patience: Patience | None = None, *, trial: Trial | None = None
    ) -> Verdict:
        """Take steps 1 and 2. By default the pod has not waited yet. With a trial, the loads are those of the trial."""
        if self._view.policy.exemption_of(pod):
            return Verdict(tuple(names))
        verdict = judge(
            self._board,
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
        if not self._board.knows_any(names):
            return Remaining(names, names, left_to_scheduler=True)
        others = (view.pods,) if expected is None else (view.pods, expected)
        remaining = self._preferred_and_apart(pod, names, others)
        if len(remaining.apart) == len(names):
            return remaining
        # The two steps give way if the pod would take every node that meets them past a threshold.
        if any(stays_under_thresholds(view, pod, name) for name in remaining.apart):
            return remaining
        with_room = tuple(name for name in names if stays_under_thresholds(view, pod, name, if_unknown=False))
        return (
            self._preferred_and_apart(pod, with_room, others)._replace(with_room=with_room) if with_room else remaining
        )

    def rank(self, pod: Pod, names: Sequence[str], remaining: Remaining | None = None) -> Ranking:
        """Take step 5, and score the nodes from 0 to 10. Steps 3 and 4 come first, unless their result is given."""
        if not names:
            return Ranking({}, None)
        remaining = remaining or self.narrow(pod, names)
        if remaining.left_to_scheduler:
            return Ranking.of(dict.fromkeys(names, MAX_SCORE), names, best_of(self._view, names, None))
        # A shortlist may have left out some of the remaining nodes.
        apart = remaining.apart if len(remaining.apart) <= len(names) else names
        raw = raw_scores(self._board, pod, apart)
        best = best_of(self._view, apart, raw)
        scores = {best: MAX_SCORE} if self._must_know_the_node(pod) else graded(self._view, apart, raw, best)
        return Ranking.of(scores, names, best)

    def deciding_step(self, pod: Pod, decision: Decision) -> Step | None:
        """Return the step that kept the pod from the node that is best by load, or else the last step with a choice."""
        verdict, remaining = decision.verdict, decision.remaining
        if len(verdict.passed) <= 1:
            hot = verdict.refused.keys() - verdict.over_ceiling.keys()
            return None if not verdict.passed else "heat" if hot else "hard rules"
        if remaining.left_to_scheduler:
            return "the scheduler"
        if remaining.with_room and len(remaining.with_room) == 1:
            return "heat"
        return remaining.passed_over(verdict.passed).get(self._best(pod, verdict.passed), "load")

    def _preferred_and_apart(self, pod: Pod, names: Sequence[str], others: Sequence[PodIndex]) -> Remaining:
        if (preferred := most_preferred(self._view, pod, names, others)) is None:
            return Remaining(names, names, left_to_scheduler=True)
        if not self._keeps_apart(pod):
            return Remaining(preferred, preferred)
        return Remaining(preferred, within_their_share(self._view, pod, preferred, others))

    def _keeps_apart(self, pod: Pod) -> bool:
        return bool(pod.siblings) and not strategy_of(self._view.policy).packs

    def _must_know_the_node(self, pod: Pod) -> bool:
        """Return whether the best node should get all the points, so that the scheduler's own scores cannot undo it.

        The scheduler does not say which node won. If the next pod's steps 3 and 4 depend on where this one is, and it
        comes before the watch reports that, the best node has to be the true one. With a shortlist, the user has asked
        for the scheduler to choose.
        """
        preferences = pod.constraints.preferences
        matters = self._keeps_apart(pod) or bool(preferences.pods or preferences.spread)
        return matters and self._view.policy.scoring.shortlist is None

    def _best(self, pod: Pod, names: Sequence[str]) -> str:
        return best_of(self._view, names, raw_scores(self._board, pod, names))

    def _may_choose_in_burst(self) -> bool:
        """Return whether to offer only the best node, which spares the scheduler its scoring and its second call."""
        return len(self._view.loads) >= BIG_CLUSTER and (self._view.policy.scoring.shortlist or 0) < LEAST_SAMPLE

    def _shortlist(self, pod: Pod, names: Sequence[str], *, or_else: Sequence[str]) -> tuple[str, ...]:
        """Return the best nodes, taken from each zone in turn. If the policy has no shortlist, return `or_else`."""
        size = self._view.policy.scoring.shortlist
        if size is None or len(or_else) <= size:
            return tuple(or_else)
        if (raw := raw_scores(self._board, pod, names)) is None:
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
