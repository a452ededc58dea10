"""Infers the sizes of workloads that have no learned size, from the readings of the nodes that their pods run on."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.ledger import overlap
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.view import Snapshot
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.workloads import Workload
from loadgate_policies.sizes.kinds import Sizing
from loadgate_policies.sizes.table import Learned, Table

# With a single node, a pod's load cannot be told apart from the node's own.
_LEAST_NODES = 2
# A size is kept for this long after the pods that it was inferred from have gone, as between a CronJob's runs.
_KEPT_FOR = 86400.0


class Inference:
    """Holds the inferred sizes from one update to the next."""

    def __init__(self) -> None:
        self._table: Table = {}

    def update(self, snapshot: Snapshot, learned: Table, now: float) -> Table:
        """Return the inferred sizes. A workload that cannot be sized just now, as in a rollout, keeps its last size."""
        sizing = Sizing(learned, largest=snapshot.largest)
        table = {role: entry for role, entry in self._table.items() if now - entry.seen <= _KEPT_FOR}
        for resource in RESOURCES:
            for pod, amount in _infer(snapshot, sizing, resource):
                earlier = table[pod.role].amounts if pod.role in table else {}
                table[pod.role] = Learned({**earlier, resource: amount}, now, pod.resources_digest)
        self._table = table
        return table


def _infer(snapshot: Snapshot, sizing: Sizing, resource: Resource) -> list[tuple[Pod, float]]:
    """Return one pod of each role that can be sized, with its size."""
    names = snapshot.policy.metrics_of(resource)
    if not names or not _has_unlearned_replicas(snapshot, sizing.learned, resource):
        return []
    evidence = _Evidence(snapshot.loads, names[0], resource, snapshot.policy.metrics[names[0]].window)
    for pod in snapshot.pods:
        if pod.started is not None and not pod.crashing:
            evidence.add(pod, pod.started, math.inf, sizing)
    for departure in snapshot.departures:
        evidence.add(departure.pod, departure.started, departure.ended, sizing)
    return evidence.sizes()


def _has_unlearned_replicas(snapshot: Snapshot, learned: Table, resource: Resource) -> bool:
    """Return whether any workload with several pods still lacks a learned size."""
    pods = (*snapshot.pods, *(departure.pod for departure in snapshot.departures))
    replicated = (role for role, count in Counter(pod.role for pod in pods).items() if count >= _LEAST_NODES)
    return any(role not in learned or resource not in learned[role].amounts for role in replicated)


class _MeasuredNode(NamedTuple):
    """A node with a fresh reading."""

    row: int
    capacity: float
    time: float


class _Evidence:
    """Collects, for each node, the load that pods of known size do not explain, and its pods of unknown size."""

    def __init__(self, loads: Iterable[NodeLoad], metric: str, resource: Resource, window: float) -> None:
        self._resource, self._window = resource, window
        self._nodes: dict[str, _MeasuredNode] = {}
        self._unexplained: list[float] = []
        for load in loads:
            found, capacity = load.metrics.get(metric), load.node.capacity.of(resource)
            if found and found.reading and found.state == "fresh" and capacity:
                self._nodes[load.node.name] = _MeasuredNode(len(self._unexplained), capacity, found.reading.time)
                self._unexplained.append(found.reading.value)
        self._columns: dict[Workload, int] = {}
        self._examples: list[Pod] = []  # a pod for each column
        self._guesses: list[float] = []
        # These arrays have an entry for each pod of unknown size. There may be 50,000 such pods.
        self._node, self._workload, self._share, self._whole = array("q"), array("q"), array("d"), array("b")

    def add(self, pod: Pod, started: float, ended: float, sizing: Sizing) -> None:
        node = self._nodes.get(pod.node)
        if node is None or not (shown := overlap(started, ended, node.time, self._window)):
            return
        size = sizing.measured(pod, self._resource, node.capacity)
        if size.kind != "guessed":
            self._unexplained[node.row] -= size.amount * shown / node.capacity
            return
        column = self._columns.setdefault(pod.role, len(self._columns))
        if column == len(self._guesses):
            self._examples.append(pod)
            self._guesses.append(size.amount)
        self._node.append(node.row)
        self._workload.append(column)
        self._share.append(self._guesses[column] * shown / node.capacity)
        # A young pod's use is mostly start-up. It takes its part of the reading, but is no evidence of a size.
        self._whole.append(pod.steady_since <= node.time - self._window or ended <= node.time)

    def sizes(self) -> list[tuple[Pod, float]]:
        node, workload, whole = np.array(self._node), np.array(self._workload), np.array(self._whole, bool)
        rows = len(self._unexplained)
        pairs = np.unique(workload[whole] * rows + node[whole])
        on_enough_nodes = np.bincount(pairs // max(1, rows), minlength=len(self._columns)) >= _LEAST_NODES
        if not on_enough_nodes.any():
            return []
        estimate = estimate_factors(np.array(self._unexplained), node, workload, np.array(self._share))
        return [
            (pod, float(f"{estimate.factors[column] * self._guesses[column]:.2g}"))
            for column, pod in enumerate(self._examples)
            if on_enough_nodes[column] and estimate.well_supported[column]
        ]


# This is how far a reading usually is from the sum of its pods, as a share of the node.
NOISE = 0.04
# This is how far a factor usually is from 1. A factor that is further away needs more evidence.
FACTOR_SPREAD = 2.0
# The base is the load that every node has apart from its pods. Where the base and the pods would explain the readings
# equally well, this cost decides: pods that request a tenth of every node are believed to cause its load.
BASE_COST = 5.0
# No factor shrinks by more than this in one step. That keeps it away from 0, where the pull towards 1 has no bound.
_SHRINK = 0.8
_STEPS = 120


class Estimate(NamedTuple):
    """The result of the regression. Each array has an entry for each workload."""

    factors: NDArray[np.float64]  # the workload's use divided by its guessed size
    well_supported: NDArray[np.bool_]  # True if the readings say more about the workload than its request does


def estimate_factors(
    loads: NDArray[np.float64], node: NDArray[np.int64], workload: NDArray[np.int64], share: NDArray[np.float64]
) -> Estimate:
    """Find the factor by which each workload's guessed size must be multiplied to explain the nodes' loads.

    `loads` has an entry for each node. The other arrays have one for each pod: its node, its workload, and its guessed
    size as a share of its node. The method is gradient descent with momentum, with steps that cannot overshoot.
    """

    def by_node(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(node, values, len(loads))

    def by_workload(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(workload, values)

    guessed = by_node(share)
    base = max(0.0, float(np.quantile(loads - guessed, 0.25)))
    factors = previous = np.ones(workload.max() + 1)
    for step in range(_STEPS):
        # Look ahead along the last step. Then fit the base again, and move each factor by the sum of the pulls on it.
        ahead = np.maximum(_SHRINK * factors, factors + step / (step + 3) * (factors - previous))
        left = loads - by_node(share * ahead[workload])
        trust = _trust(left - base)
        base = max(0.0, float((trust @ left - BASE_COST) / trust.sum()))
        anchor = _anchor(ahead)
        pull = by_workload(share * (trust * (left - base))[node]) - anchor * (ahead - 1)
        stiffness = by_workload(share * (trust * guessed)[node]) + anchor * np.maximum(1, 2 / ahead - 1)
        factors, previous = np.maximum(_SHRINK * ahead, ahead + pull / stiffness), factors
    # A workload's pods on one node rise and fall together.
    pairs, pair = np.unique(workload * len(loads) + node, return_inverse=True)
    evidence = np.bincount(pairs // len(loads), np.bincount(pair, share) ** 2 * trust[pairs % len(loads)])
    return Estimate(factors, evidence > _anchor(np.ones(1)))


def _trust(excess: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each node's weight. A node may well have more load than its pods explain, but not less."""
    trust: NDArray[np.float64] = 1 / (NOISE**2 + np.maximum(excess, 0) ** 2)
    return trust


def _anchor(factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how strongly each factor is pulled to 1. Pods sized near 0 would pile up, so that needs most evidence."""
    below, above = np.minimum(factors, 1), np.maximum(factors - 1, 0)
    anchor: NDArray[np.float64] = 2 / ((FACTOR_SPREAD * below) ** 2 + above**2)
    return anchor
