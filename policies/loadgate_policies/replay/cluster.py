"""The true state of a replayed cluster: its nodes, and which pod is on which of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.columns import Floats, Indices, Mask
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import Fit, exceeds
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.learning import PodUse

NOWHERE = -1  # in the place of a node's index


class Measurements(NamedTuple):
    """What Prometheus answers to the annotator's queries at one step."""

    readings: Mapping[str, Floats]  # for each metric that is due, the value of every node; NaN if a node has none
    pods: Sequence[Pod] = ()  # the pods whose use was measured
    use: PodUse | None = None  # None if the queries for sizes are not due
    infers_sizes: bool = False  # whether the extender is due to infer the sizes that it has not learned


class Eviction(NamedTuple):
    pod: int
    node: int
    time: float


class Cluster(ABC):
    """Keeps track of where the pods are. A subclass says which pods there are, and what they use.

    Nodes and pods are identified by their indices. The replacement of an evicted pod has the same index, and takes over
    its work.
    """

    start_delay = 0.0  # the seconds from a pod's binding until it runs

    def __init__(
        self, nodes: Sequence[Node], times: Floats, starts: Floats, ends: Floats, topology: Topology | None = None
    ) -> None:
        """The load is measured at `times`, which are the steps. Each pod exists from its start until its end."""
        self.nodes, self.times, self.starts, self.ends = nodes, times, starts, ends
        self.topology = topology.without_nodes() if topology else Topology()
        for node in nodes:
            self.topology.set_node(node)
        self.has_node = np.ones(len(nodes), bool)
        self.step, self.now = 0, float(times[0])
        self.names = [node.name for node in nodes]
        self.index_of = {name: index for index, name in enumerate(self.names)}
        # The zones are numbered from 1. A node with no zone label has 0.
        self.zone_of: Indices = np.unique(["", *(node.zone or "" for node in nodes)], return_inverse=True)[1][1:]
        # These two have the cores, the bytes and the number of pods of each node.
        self.allocatable = np.array([(*node.allocatable, node.max_pods) for node in nodes], float)
        self.requested = np.zeros_like(self.allocatable)
        # The shares of CPU and memory that are in use, by step and node.
        self.loads = np.zeros((len(times), len(nodes), 2))

        self.pending: dict[int, Pod] = {}
        self.bound: dict[int, Pod] = {}
        self.pod_index = PodIndex()  # the same pods as in `bound`
        self.node_of = np.full(len(starts), NOWHERE)  # A pod that has ended keeps its last node.
        self.waited: set[int] = set()  # the pods for which a scheduler has found no node at least once
        self.without_room: set[int] = set()  # those of them that at some time fitted on no node
        self.evictions: list[Eviction] = []

    @abstractmethod
    def new_pod(self, pod: int) -> Pod:
        """Return the pod as it is created. Its uid is its index."""

    @abstractmethod
    def measure(self) -> Floats:
        """Return each node's shares of CPU and memory in use at this step."""

    @abstractmethod
    def query(self, policy: Policy, *, has_open_moves: bool) -> Measurements | None:
        """Return the answers to the policy's queries, or None if loadgate has nothing to decide until the next step."""

    def nodes_until_next_step(self) -> Mask:
        """Return which of the nodes the cluster has from this step on."""
        return self.has_node

    def allowed_nodes(self, pod: int) -> Mask | bool:
        """Return the nodes that the pod could use if they were empty."""
        return True

    def original_node(self, pod: int) -> int:
        """Return the node that the pod really ran on, if the cluster is a real one."""
        return NOWHERE

    def feasible_nodes(self, pod: int) -> Indices:
        """Return the nodes that pass kube-scheduler's filters for a pending pod. No other part of a replay checks fit.

        CPU, memory and the number of pods are compared for all nodes at once, which is much faster than `Fit`. That is
        asked about the remaining nodes if the pod has any other rule that depends on the pods that are there.
        """
        pending = self.pending[pod]
        is_full = exceeds(self.requests_of(pending), self.allocatable - self.requested).any(axis=1)
        nodes = np.flatnonzero(self.allowed_nodes(pod) & ~is_full)
        fit = Fit(self.topology, self.pod_index, pending)
        if fit.heeds_other_pods or pending.constraints.other_requests:
            names = map(self.names.__getitem__, nodes.tolist())
            return nodes[[not fit.rule_of_other_pods(name) and fit.room_by_requests(name) > 0 for name in names]]
        return nodes

    @staticmethod
    def requests_of(pod: Pod) -> Floats:
        """Return what the pod adds to a row of `requested`."""
        return np.array((*pod.requests, 1.0))

    def bind(self, pod: int, node: int, time: float) -> None:
        pending, started = self.pending.pop(pod), time + self.start_delay
        bound = replace(pending, node=self.names[node], bound=time, started=started, ready=True)
        self.bound[pod], self.node_of[pod] = bound, node
        self.pod_index.put(bound)
        self.requested[node] += self.requests_of(bound)

    def delete(self, pod: int) -> Pod:
        """Delete a pod, whether it is pending or bound, and return it as it last was."""
        if pod in self.pending:
            return self.pending.pop(pod)
        bound = self.bound.pop(pod)
        self.pod_index.remove(bound.uid)
        self.requested[self.node_of[pod]] -= self.requests_of(bound)
        return bound

    def create_again(self, pod: int) -> None:
        """Create the replacement of a pod that has just been deleted."""
        uid = f"{pod}@{self.step}"
        self.pending[pod] = replace(self.new_pod(pod), uid=uid, name=uid, created=self.now)


def index_of_pod(uid: str) -> int:
    """Return the index of the pod or the replacement that has this uid."""
    return int(uid.partition("@")[0])
