"""Fill nodes up to a target share of CPU before using others: Trimaran's TargetLoadPacking."""

import numpy as np

from loadgate_policies.placement.strategies.protocol import Floats, Prospect
from loadgate_policies.policy.schema import Policy


class Pack:
    packs = True
    sibling_penalty = 0.0

    def scores(self, policy: Policy, prospect: Prospect) -> Floats | None:
        cpu = next((column for name, column in prospect.loads.items() if policy.metrics[name].resource == "cpu"), None)
        return None if cpu is None else pack(cpu, policy.scoring.target)


def pack(cpu: Floats, target: float) -> Floats:
    used, wanted = cpu * 100, target * 100
    rising = wanted + (100 - wanted) * used / wanted
    falling = np.maximum(0.0, wanted * (100 - used) / (100 - wanted))
    return np.where(used <= wanted, rising, falling)
