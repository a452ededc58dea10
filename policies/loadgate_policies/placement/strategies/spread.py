"""Prefer headroom, and balance between the metrics."""

from functools import reduce

import numpy as np

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.placement.strategies.protocol import Columns, Floats
from loadgate_policies.policy.schema import Policy

# Tuned on the simulator. What a pod uses is a guess, and overfilling a cool node costs more than leaving it a
# little cool, so pods in flight count for more than expected and pods that left for less.
IN_FLIGHT_FACTOR = 1.3
LINGERING_FACTOR = 0.7
# However light its weight, no load counts for less than its value minus this.
WORST_MARGIN = 0.3


class Spread:
    packs = False

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        if load.projected is None:
            return None
        remaining = load.projected - load.in_flight - LINGERING_FACTOR * use_ratio * load.lingering
        return max(0.0, remaining) + IN_FLIGHT_FACTOR * use_ratio * load.in_flight

    def scores(self, policy: Policy, columns: Columns) -> Floats | None:
        """100 less the weighted root mean square of the loads, so that one high load costs more than two middling."""
        weights = {name: policy.metrics[name].weight for name in columns if policy.metrics[name].weight}
        total = sum(weights.values())
        mean_square = sum(columns[name] ** 2 * (weight / total) for name, weight in weights.items())
        highest = reduce(np.maximum, (columns[name] for name in weights))
        scores: Floats = 100 - 100 * np.maximum(np.sqrt(mean_square), highest - WORST_MARGIN)
        return scores
