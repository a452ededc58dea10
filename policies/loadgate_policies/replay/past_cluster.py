"""A real cluster's history, in the form that the loop replays.

A pod uses what it really used, on whichever node it gets. Load that no pod accounts for stays on its node.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from loadgate_policies.load.columns import Floats, Mask
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.schema import Policy
from loadgate_policies.replay.cluster import NOWHERE, Cluster, Measurements
from loadgate_policies.replay.history import History, median_of_known

# Inferring sizes is slow, so it is done only for a policy that learns none, and not at every step.
_STEPS_BETWEEN_INFERENCES = 6


class PastCluster(Cluster):
    """The cluster of a `History`. Its nodes come and go as they really did."""

    def __init__(self, history: History) -> None:
        super().__init__(history.nodes, history.times, history.starts, history.ends, history.topology)
        self._history, self._own_load = history, history.own_load
        # The load of a node that never has a reading cannot be followed, so no pod comes to it or leaves it.
        is_read = np.asarray(history.has_reading.any(axis=0))
        self._takes_pods = history.exists & is_read & ~history.cordoned
        self._stays = history.belongs_to_node | ~is_read[history.ran_on]
        self._pods_by_role: dict[Workload, list[int]] = {}
        for index, pod in enumerate(history.pods):
            self._pods_by_role.setdefault(pod.role, []).append(index)

    def new_pod(self, pod: int) -> Pod:
        return self._history.pods[pod]

    def original_node(self, pod: int) -> int:
        return int(self._history.ran_on[pod])

    def nodes_until_next_step(self) -> Mask:
        exists: Mask = self._history.exists[self._next_step]
        return exists

    def allowed_nodes(self, pod: int) -> Mask | bool:
        """A pod that has to stay is allowed no node, so that it gets its original one."""
        allowed: Mask = self._history.open_nodes[pod] & self._takes_pods[self._next_step]
        return False if self._stays[pod] else allowed

    @property
    def _next_step(self) -> int:
        return min(self.step + 1, len(self.times) - 1)

    def measure(self) -> Floats:
        history, step = self._history, self.step
        use, (pods, cores) = history.by_node(step, self.node_of), history.use[step][0]
        # CPU is an average over a window, so a part of an evicted pod's use still shows on the node that it has left.
        for pod, source, time in reversed(self.evictions):
            if self.now - time >= history.cpu_window:
                break
            trailing = cores[pods == pod].sum() * (1 - (self.now - time) / history.cpu_window)
            use[source, 0] += trailing
            use[self.node_of[pod], 0] -= trailing
        most = np.fmax(1, history.readings[step])
        loads: Floats = np.clip(self._own_load[step] + use / history.capacity, 0, most)
        return loads

    def query(self, policy: Policy, *, has_open_moves: bool) -> Measurements | None:
        """To save time, answer only what can affect a decision before the next step."""
        history, step, until = self._history, self.step, self.times[self._next_step]
        starts = (self.now <= self.starts) & (self.starts <= until)
        ends = (self.now < self.ends) & (self.ends <= until)
        roles = {history.pods[pod].role for pod in np.flatnonzero(starts | ends)}
        # The mover also has to see the reading that shows that a node has cooled.
        is_hot = (self.loads[max(0, step - 1) : step + 1] > history.thresholds) & bool(policy.relief)
        if not (roles or self.pending or is_hot.any() or has_open_moves):
            return None
        hot_nodes = np.flatnonzero(is_hot[-1].any(axis=1))
        roles |= {pod.role for node in hot_nodes for pod in self.pod_index.on(self.names[node])}
        readings = {name: self.loads[step, :, RESOURCES.index(resource)] for resource, name in history.metrics.items()}
        if policy.sizes:
            return self._with_pod_use(readings, roles)
        return Measurements(readings, infers_sizes=step % _STEPS_BETWEEN_INFERENCES == 0)

    def _with_pod_use(self, readings: dict[str, Floats], roles: Iterable[Workload]) -> Measurements:
        pods = {pod: self.bound[pod] for role in roles for pod in self._pods_by_role[role] if pod in self.bound}
        use = {}
        for resource, (measured, amounts) in zip(RESOURCES, self._history.use[self.step], strict=True):
            wanted = np.isin(measured, list(pods))
            pairs = zip(measured[wanted].tolist(), amounts[wanted].tolist(), strict=True)
            use[resource] = {(pods[pod].namespace, pods[pod].name): amount for pod, amount in pairs}
        return Measurements(readings, list(pods.values()), use)


class SmallerCluster(PastCluster):
    """The pods of a `History` with other requests, on some of its nodes. Those start empty, and never leave."""

    def __init__(self, history: History, requests: Floats, kept: Mask) -> None:
        super().__init__(history)
        self._requests, self._kept = requests, kept
        self._takes_pods, self._stays = np.broadcast_to(kept, history.exists.shape), np.zeros_like(self._stays)
        # The pods that belong to a node count as a part of it. At steps when it was not there, it is like its pool.
        self.starts = np.where(history.belongs_to_node, np.inf, history.starts)
        self._own_load = history.unexplained_load(np.where(history.belongs_to_node, NOWHERE, history.ran_on))
        of_nodes, latest = np.zeros_like(self.allocatable), history.belongs_to_node & (history.ends == np.inf)
        np.add.at(of_nodes, history.ran_on[latest], requests[latest])
        for in_pool in (history.pools == name for name in np.unique(history.pools)):
            own = self._own_load[:, in_pool]
            self._own_load[:, in_pool] = np.where(
                np.isnan(own), np.nan_to_num(median_of_known(own.reshape(-1, 2))), own
            )
            of_nodes[in_pool & ~history.exists[-1]] = of_nodes[in_pool].max(axis=0)
        self._own_load[:, ~kept] = np.nan
        self.allocatable -= of_nodes

    def new_pod(self, pod: int) -> Pod:
        return replace(super().new_pod(pod), requests=Resources(*self._requests[pod, :2].tolist()))

    def original_node(self, pod: int) -> int:
        return NOWHERE

    def nodes_until_next_step(self) -> Mask:
        return self._kept
