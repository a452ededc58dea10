"""Prefer load that is low and steady: Trimaran's LoadVariationRiskBalancing."""

import math

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.placement.strategies.protocol import Columns
from loadgate_policies.policy.schema import Policy


class Risk:
    packs = False

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        return load.projected

    def scores(self, policy: Policy, columns: Columns) -> list[float]:
        """Each candidate gets the score of its worst resource."""
        margin, sensitivity = policy.scoring.margin, policy.scoring.sensitivity
        deviations = {policy.metrics[name].deviation_of: column for name, column in columns.items()}
        by_resource = []
        for name, means in columns.items():
            if policy.metrics[name].resource:
                pairs = zip(means, deviations.get(name) or [0.0] * len(means), strict=True)
                by_resource.append([risk(mean, deviation, margin, sensitivity) for mean, deviation in pairs])
        return [min(scores) for scores in zip(*by_resource, strict=True)]


def risk(mean: float, deviation: float, margin: float, sensitivity: float) -> float:
    swing = min(1.0, margin * math.pow(min(1.0, deviation), 1 / sensitivity))
    return 100 * (1 - (min(1.0, mean) + swing) / 2)
