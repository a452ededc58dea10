"""What happened in a cluster over a span of time, and how well its pods explain its nodes' readings."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.columns import Floats, Indices, Mask
from loadgate_policies.load.pools import NO_POOL
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.nodes import PER_NODE_LABELS, Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.policy.schema import Policy

# A node's own load is the part that no pod accounts for. It is assumed to be steady for about this share of the span,
# and faster changes count as an error of the replay.
_OWN_LOAD_STEADY_FOR = 1 / 12


class Measured(NamedTuple):
    """What some pods used of one resource at one step, in cores or bytes."""

    pods: NDArray[np.int32]
    amounts: NDArray[np.float32]


@dataclass
class History:
    """A cluster's nodes, pods and load at evenly spaced times, which are called steps.

    Nodes and pods are identified by their indices in the two lists. The last axis of an array is (cpu, memory).
    """

    policy: Policy  # with only the metrics that are replayed
    metrics: dict[Resource, str]  # the name of the metric that is replayed for each resource
    times: Floats
    nodes: list[Node]  # with those that have gone since
    readings: Floats  # step, node, resource; NaN where there is none
    pods: list[Pod]  # as they were created, with no node
    ran_on: Indices  # each pod's node
    starts: Floats
    ends: Floats  # infinite for a pod that still runs
    open_nodes: list[Mask]  # for each pod, the nodes that its rules allow
    use: list[tuple[Measured, Measured]]  # by step
    topology: Topology  # for the namespaces and the volumes
    listed: Mask  # by step and node: whether the cluster is known to have had it
    cordoned: Mask  # by step and node
    gone: Mask  # by node

    @property
    def step(self) -> float:
        """The seconds between two steps."""
        return float(self.times[1] - self.times[0])

    @property
    def cpu_window(self) -> float:
        """The seconds over which a reading of CPU is an average."""
        return self.policy.metrics[self.metrics["cpu"]].window if "cpu" in self.metrics else 0.0

    @cached_property
    def capacity(self) -> Floats:
        return np.array([node.capacity for node in self.nodes], float).reshape(-1, 2).clip(1e-9)

    @cached_property
    def allocatable(self) -> Floats:
        """Each node's allocatable cores, bytes and number of pods."""
        return np.array([(*node.allocatable, node.max_pods) for node in self.nodes], float).reshape(-1, 3)

    @cached_property
    def requests(self) -> Floats:
        """Each pod's requested cores and bytes, and a 1 for the number of pods."""
        return np.array([(*pod.requests, 1) for pod in self.pods], float).reshape(-1, 3)

    @cached_property
    def thresholds(self) -> Floats:
        """Each node's thresholds for CPU and memory. One that it does not have is infinite."""

        def of(node: Node, resource: Resource) -> float:
            name = self.metrics.get(resource)
            applies = name is not None and self.policy.metrics[name].applies_to(node.labels)
            return (
                self.policy.threshold(name, self.policy.pool_of(node.labels)) if name and applies else None
            ) or np.inf

        return np.array([[of(node, resource) for resource in RESOURCES] for node in self.nodes]).reshape(-1, 2)

    def over_thresholds(self, loads: Floats) -> Mask:
        """Return which of these loads, by step, node and resource, are hot."""
        return np.nan_to_num(loads).round(4) > self.thresholds

    @cached_property
    def has_reading(self) -> Mask:
        """By step and node."""
        return ~np.asarray(np.isnan(self.readings).all(axis=2))

    @cached_property
    def exists(self) -> Mask:
        """Whether each node was listed, had a reading or ran a pod at a step. One with no series is like the last."""
        pods = np.zeros((len(self.times) + 1, len(self.nodes)), np.int32)
        for moments, change in ((self.starts, 1), (self.ends, -1)):
            np.add.at(pods, (np.searchsorted(self.times, moments), self.ran_on), change)
        exists: Mask = self.listed | self.has_reading | (pods.cumsum(axis=0)[:-1] > 0)
        for step in np.flatnonzero(~(self.listed | self.has_reading)[1:].any(axis=1)) + 1:
            exists[step] |= exists[step - 1]
        return exists

    @property
    def unread(self) -> float:
        """The share of the nodes' time that has no reading."""
        return float(1 - self.has_reading.sum() / max(1, self.exists.sum()))

    @cached_property
    def telling_labels(self) -> list[str]:
        """The labels that pods select, and in which the nodes differ."""
        rules = {id(pod.constraints): pod.constraints for pod in self.pods if not pod.of_daemon_set}.values()
        keys = {key for each in rules for key in (*each.node_selector, *(r.key for t in each.node_affinity for r in t))}
        return sorted(key for key in keys - PER_NODE_LABELS if len({node.labels.get(key) for node in self.nodes}) > 1)

    @cached_property
    def pools(self) -> NDArray[np.str_]:
        """Each node's pool. Nodes that have none are told apart by their taints and by the labels that pods select."""

        def described(node: Node) -> str:
            marks = [f"{key}={node.labels[key]}" for key in self.telling_labels if key in node.labels]
            marks += [f"taint {taint.get('key')}" for taint in node.taints if taint not in node.soft_taints]
            return "control plane" if node.is_control_plane else ",".join(marks) or NO_POOL

        return np.array([self.policy.pool_name(node) or described(node) for node in self.nodes])

    @cached_property
    def belongs_to_node(self) -> Mask:
        """True for the pods of DaemonSets and for static pods, which come and go with their node."""
        return np.array([pod.of_daemon_set for pod in self.pods], bool)

    @cached_property
    def typical_use(self) -> Floats:
        """Each pod's mean use, or NaN if it was never measured."""
        total, steps = np.zeros((len(self.pods), 2)), np.zeros((len(self.pods), 2))
        for use in self.use:
            for column, (pods, amounts) in enumerate(use):
                total[pods, column] += amounts
                steps[pods, column] += 1
        return np.where(steps > 0, total / np.maximum(1, steps), np.nan)

    def by_node(self, step: int, node_of: Indices, nodes: int | None = None) -> Floats:
        """Return the cores and bytes that pods would use on each node at a step, if `node_of` gave their nodes."""
        count = (len(self.nodes) if nodes is None else nodes) + 1
        sums = [np.bincount(node_of[pods] + 1, amounts, count)[1:] for pods, amounts in self.use[step]]
        return np.column_stack(sums)

    def unexplained_load(self, node_of: Indices) -> Floats:
        """Return the part of every reading that pods do not account for, if `node_of` gave their nodes."""
        return (
            self.readings - np.array([self.by_node(step, node_of) for step in range(len(self.times))]) / self.capacity
        )

    @cached_property
    def own_load(self) -> Floats:
        """The part of every reading that the node's pods do not account for."""
        return self.unexplained_load(self.ran_on)


