"""Fill nodes up to a target share of CPU before using others: Trimaran's TargetLoadPacking."""

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.placement.strategies.protocol import Columns
from loadgate_policies.policy.schema import Policy


class Pack:
    packs = True

    def load_of(self, load: MetricLoad, use_ratio: float) -> float | None:
        return load.projected

    def scores(self, policy: Policy, columns: Columns) -> list[float]:
        cpu = next((column for name, column in columns.items() if policy.metrics[name].resource == "cpu"), ())
        return [pack(load, policy.scoring.target) for load in cpu]


def pack(cpu: float, target: float) -> float:
    used, wanted = cpu * 100, target * 100
    if used <= wanted:
        return wanted + (100 - wanted) * used / wanted
    return max(0.0, wanted * (100 - used) / (100 - wanted))
