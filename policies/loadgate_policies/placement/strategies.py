"""The arithmetic of the three scoring strategies: spread, pack and risk."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from loadgate_policies.load.columns import Floats
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import StrategyName

# For each metric, an array with a share of each candidate.
ByMetric = Mapping[str, Floats]


class Forecast(NamedTuple):
    """The candidates as they would be with the arriving pod on them."""

    loads: ByMetric
    demand: ByMetric  # the arriving pod's part of that, for metrics with a resource
    leaving: ByMetric  # the part of the replicas that its rollout is about to remove, where that is known
    requested: ByMetric  # the share of each metric's resource that is requested
    request: ByMetric  # the arriving pod's part of that


class Strategy(Protocol):
    # True if the strategy prefers fuller nodes, which kube-scheduler's own scores and default spreading would undo.
    packs: bool

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        """Return a raw score from 0 to 100 for each candidate, or None if the loads do not tell. Higher is better."""


# However light its weight, no load counts for less than its value minus this.
WORST_MARGIN = 0.3
# A rolling update starts pods before it stops others, and would leave a hole where each of the last ones was. So
# replicas that are being replaced count for less, but not for nothing: they still run, and the rollout may stall.
REPLACED_DISCOUNT = 0.9
# By load alone, idle pods would use up the requests of the coolest nodes, and the next busy pod would then fit only on
# a hot one. So a core that a pod requests counts for this much of a core that it uses.
REQUEST_WEIGHT = 0.2
_TINY = 1e-12


class Spread:
    packs = False

    def scores(self, policy: Policy, forecast: Forecast) -> Floats | None:
        """Return 100 less the weighted root mean square of the loads and of the shares that are requested.

        One high share costs more than two medium ones. The metrics with a resource divide their joint weight by what
        the pod needs: a node's load counts by what the pod uses, and the node's requests by what the pod requests.
        """
        loads = {name: load for name, load in forecast.loads.items() if policy.metrics[name].weight}
        total = sum(policy.metrics[name].weight for name in loads)
        weights = {name: policy.metrics[name].weight / total for name in loads}
        parts = []  # each share of a resource, with how much it matters to the pod
        for name in (name for name in loads if name in forecast.demand):
            lasting = loads[name] - REPLACED_DISCOUNT * forecast.leaving.get(name, 0.0)
            parts.append((lasting, weights[name] * (forecast.demand[name] + _TINY)))
            parts.append((forecast.requested[name], weights[name] * REQUEST_WEIGHT * forecast.request[name]))
        mean_square: Floats | float = sum(
            load**2 * weights[name] for name, load in loads.items() if name not in forecast.demand
        )
        if parts:
            joint = sum(weight for name, weight in weights.items() if name in forecast.demand)
            mean_square += joint * sum(share**2 * need for share, need in parts) / sum(need for _, need in parts)
        highest = reduce(np.maximum, loads.values())
        scores: Floats = 100 - 100 * np.maximum(np.sqrt(mean_square), highest - WORST_MARGIN)
        return scores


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
