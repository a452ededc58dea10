"""Counts the nodes of each pool by their state. A pool can be closed while the cluster as a whole looks fine."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.policy.schema import Policy

NO_POOL = "(none)"  # No label's value has parentheses.

NodeState = Literal["ok", "hot", "unknown", "out_of_service"]
NODE_STATES: tuple[NodeState, ...] = get_args(NodeState)


def state_of(load: NodeLoad) -> NodeState:
    if load.node.out_of_service:
        return "out_of_service"
    if load.hot_metric:
        return "hot"
    return "unknown" if load.metrics and all(each.projected is None for each in load.metrics.values()) else "ok"


@dataclass
class PoolLoad:
    nodes: Counter[NodeState] = field(default_factory=Counter)
    loads: dict[str, list[float]] = field(default_factory=dict)  # by metric, of the nodes that are in service

    @property
    def in_service(self) -> int:
        return self.nodes.total() - self.nodes["out_of_service"]


def by_pool(policy: Policy, loads: Iterable[NodeLoad]) -> dict[str, PoolLoad]:
    """Return the pools in the order of their names. Nodes that have none are under `NO_POOL`."""
    pools: dict[str, PoolLoad] = {}
    for load in loads:
        pool = pools.setdefault(policy.pool_name(load.node) or NO_POOL, PoolLoad())
        pool.nodes[state_of(load)] += 1
        for name, metric in () if load.node.out_of_service else load.metrics.items():
            if metric.projected is not None:
                pool.loads.setdefault(name, []).append(metric.projected)
    return dict(sorted(pools.items()))
