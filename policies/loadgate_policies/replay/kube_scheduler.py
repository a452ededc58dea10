"""A model of kube-scheduler with its default configuration."""

import math

import numpy as np

from loadgate_policies.load.columns import Floats, Indices
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.sample import STOCK_PERCENT, sample_size
from loadgate_policies.replay.cluster import NOWHERE, Cluster

# These are the `maxSkew` of PodTopologySpread's two default constraints, and the weight of that plugin.
_HOST_SKEW, _ZONE_SKEW, _SPREAD_WEIGHT = 3, 5, 2


class KubeScheduler:
    """Chooses nodes as the stock scheduler does. loadgate and the models of its peers are subclasses."""

    def __init__(self, cluster: Cluster, seed: int = 0, sample_percent: int = STOCK_PERCENT) -> None:
        """`seed` decides how ties are broken, and `sample_percent` is `percentageOfNodesToScore`."""
        self.cluster = cluster
        self._random = np.random.default_rng(seed)
        self._sample_size = sample_size(len(cluster.nodes), sample_percent)
        self._next_node = 0

    def choose(self, pod: int, feasible: Indices) -> int:
        """Try a pending pod once. Return the best of the feasible nodes that the scheduler looks at, or NOWHERE."""
        nodes, nominated = feasible[:0], self.cluster.index_of.get(self.cluster.pending[pod].nominated)
        if nominated is not None and nominated in feasible:
            nodes, points = self.filter_and_score(pod, np.array([nominated]))
        if not len(nodes):
            nodes, points = self.filter_and_score(pod, self._sample(feasible))
        if not len(nodes):
            return NOWHERE
        # Points are whole numbers, so the random fraction only breaks ties.
        totals = points + self.stock_points(pod, nodes) + self._random.random(len(nodes)) / 2
        return int(nodes[totals.argmax()])

    def _sample(self, feasible: Indices) -> Indices:
        """Return the nodes that the scheduler finds before it stops looking. It starts where it stopped last time."""
        if len(feasible) <= self._sample_size:
            return feasible
        sample = np.roll(feasible, -int(np.searchsorted(feasible, self._next_node)))[: self._sample_size]
        self._next_node = sample[-1] + 1
        return sample

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        """Return the sum of the weighted scores of the scheduler's own plugins."""
        return self.request_points(pod, nodes) + self.spread_points(pod, nodes)

    def request_points(self, pod: int, nodes: Indices) -> Floats:
        """Return the points of LeastAllocated and BalancedAllocation, which give up to 100 each."""
        cluster = self.cluster
        requested = cluster.requested[nodes] + cluster.requests_of(cluster.pending[pod])
        cpu, memory, _ = (requested / np.maximum(cluster.allocatable[nodes], 1e-9)).T
        least_allocated = (np.floor(100 * (1 - cpu)) + np.floor(100 * (1 - memory))) // 2
        points: Floats = least_allocated + np.floor(100 * (1 - abs(cpu - memory) / 2))
        return points

    def spread_points(self, pod: int, nodes: Indices) -> Floats | float:
        """Return the points of PodTopologySpread's default constraints, which do not apply to the pods of a Job."""
        cluster, pending = self.cluster, self.cluster.pending[pod]
        if pending.batch or not pending.siblings:
            return 0.0
        siblings, replicas = cluster.pod_index.siblings_by_node(pending), np.zeros(len(cluster.nodes))
        replicas[[cluster.index_of[name] for name in siblings]] = list(siblings.values())
        crowding = replicas[nodes] * math.log(len(nodes) + 2) + _HOST_SKEW - 1
        if (zones := cluster.zone_of[nodes]).any():
            weight = math.log(np.count_nonzero(np.bincount(zones)) + 2)
            crowding += (zones > 0) * (np.bincount(cluster.zone_of, replicas)[zones] * weight + _ZONE_SKEW - 1)
        crowding = crowding.round()
        most, least = crowding.max(), crowding.min()
        points: Floats = _SPREAD_WEIGHT * (100 * (most + least - crowding) // most)
        return points

    # A subclass adds to the stock scheduler through the methods below.

    def filter_and_score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats | float]:
        """Return the nodes that pass, and the points that they get on top of `stock_points`."""
        return nodes, 0.0

    def observe(self) -> None:
        """Look at the cluster's load. This is called once in each step, before any eviction or placement."""

    def pods_to_evict(self) -> list[int]:
        """Return the pods to evict in this step."""
        return []

    def on_node_change(self, node: int) -> None:
        """Note that a node has joined the cluster, or has left it."""

    def on_binding(self, pod: int, node: int) -> None:
        """Note that a pod has been bound."""

    def on_deletion(self, pod: int, deleted: Pod) -> None:
        """Note that a pod has been deleted. It may have been pending."""
