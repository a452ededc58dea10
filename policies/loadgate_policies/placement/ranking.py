"""From raw scores to the whole numbers, 0 to 10, that kube-scheduler takes."""

from collections.abc import Sequence
from typing import NamedTuple

from loadgate_policies.load.flight import expected_use
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.scoreboard import Scoreboard
from loadgate_policies.placement.scoring import Outlook, raw_scores
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.policy.schema import Policy

MAX_SCORE = 10
# Candidates closer together than this many raw points are not stretched over the whole of 0-10.
MIN_SPAN = 12.0
# Of more candidates than this, only the best are stretched and the rest score 0. The ten steps then go where
# the winner is, and the reply is short.
CONTENDERS = 100
# The extender's weight in kube-scheduler: one step of our score is worth 10 × this.
EXTENDER_WEIGHT = 4


class Ranking(NamedTuple):
    scores: dict[str, int]  # of many candidates, those that score 0 are left out
    best: str | None


def rank(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str]) -> Ranking:
    if not names:
        return Ranking({}, None)
    contenders, stand_in = _contenders(view.policy, board, names)
    outlooks = [board.outlooks.get(name, stand_in) for name in contenders]
    raw = raw_scores(view.policy, outlooks, expected_use(pod))
    scores, winner = stretch(raw), raw.index(max(raw))
    if scores.count(MAX_SCORE) > 1 and not view.landing.isdisjoint(names):
        # The pod's provisional place is held on the best node. Left to break a tie, the scheduler would choose
        # another, and in a burst the best would fill with pods that it never got.
        scores = [min(score, MAX_SCORE - 1) for score in scores]
        scores[winner] = MAX_SCORE
    by_name = dict(zip(contenders, scores, strict=True))
    if len(names) > CONTENDERS:
        # Only differences matter to the scheduler.
        floor = min(scores) if len(contenders) == len(names) else 0
        by_name = {name: score - floor for name, score in by_name.items() if score > floor}
    return Ranking(by_name, contenders[winner])


def _contenders(policy: Policy, board: Scoreboard, names: Sequence[str]) -> tuple[Sequence[str], Outlook | None]:
    """The arriving pod shifts all scores much alike, so nodes far behind without it need no exact score."""
    if len(names) <= CONTENDERS or strategy_of(policy).packs:
        return names, None
    standings, stand_in = board.standings(names)
    cut = _bottom_of_span(standings)
    return [name for name, standing in zip(names, standings, strict=True) if standing >= cut], stand_in


def _bottom_of_span(raw: Sequence[float]) -> float:
    """The raw score that becomes 0."""
    leaders = sorted(raw, reverse=True)[:CONTENDERS]
    return min(leaders[-1], leaders[0] - MIN_SPAN)


def stretch(raw: Sequence[float]) -> list[int]:
    """Whole scores, with the best at 10. Halves round up."""
    best = max(raw)
    scale = MAX_SCORE / (best - _bottom_of_span(raw))
    offset = MAX_SCORE + 0.5 + 1e-9 - best * scale
    # One dense pass, since it runs on every contender of every pod.
    return [int(points) if (points := score * scale + offset) > 0 else 0 for score in raw]
