"""From raw scores to the whole numbers, 0 to 10, that kube-scheduler takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.flight import expected_use
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.scoreboard import Scoreboard
from loadgate_policies.placement.scoring import raw_scores
from loadgate_policies.placement.strategies.protocol import Floats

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
    raw = raw_scores(view.policy, board.candidates(names), expected_use(pod))
    if raw is None:
        raw = np.zeros(len(names))
    scores, winner = stretch(raw), int(raw.argmax())
    if np.count_nonzero(scores == MAX_SCORE) > 1 and not view.landing.isdisjoint(names):
        # The pod's provisional place is held on the best node. Left to break a tie, the scheduler would choose
        # another, and in a burst the best would fill with pods that it never got.
        scores = np.minimum(scores, MAX_SCORE - 1)
        scores[winner] = MAX_SCORE
    if len(names) <= CONTENDERS:
        return Ranking(dict(zip(names, scores.tolist(), strict=True)), names[winner])
    # Only differences matter to the scheduler.
    scores -= scores.min()
    (scored,) = scores.nonzero()
    by_name = zip(map(names.__getitem__, scored.tolist()), scores[scored].tolist(), strict=True)
    return Ranking(dict(by_name), names[winner])


def _bottom_of_span(raw: Floats) -> float:
    """The raw score that becomes 0."""
    last = np.partition(raw, -CONTENDERS)[-CONTENDERS] if len(raw) > CONTENDERS else raw.min()
    return float(min(last, raw.max() - MIN_SPAN))


def stretch(raw: Floats) -> NDArray[np.int64]:
    """Whole scores, with the best at 10. Halves round up."""
    best = float(raw.max())
    scale = MAX_SCORE / (best - _bottom_of_span(raw))
    offset = MAX_SCORE + 0.5 + 1e-9 - best * scale
    return np.maximum(raw * scale + offset, 0).astype(np.int64)
