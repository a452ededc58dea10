"""Prefer headroom, and balance between the metrics."""

import math
from collections.abc import Sequence

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.placement.strategies.protocol import Columns
from loadgate_policies.policy.schema import Policy

# Tuned on the simulator. What a pod uses is a guess, and overfilling a cool node costs more than leaving it a
# little cool, so pods in flight count for more than expected and pods that left for less.
IN_FLIGHT_FACTOR = 1.3
LINGERING_FACTOR = 0.7
# However light its weight, no load counts for less than its value minus this many points.
WORST_MARGIN = 30


class Spread:
    packs = False

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        if load.projected is None:
            return None
        remaining = load.projected - load.in_flight - LINGERING_FACTOR * use_ratio * load.lingering
        return max(0.0, remaining) + IN_FLIGHT_FACTOR * use_ratio * load.in_flight

    def scores(self, policy: Policy, columns: Columns) -> list[float]:
        """100 less the weighted root mean square of the loads, so that one high load costs more than two middling."""
        weights = {name: policy.metrics[name].weight for name in columns if policy.metrics[name].weight}
        total = sum(weights.values())
        factors = {name: math.sqrt(weight / total) for name, weight in weights.items()}
        scaled = [_in_points(columns[name], factor) for name, factor in factors.items()]
        scores = [100 - length for length in map(math.hypot, *scaled)]
        for name, factor in factors.items():
            # The margin binds only where a load is high and its weight low, so most columns need no second pass.
            most_discounted = max(columns[name]) * (1 - factor) * 100
            if most_discounted > WORST_MARGIN:
                caps = [100 + WORST_MARGIN - 100 * load for load in columns[name]]
                scores = list(map(min, scores, caps))
        return scores


def _in_points(loads: Sequence[float], factor: float) -> list[float]:
    points = 100 * factor
    return [load * points for load in loads]
