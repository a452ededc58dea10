"""Prefer load that is low and steady: Trimaran's LoadVariationRiskBalancing."""

import numpy as np

from loadgate_policies.placement.strategies.protocol import Floats, Prospect
from loadgate_policies.policy.schema import Policy


class Risk:
    packs = False
    sibling_penalty = 3.75  # a point of load is half a raw point here

    def scores(self, policy: Policy, prospect: Prospect) -> Floats | None:
        """Each candidate gets the score of its worst resource."""
        margin, sensitivity = policy.scoring.margin, policy.scoring.sensitivity
        deviations = {policy.metrics[name].deviation_of: column for name, column in prospect.loads.items()}
        by_resource = [
            risk(means, deviations.get(name, 0.0), margin, sensitivity)
            for name, means in prospect.loads.items()
            if policy.metrics[name].resource
        ]
        return np.min(by_resource, axis=0) if by_resource else None


def risk(mean: Floats, deviation: Floats | float, margin: float, sensitivity: float) -> Floats:
    swing = np.minimum(1.0, margin * np.minimum(1.0, deviation) ** (1 / sensitivity))
    scores: Floats = 100 * (1 - (np.minimum(1.0, mean) + swing) / 2)
    return scores
