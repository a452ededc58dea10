"""The one entry to placement. The extender, the reports and the simulator all ask here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.outright import choose_outright
from loadgate_policies.placement.ranking import Ranking, rank
from loadgate_policies.placement.refusing.ceilings import Ceilings, Victims
from loadgate_policies.placement.refusing.filtering import Split, split
from loadgate_policies.placement.refusing.preemption import fits_but_for_us
from loadgate_policies.placement.scores.scoreboard import Scoreboard
from loadgate_policies.placement.shortlist import shortlist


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