def median_of_known(values: Floats) -> Floats:
    """Return the medians along the first axis, without NaN. numpy's own is slow, and warns if all are NaN."""
    ordered = np.sort(values, axis=0)  # NaN comes last.
    medians: Floats = np.take_along_axis(ordered, (~np.isnan(ordered)).sum(axis=0, keepdims=True) // 2, axis=0)[0]
    return medians


class Fidelity(NamedTuple):
    """How closely a replay of the real placements reproduces the real readings. All the fields are shares."""

    error: tuple[float, float]  # the mean difference from a reading, for CPU and for memory
    measured: float  # of the time that pods ran, the part for which their use is known
    unaccounted: float  # of all CPU in use, the part that no pod accounts for
    usual_own_cpu: float  # the median over the nodes and the steps of the load that no pod accounts for


def fidelity_of(history: History) -> Fidelity:
    """Compare each reading with its pods' use plus the node's own load, which may change only slowly."""
    own, reach = history.own_load, max(2, round(len(history.times) * _OWN_LOAD_STEADY_FOR / 2))
    errors = np.zeros_like(own)
    for step in range(len(own)):
        errors[step] = abs(own[step] - np.maximum(0, median_of_known(own[max(0, step - reach) : step + reach + 1])))
    cpu, memory = np.nansum(errors, axis=(0, 1)) / np.maximum(1, (~np.isnan(errors)).sum(axis=(0, 1)))
    running, measured = 0, np.zeros(2)
    for now, use in zip(history.times.tolist(), history.use, strict=True):
        runs = (history.starts + history.step <= now) & (now <= history.ends)
        running, measured = running + int(runs.sum()), measured + [runs[each.pods].sum() for each in use]
    own_cpu = own[..., 0][~np.isnan(own[..., 0])].clip(0)
    return Fidelity(
        error=(float(cpu), float(memory)),
        measured=float(measured.min() / running) if running else 1.0,
        unaccounted=float(own_cpu.sum() / max(1e-9, np.nansum(history.readings[..., 0]))),
        usual_own_cpu=float(np.median(own_cpu)) if len(own_cpu) else 0.0,
    )
