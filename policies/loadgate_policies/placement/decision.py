"""The one entry to placement. The extender, the reports and the simulator all ask here."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest
from types import MappingProxyType

import numpy as np

from loadgate_policies.load.indexes import Zones
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.exemptions import exemption
from loadgate_policies.placement.refusals import Ceilings, Split, Victims, fits_but_for_us, split
from loadgate_policies.placement.sample import LEAST_SAMPLE
from loadgate_policies.placement.scores import Ranking, Scoreboard, crowding_of, rank, raw_scores


class Question(Enum):
    """kube-scheduler asks in parts, and each part pays only for what it needs."""

    PLACE = auto()  # everything: refuse, shortlist, then rank
    FILTER = auto()  # refuse and shortlist
    PRIORITIZE = auto()  # rank candidates that have been through FILTER
    ADMIT = auto()  # only refuse


@dataclass(frozen=True, slots=True)
class Decision:
    passed: tuple[str, ...]
    refused: Mapping[str, str]  # node → the metric that is over its threshold, or would pass its ceiling
    ceilings: Ceilings
    overdue: bool  # the one node that passed is hot, and maxWait let the pod have it
    offered: tuple[str, ...]  # what the scheduler gets to choose from: those that passed, or the best of them
    scores: Mapping[str, int]  # from 0 to 10; an offered node that is absent scores 0
    best: str | None  # where the pod will probably go, as far as the question tells


class Placement:
    """Asking changes nothing. `remember` is a separate call, and advancing time is a command of the view."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._board = Scoreboard(view)

    def decide(
        self,
        pod: Pod,
        names: Sequence[str],
        now: float,
        question: Question = Question.PLACE,
        *,
        patient: bool = False,
        in_burst: bool = False,
    ) -> Decision:
        """A `patient` pod takes no hot node, even if it is overdue. One `in_burst` may be offered its best alone."""
        view, candidates = self._view, tuple(names)
        verdict = Split(candidates, {})
        if question is not Question.PRIORITIZE:
            verdict = split(view, self._board, pod, candidates, now, {}, patient=patient)
        offered = passed = tuple(verdict.passed)
        if question in (Question.PLACE, Question.FILTER):
            chosen = choose_outright(view, self._board, pod, passed, len(candidates)) if in_burst else None
            offered = (chosen,) if chosen else tuple(shortlist(view, self._board, pod, passed))
        if question in (Question.PLACE, Question.PRIORITIZE):
            ranking = rank(view, self._board, pod, offered)
        else:
            ranking = Ranking({}, offered[0] if len(offered) == 1 else None)
        return Decision(
            passed=passed,
            refused=MappingProxyType(verdict.refused),
            ceilings=verdict.ceilings,
            overdue=verdict.overdue,
            offered=offered,
            scores=MappingProxyType(ranking.scores),
            best=ranking.best,
        )

    def preemptable(
        self, pod: Pod, describe: Callable[[], ConstrainedPod], victims: Victims, now: float
    ) -> tuple[str, ...]:
        """Of the nodes where the scheduler could make room by evicting, those where it may."""
        if fits_but_for_us(self._view, pod.uid, describe, victims, now):
            return ()
        return tuple(split(self._view, self._board, pod, tuple(victims), now, victims).passed)

    def remember(self, pod: Pod, decision: Decision, now: float) -> None:
        """A decision of the filter was acted on: the pod waits, or an overdue one got a node."""
        waits = self._view.waits
        waits.asked_again(pod.uid)
        if decision.overdue:
            waits.send(pod.uid, decision.passed[0], now)
        elif decision.refused and not decision.passed:
            waits.refuse(pod.uid, now, fits_on=decision.refused)


def shortlist(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    size = view.policy.scoring.shortlist
    if size is None or len(names) <= size or exemption(view.policy, pod):
        return names
    raw = raw_scores(view, board, pod, names, crowding_of(view, pod, names))
    if raw is None:
        return names  # nothing is known that would make some the best
    best_first = (names[index] for index in np.argsort(-raw, kind="stable"))
    turns = zip_longest(*_best_by_zone(best_first, view.zones, size))
    return [name for turn in turns for name in turn if name is not None][:size]


def _best_by_zone(best_first: Iterable[str], zones: Zones, size: int) -> Iterable[list[str]]:
    """It stops as soon as every zone has its part of the list."""
    enough = math.ceil(size / len(zones.sizes))
    lacking = set(zones.sizes)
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


BIG_CLUSTER = 1000
# A pod that comes this soon after the last was placed has been queueing at the scheduler.
BURST_GAP = 0.02


def choose_outright(view: LoadView, board: Scoreboard, pod: Pod, passed: Sequence[str], sample: int) -> str | None:
    """For a pod in a burst. None leaves the choice to the scheduler."""
    if len(passed) < 2 or not (_is_set_for_speed(view, sample) and _takes_any_node(view, pod)):
        return None
    if (raw := raw_scores(view, board, pod, passed, crowding_of(view, pod, passed))) is None:
        return None
    best = view.loads.get(passed[int(raw.argmax())])
    return None if best is None or best.node.is_discouraged else best.node.name


def _is_set_for_speed(view: LoadView, sample: int) -> bool:
    """With a larger sample, or a shortlist that holds all of it, the user has asked for a choice."""
    wants_whole_sample = (view.policy.scoring.shortlist or 0) >= LEAST_SAMPLE
    return len(view.loads) >= BIG_CLUSTER and sample == LEAST_SAMPLE and not wants_whole_sample


def _takes_any_node(view: LoadView, pod: Pod) -> bool:
    """A pod whose last try failed may have been turned down by a later extender."""
    return pod.traits.indifferent and not pod.pending_message and not exemption(view.policy, pod)
