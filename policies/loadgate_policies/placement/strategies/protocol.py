"""What a strategy is."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.policy.schema import Policy

Floats = NDArray[np.float64]
# By metric, the load of each candidate with the arriving pod on it, as a share.
Columns = Mapping[str, Floats]


class Strategy(Protocol):
    # It prefers fuller nodes. kube-scheduler's own scores would undo that, and the arriving pod can turn the
    # best node into the worst, so a shortlist has to count it.
    packs: bool

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        """The load to score a node by, before the arriving pod. None is unknown."""

    def scores(self, policy: Policy, columns: Columns) -> Floats | None:
        """A raw score for each candidate, from 0 to 100. Higher is better. None if the columns cannot tell."""
