"""What a strategy is."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.policy.schema import Policy

# By metric, the load of each candidate with the arriving pod on it, as a share. Candidates are scored a metric
# at a time, over columns, because this runs for every pod on hundreds of nodes.
Columns = Mapping[str, Sequence[float]]


class Strategy(Protocol):
    # It prefers fuller nodes. kube-scheduler's own scores would undo that, and the arriving pod can turn the
    # best node into the worst.
    packs: bool

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        """The load to score a node by, before the arriving pod. None is unknown."""

    def scores(self, policy: Policy, columns: Columns) -> list[float]:
        """A raw score for each candidate, from 0 to 100. Higher is better. Empty if the columns cannot tell."""
