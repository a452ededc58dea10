"""Scores that are worked out while the scheduler runs its own plugins, between its two calls."""

from collections.abc import Sequence
from typing import NamedTuple

from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Decision
from loadgate_policies.placement.sample import LEAST_SAMPLE

# The pod watch may trail by as much.
_GOOD_FOR = 0.05


def worth_preparing(offered: Sequence[str]) -> bool:
    """The scheduler asks for no scores of one node. With a large sample, its own work hides the gain."""
    return 1 < len(offered) <= LEAST_SAMPLE


class Prepared(NamedTuple):
    pod: Pod
    decision: Decision
    at: float

    def answers(self, pod: Pod, names: Sequence[str], now: float) -> bool:
        return 0 <= now - self.at <= _GOOD_FOR and tuple(names) == self.decision.offered and pod == self.pod
