"""The arithmetic of the three scoring strategies: spread, pack and risk."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import StrategyName

Floats = NDArray[np.float64]
# For each metric, an array with a share of each candidate.
Columns = Mapping[str, Floats]


class Forecast(NamedTuple):
    """The candidates as they would be with the arriving pod on them."""

    loads: Columns
    demand: Columns  # the arriving pod's part of that, for metrics with a resource
    leaving: Columns  # the part of the replicas that its rollout is about to remove, where that is known


class Strategy(Protocol):
    # True if the strategy prefers fuller nodes, which kube-scheduler's own scores and default spreading would undo.
    packs: bool

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        """Return a raw score from 0 to 100 for each candidate, or None if the loads do not tell. Higher is better."""


# However light its weight, no load counts for less than its value minus this.
WORST_MARGIN = 0.3
# A rolling update starts pods before it stops others, and would leave a hole where each of the last ones was. So
# replicas that are being replaced count for less, but not for nothing: they still run, and the rollout may stall.
REPLACED_DISCOUNT = 0.5
_TINY = 1e-12


class Spread:
    packs = False

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        """Return 100 less the weighted root mean square of the loads. One high load costs more than two medium."""
        loads = {name: load for name, load in forecast.loads.items() if policy.metrics[name].weight}
        weights = _weights_for_pod({name: policy.metrics[name].weight for name in loads}, forecast.demand)
        lasting = {name: load - REPLACED_DISCOUNT * forecast.leaving.get(name, 0.0) for name, load in loads.items()}
        mean_square = sum(lasting[name] ** 2 * weight for name, weight in weights.items())
        highest = reduce(np.maximum, loads.values())
        scores: Floats = 100 - 100 * np.maximum(np.sqrt(mean_square), highest - WORST_MARGIN)
        return scores


def _weights_for_pod(weights: Mapping[str, float], demand: Columns) -> dict[str, Floats | float]:
    """Return weights that add up to 1. CPU and memory divide their part by how much the pod needs of each."""
    total = sum(weights.values())
    shaped: dict[str, Floats | float] = {name: weight / total for name, weight in weights.items()}
    pulls = {name: (demand[name] + _TINY) * weight for name, weight in weights.items() if name in demand}
    if len(pulls) > 1:
        per_pull = sum(weights[name] for name in pulls) / total / sum(pulls.values())
        shaped |= {name: pull * per_pull for name, pull in pulls.items()}
    return shaped


class Pack:
    packs = True

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        cpu = next((column for name, column in forecast.loads.items() if policy.metrics[name].resource == "cpu"), None)
        return None if cpu is None else pack(cpu, policy.scoring.target)


def pack(cpu: Floats, target: float) -> Floats:
    used, wanted = cpu * 100, target * 100
    rising = wanted + (100 - wanted) * used / wanted
    falling = np.maximum(0.0, wanted * (100 - used) / (100 - wanted))
    return np.where(used <= wanted, rising, falling)


class Risk:
    packs = False

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        """Give each candidate the score of its worst resource."""
        margin, sensitivity = policy.scoring.margin, policy.scoring.sensitivity
        deviations = {policy.metrics[name].deviation_of: column for name, column in forecast.loads.items()}
        by_resource = [
            risk(means, deviations.get(name, 0.0), margin, sensitivity)
            for name, means in forecast.loads.items()
            if policy.metrics[name].resource
        ]
        return np.min(by_resource, axis=0) if by_resource else None


def risk(mean: Floats, deviation: Floats | float, margin: float, sensitivity: float) -> Floats:
    swing = np.minimum(1.0, margin * np.minimum(1.0, deviation) ** (1 / sensitivity))
    scores: Floats = 100 * (1 - (np.minimum(1.0, mean) + swing) / 2)
    return scores


_STRATEGIES: dict[StrategyName, Strategy] = {"spread": Spread(), "pack": Pack(), "risk": Risk()}


def strategy_of(policy: Policy) -> Strategy:
    return _STRATEGIES[policy.scoring.strategy]
