"""Prefer headroom in what the arriving pod needs most."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from loadgate_policies.placement.strategies.protocol import Columns, Floats, Prospect
from loadgate_policies.policy.schema import Policy

# However light its weight, no load counts for less than its value minus this.
WORST_MARGIN = 0.3
# A rolling update starts pods before it stops others, and would leave a hole where each of the last ones was. So
# replicas that are being replaced count for less, but not for nothing: they still run, and the rollout may stall.
REPLACED_DISCOUNT = 0.5
_TINY = 1e-12


class Spread:
    packs = False
    sibling_penalty = 7.5  # tuned on the simulator

    def scores(self, policy: Policy, prospect: Prospect) -> Floats | None:
        """100 less the weighted root mean square of the loads, so that one high load costs more than two middling."""
        loads = {name: load for name, load in prospect.loads.items() if policy.metrics[name].weight}
        weights = _shaped({name: policy.metrics[name].weight for name in loads}, prospect.demand)
        lasting = {name: load - REPLACED_DISCOUNT * prospect.leaving.get(name, 0.0) for name, load in loads.items()}
        mean_square = sum(lasting[name] ** 2 * weight for name, weight in weights.items())
        highest = reduce(np.maximum, loads.values())
        scores: Floats = 100 - 100 * np.maximum(np.sqrt(mean_square), highest - WORST_MARGIN)
        return scores


def _shaped(weights: Mapping[str, float], demand: Columns) -> dict[str, Floats | float]:
    """Weights that add up to 1. The part that resources have is shared among them by the pod's demand for each."""
    total = sum(weights.values())
    shaped: dict[str, Floats | float] = {name: weight / total for name, weight in weights.items()}
    pulls = {name: (demand[name] + _TINY) * weight for name, weight in weights.items() if name in demand}
    if len(pulls) > 1:
        per_pull = sum(weights[name] for name in pulls) / total / sum(pulls.values())
        shaped |= {name: pull * per_pull for name, pull in pulls.items()}
    return shaped
