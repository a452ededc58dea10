"""How much the cluster's pods really use of what they request. `spread` scales pods in flight by it."""

from collections.abc import Collection

from loadgate_policies.load.flight import Arrival, Movement
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.quantities import Resources
from loadgate_policies.policy.schema import Policy

# Load that no pod accounts for skews the ratio, so it is trusted only within these bounds, and only once
# requests cover this share of the cluster.
LEAST, MOST = 0.5, 2.0
ENOUGH_REQUESTS = 0.1


class Settled:
    """The requests of running pods that are no longer in flight."""

    def __init__(self) -> None:
        self._by_node: dict[str, dict[str, Resources]] = {}
        self._node_of: dict[str, str] = {}

    def add(self, uid: str, node: str, expired: Movement) -> None:
        if isinstance(expired, Arrival) and expired.started is not None:
            self._by_node.setdefault(node, {})[uid] = expired.use
            self._node_of[uid] = node

    def discard(self, uid: str) -> None:
        if (node := self._node_of.pop(uid, None)) is not None:
            del self._by_node[node][uid]
            if not self._by_node[node]:
                del self._by_node[node]

    def use_ratios(self, policy: Policy, loads: Collection[NodeLoad]) -> dict[str, float]:
        """Readings over the requests of the pods that they show, by metric, in steps of 0.1. Absent means 1."""
        ratios = {}
        for name, metric in policy.metrics.items():
            if not (resource := metric.resource):
                continue
            used = requested = size = 0.0
            for load in loads:
                found, capacity = load.metrics[name], load.node.capacity.of(resource)
                if found.reading and found.state == "fresh":
                    settled = self._by_node.get(load.node.name, {}).values()
                    size += capacity
                    used += found.reading.value * capacity
                    requested += found.shown * capacity + sum(use.of(resource) for use in settled)
            if requested > ENOUGH_REQUESTS * size:
                ratios[name] = round(min(MOST, max(LEAST, used / requested)), 1)
        return ratios
