"""What a strategy is."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.policy.schema import Policy

Floats = NDArray[np.float64]
# By metric, a share of each candidate.
Columns = Mapping[str, Floats]


class Prospect(NamedTuple):
    """The candidates as they would be with the arriving pod on them."""

    loads: Columns
    demand: Columns  # the arriving pod's part of that, for metrics with a resource
    leaving: Columns  # the part of the replicas that its rollout is about to remove, where that is known


class Strategy(Protocol):
    # It prefers fuller nodes, which kube-scheduler's own scores and default spreading would undo.
    packs: bool
    # Raw points off a node that already runs a replica of the arriving pod.
    sibling_penalty: float

    def scores(self, policy: Policy, prospect: Prospect) -> Floats | None:
        """A raw score for each candidate, from 0 to 100. Higher is better. None if the loads cannot tell."""
