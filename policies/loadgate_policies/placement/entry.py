"""The one entry to placement. The extender, the reports and the simulator all ask here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.filtering import Split, split
from loadgate_policies.placement.ranking import Ranking, rank
from loadgate_policies.placement.scores.scoreboard import Scoreboard
from loadgate_policies.placement.shortlist import shortlist


class Question(Enum):
    """kube-scheduler asks in parts, and each part pays only for what it needs."""

    PLACE = auto()  # everything: refuse, shortlist, then rank
    FILTER = auto()  # refuse and shortlist
    PRIORITIZE = auto()  # rank candidates that have been through FILTER
    ADMIT = auto()  # only refuse, as for preemption


@dataclass(frozen=True, slots=True)
class Decision:
    passed: tuple[str, ...]
    refused: Mapping[str, str]  # node → the metric that is over its threshold
    overdue: bool  # the one node that passed is hot, and maxWait let the pod have it
    offered: tuple[str, ...]  # what the scheduler gets to choose from: those that passed, or their shortlist
    scores: Mapping[str, int]  # from 0 to 10; an offered node that is absent scores 0
    best: str | None  # where the pod will probably go, as far as the question tells


class Placement:
    """Asking changes nothing. Advancing time, and holding or releasing a place, are commands of the view."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._board = Scoreboard(view)

    def decide(self, pod: Pod, names: Sequence[str], now: float, question: Question = Question.PLACE) -> Decision:
        view, candidates = self._view, tuple(names)
        verdict = Split(candidates, {}) if question is Question.PRIORITIZE else split(view, pod, candidates, now)
        offered = passed = tuple(verdict.passed)
        if question in (Question.PLACE, Question.FILTER):
            offered = tuple(shortlist(view, self._board, pod, passed))
        if question in (Question.PLACE, Question.PRIORITIZE):
            ranking = rank(view, self._board, pod, offered)
        else:
            ranking = Ranking({}, offered[0] if len(offered) == 1 else None)
        return Decision(
            passed=passed,
            refused=MappingProxyType(verdict.refused),
            overdue=verdict.overdue,
            offered=offered,
            scores=MappingProxyType(ranking.scores),
            best=ranking.best,
        )
