"""Decides which nodes a pod may have and which is best. Asking changes nothing; `cycle.py` acts on the answers."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.refusals import Verdict, judge
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import Ranking, Scoreboard, rank, raw_scores, siblings_near

# From this many nodes, the filter may choose a pod's node by itself during a burst.
BIG_CLUSTER = 1000


class Decision(NamedTuple):
    """The filter's answer for one pod."""

    verdict: Verdict
    offered: tuple[str, ...]  # what the scheduler gets to choose from: the nodes that passed, or the best of them


class Placement:
    """Answers questions about one view, and follows that view as it changes."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._board = Scoreboard(view)

    def decide(self, pod: Pod, names: Sequence[str], *, overdue: bool = False, in_burst: bool = False) -> Decision:
        """Refuse the nodes that are too loaded, and choose which of the others to offer to the scheduler."""
        candidates = tuple(names)
        if self._view.policy.exemption_of(pod):
            return Decision(Verdict(candidates), candidates)
        verdict = judge(self._board, pod, candidates, overdue=overdue, trial=None)
        if in_burst and (chosen := self._choose_in_burst(pod, verdict.passed, len(candidates))):
            return Decision(verdict, (chosen,))
        return Decision(verdict, tuple(self._shortlist(pod, verdict.passed)))

    def judge(self, pod: Pod, names: Sequence[str], *, overdue: bool = False, trial: Trial | None = None) -> Verdict:
        """Only refuse the nodes that are too loaded. With a trial, ceilings are checked against that."""
        if self._view.policy.exemption_of(pod):
            return Verdict(tuple(names))
        return judge(self._board, pod, tuple(names), overdue=overdue, trial=trial)

    def rank(self, pod: Pod, names: Sequence[str]) -> Ranking:
        """Score the nodes from 0 to 10, whether they are refused or not."""
        return rank(self._board, pod, names)

    def _shortlist(self, pod: Pod, names: Sequence[str]) -> Sequence[str]:
        """Return the best nodes, taken from each zone in turn, if the policy asks for a shortlist."""
        size = self._view.policy.scoring.shortlist
        if size is None or len(names) <= size:
            return names
        raw = raw_scores(self._board, pod, names, siblings_near(self._view, pod, names))
        if raw is None:
            return names  # Nothing is known that would make some nodes better than others.
        best_first = (names[index] for index in np.argsort(-raw, kind="stable"))
        turns = zip_longest(*self._best_by_zone(best_first, size))
        return [name for turn in turns for name in turn if name is not None][:size]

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

    def _choose_in_burst(self, pod: Pod, passed: Sequence[str], sample: int) -> str | None:
        """Return the best node, to spare the scheduler its scoring, or None to leave the choice to the scheduler."""
        view = self._view
        # With a larger sample, or a shortlist that holds all of it, the user has asked the scheduler to choose.
        wants_whole_sample = (view.policy.scoring.shortlist or 0) >= LEAST_SAMPLE
        if len(passed) < 2 or len(view.loads) < BIG_CLUSTER or sample != LEAST_SAMPLE or wants_whole_sample:
            return None
        # A pod whose last try failed may have been turned down by a later extender.
        if pod.constraints.has_preferences or pod.pending_message:
            return None
        if (raw := raw_scores(self._board, pod, passed, siblings_near(view, pod, passed))) is None:
            return None
        best = view.loads.get(passed[int(raw.argmax())])
        return None if best is None or best.node.has_soft_taint else best.node.name
