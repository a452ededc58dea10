"""From raw scores to the whole numbers, 0 to 10, that kube-scheduler takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.sample import LEAST_SAMPLE, STOCK_PERCENT, sample_size
from loadgate_policies.placement.scores.raw import raw_scores
from loadgate_policies.placement.scores.scoreboard import Scoreboard
from loadgate_policies.placement.scores.siblings import Crowding, crowding_of
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.placement.strategies.protocol import Floats

MAX_SCORE = 10
# Candidates closer together than this many raw points are not stretched over the whole of 0-10.
MIN_SPAN = 12.0
# Of more candidates than this, only the best are stretched and the rest score 0. The ten steps then go where
# the winner is, and the reply is short.
CONTENDERS = 100
_FEWEST_CONTENDERS = 20
# The extender's weight in kube-scheduler, and what one step of our score is then worth there.
EXTENDER_WEIGHT = 4
STEP_POINTS = 10 * EXTENDER_WEIGHT


class Ranking(NamedTuple):
    scores: dict[str, int]  # of many candidates, those that score 0 are left out
    best: str | None


def rank(view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str]) -> Ranking:
    if not names:
        return Ranking({}, None)
    crowding = crowding_of(view, pod, names)
    raw = raw_scores(view, board, pod, names, crowding)
    if raw is None:
        raw, crowding = np.zeros(len(names)), None
    contenders = _contenders(len(names), len(view.loads))
    scores, winner = stretch(raw, contenders), int(raw.argmax())
    # The pod's provisional place is held on the best node, so the scheduler should choose that one. If it chose
    # others in a burst, they would fill unseen, and the best would seem to fill with pods that it never got.
    if not view.landing.isdisjoint(names):
        scores = np.minimum(scores, MAX_SCORE - 1)
    if crowding and strategy_of(view.policy).sibling_penalty:
        scores = np.minimum(scores, _despite_spreading(crowding, winner))
    scores[winner] = MAX_SCORE
    if len(names) <= contenders:
        return Ranking(dict(zip(names, scores.tolist(), strict=True)), names[winner])
    # Only differences matter to the scheduler.
    scores -= scores.min()
    (scored,) = scores.nonzero()
    by_name = zip(map(names.__getitem__, scored.tolist()), scores[scored].tolist(), strict=True)
    return Ranking(dict(by_name), names[winner])


def _contenders(candidates: int, nodes: int) -> int:
    """A sample smaller than the stock one has fewer, so that a step stands for as many points of load."""
    if candidates > LEAST_SAMPLE or nodes <= LEAST_SAMPLE:
        return CONTENDERS
    return max(_FEWEST_CONTENDERS, CONTENDERS * LEAST_SAMPLE // sample_size(nodes, STOCK_PERCENT))


def _despite_spreading(crowding: Crowding, winner: int) -> NDArray[np.int64]:
    """The most that each candidate may score and still trail the winner. Raw scores have counted siblings already."""
    points = crowding.stock_points()
    advantage = np.ceil((points - points[winner]) / STEP_POINTS).astype(np.int64)
    return np.where(advantage > 0, MAX_SCORE - 1 - advantage, MAX_SCORE)


def _bottom_of_span(raw: Floats, contenders: int) -> float:
    """The raw score that becomes 0."""
    last = np.partition(raw, -contenders)[-contenders] if len(raw) > contenders else raw.min()
    return float(min(last, raw.max() - MIN_SPAN))


def stretch(raw: Floats, contenders: int = CONTENDERS) -> NDArray[np.int64]:
    """Whole scores, with the best at 10. Halves round up."""
    best = float(raw.max())
    scale = MAX_SCORE / (best - _bottom_of_span(raw, contenders))
    offset = MAX_SCORE + 0.5 + 1e-9 - best * scale
    return np.maximum(raw * scale + offset, 0).astype(np.int64)
