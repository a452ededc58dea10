"""From the name in a policy to the strategy."""

from loadgate_policies.placement.strategies.pack import Pack
from loadgate_policies.placement.strategies.protocol import Strategy
from loadgate_policies.placement.strategies.risk import Risk
from loadgate_policies.placement.strategies.spread import Spread
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.rules import StrategyName

_STRATEGIES: dict[StrategyName, Strategy] = {"spread": Spread(), "pack": Pack(), "risk": Risk()}


def strategy_of(policy: Policy) -> Strategy:
    return _STRATEGIES[policy.scoring.strategy]
