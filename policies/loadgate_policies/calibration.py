"""How much the cluster's pods really use of what they request. `spread` scales pods in flight by it."""

from collections.abc import Collection

from loadgate_policies.load import NodeLoad
from loadgate_policies.objects import Resources
from loadgate_policies.policy import Policy

# Load that no pod accounts for skews the ratio, so it is trusted only within these bounds, and only once
# requests cover this share of the cluster.
LEAST, MOST = 0.5, 2.0
ENOUGH_REQUESTS = 0.1


class Settled:
    """The requests of pods that are no longer in flight, summed by node."""

    def __init__(self) -> None:
        self.pods: dict[str, tuple[str, Resources]] = {}
        self._totals: dict[str, tuple[int, float, float]] = {}

    def add(self, uid: str, node: str, use: Resources) -> None:
        self.discard(uid)
        self.pods[uid] = node, use
        self._count(node, use, 1)

    def discard(self, uid: str) -> None:
        if entry := self.pods.pop(uid, None):
            self._count(*entry, -1)

    def _count(self, node: str, use: Resources, sign: int) -> None:
        count, cpu, memory = self._totals.pop(node, (0, 0.0, 0.0))
        if count + sign:
            self._totals[node] = count + sign, cpu + sign * use.cpu, memory + sign * use.memory

    def use_ratios(self, policy: Policy, loads: Collection[NodeLoad]) -> dict[str, float]:
        """Readings over the requests of the pods that they show, by metric, in steps of 0.1. Absent means 1."""
        ratios = {}
        for name, metric in policy.metrics.items():
            if not metric.resource:
                continue
            index, used, requested, size = Resources._fields.index(metric.resource), 0.0, 0.0, 0.0
            for load in loads:
                found, capacity = load.metrics[name], load.node.capacity[index]
                if found.reading and found.state == "fresh":
                    size += capacity
                    used += found.reading.value * capacity
                    requested += found.shown * capacity + self._totals.get(load.node.name, (0, 0.0, 0.0))[index + 1]
            if requested > ENOUGH_REQUESTS * size:
                ratios[name] = round(min(MOST, max(LEAST, used / requested)), 1)
        return ratios
