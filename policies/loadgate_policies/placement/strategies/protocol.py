"""What a strategy is."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.policy.schema import Policy

Floats = NDArray[np.float64]
# By metric, a share of each candidate.
Columns = Mapping[str, Floats]


class Strategy(Protocol):
    # It prefers fuller nodes, which kube-scheduler's own scores and default spreading would undo.
    packs: bool
    # Raw points off a node that already runs a replica of the arriving pod.
    sibling_penalty: float

    def scores(self, policy: Policy, columns: Columns, demand: Columns) -> Floats | None:
        """A raw score for each candidate, from 0 to 100. Higher is better. None if the columns cannot tell.

        `columns` is each candidate's load with the arriving pod on it, and `demand` is that pod's part of it.
        """
