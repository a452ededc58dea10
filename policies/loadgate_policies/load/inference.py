"""Gathering what the readings say about each workload."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.indexes import Resident
from loadgate_policies.load.ledger import Departure, overlap
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.pods import Pod, Workload
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Amounts, Sizing

# One node cannot tell a pod's load from its own.
_LEAST_NODES = 2
# A size outlives the pods that it was inferred from by this long, as between a CronJob's runs.
_MEMORY = 86400.0


class Census(NamedTuple):
    policy: Policy
    loads: list[NodeLoad]
    residents: list[Resident]
    departures: list[Departure]
    largest: Resources


class Inference:
    def __init__(self) -> None:
        self._amounts: dict[Resource, dict[Workload, float]] = {resource: {} for resource in RESOURCES}
        self._last_seen: dict[Workload, float] = {}

    def update(self, census: Census, learned: Amounts, now: float) -> Amounts:
        """A workload that this census cannot size, as in the middle of a rollout, keeps the size that it had."""
        sizing = Sizing(learned, largest=census.largest)
        for resource in RESOURCES:
            found = _infer(census, sizing, resource)
            self._last_seen |= dict.fromkeys(found, now)
            self._amounts[resource] = self._amounts[resource] | found
        self._last_seen = {workload: seen for workload, seen in self._last_seen.items() if now - seen <= _MEMORY}
        self._amounts = {
            resource: {workload: amount for workload, amount in amounts.items() if workload in self._last_seen}
            for resource, amounts in self._amounts.items()
        }
        return dict(self._amounts)


def _infer(census: Census, sizing: Sizing, resource: Resource) -> dict[Workload, float]:
    names = census.policy.metrics_of(resource)
    if not names or not _has_unlearned_replicas(census, sizing.learned[resource]):
        return {}
    evidence = _Evidence(census.loads, names[0], resource, census.policy.metrics[names[0]].window)
    for pod, node in census.residents:
        if pod.started is not None:
            evidence.add(pod, node, pod.started, math.inf, sizing)
    for departure in census.departures:
        evidence.add(departure.pod, departure.pod.node, departure.started, departure.ended, sizing)
    return evidence.sizes()


def _has_unlearned_replicas(census: Census, learned: Mapping[Workload, float]) -> bool:
    """Usually not, and then there is nothing to work out."""
    pods = (each.pod for group in (census.residents, census.departures) for each in group)
    counts = Counter(pod.workload for pod in pods if pod.workload not in learned)
    return any(count >= _LEAST_NODES for count in counts.values())


class _Gauge(NamedTuple):
    """A node with a fresh reading."""

    row: int
    capacity: float
    time: float


class _Evidence:
    """Each node's reading, less the pods of known size, against the pods of unknown size that it shows."""

    def __init__(self, loads: Iterable[NodeLoad], metric: str, resource: Resource, window: float) -> None:
        self._resource, self._window = resource, window
        self._gauges: dict[str, _Gauge] = {}
        self._unexplained: list[float] = []
        for load in loads:
            found, capacity = load.metrics.get(metric), load.node.capacity.of(resource)
            if found and found.reading and found.state == "fresh" and capacity:
                self._gauges[load.node.name] = _Gauge(len(self._unexplained), capacity, found.reading.time)
                self._unexplained.append(found.reading.value)
        self._columns: dict[Workload, int] = {}
        self._guesses: list[float] = []
        # An entry for each pod of unknown size, in arrays, as there may be 50,000.
        self._node, self._workload, self._share, self._whole = array("q"), array("q"), array("d"), array("b")

    def add(self, pod: Pod, node: str, started: float, ended: float, sizing: Sizing) -> None:
        gauge = self._gauges.get(node)
        if gauge is None or not (shown := overlap(started, ended, gauge.time, self._window)):
            return
        size = sizing.size(pod, self._resource, gauge.capacity)
        if size.kind != "guessed":
            self._unexplained[gauge.row] -= size.amount * shown / gauge.capacity
            return
        column = self._columns.setdefault(pod.workload, len(self._columns))
        if column == len(self._guesses):
            self._guesses.append(size.amount)
        self._node.append(gauge.row)
        self._workload.append(column)
        self._share.append(self._guesses[column] * shown / gauge.capacity)
        # A young pod is mostly start-up. It takes its part of the reading, but vouches for no size.
        self._whole.append(started <= gauge.time - self._window or ended <= gauge.time)

    def sizes(self) -> dict[Workload, float]:
        node, workload, whole = np.array(self._node), np.array(self._workload), np.array(self._whole, bool)
        rows = len(self._unexplained)
        pairs = np.unique(workload[whole] * rows + node[whole])
        vouched = np.bincount(pairs // max(1, rows), minlength=len(self._columns)) >= _LEAST_NODES
        if not vouched.any():
            return {}
        fit = share_out(np.array(self._unexplained), node, workload, np.array(self._share))
        return {
            workload: float(f"{fit.factors[column] * self._guesses[column]:.2g}")
            for workload, column in self._columns.items()
            if vouched[column] and fit.telling[column]
        }


# How far a reading usually is from the sum of its pods, as a share of the node.
NOISE = 0.04
# How far a factor usually is from 1. Further needs evidence, but is not ruled out.
FACTOR_SPREAD = 2.0
# Where the base and the pods would explain readings equally well, this decides: pods that request a tenth of every
# node are believed to cause its load, and smaller ones are not.
BASE_COST = 5.0
# No factor falls faster than this in a step, which keeps it away from 0, where the anchor has no bound.
_SHRINK = 0.8
_STEPS = 120


class Fit(NamedTuple):
    factors: NDArray[np.float64]  # by workload: its use over its guess
    telling: NDArray[np.bool_]  # by workload: the readings say more about it than its request does


def share_out(
    loads: NDArray[np.float64], node: NDArray[np.int64], workload: NDArray[np.int64], share: NDArray[np.float64]
) -> Fit:
    """`loads` is by node. The rest are by pod: its node, its workload, and the share of the load that its guess is.

    This is gradient descent with momentum, from the guesses. Each step is scaled so that it cannot overshoot.
    """

    def by_node(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(node, values, len(loads))

    def by_workload(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(workload, values)

    guessed = by_node(share)
    base = max(0.0, float(np.quantile(loads - guessed, 0.25)))
    factors = previous = np.ones(workload.max() + 1)
    for step in range(_STEPS):
        # Look ahead along the last step. Then refit the base, and move each factor as its nodes and its anchor pull.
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
    return Fit(factors, evidence > _anchor(np.ones(1)))


def _trust(excess: NDArray[np.float64]) -> NDArray[np.float64]:
    """A node may well have more load than its pods explain, but not less."""
    trust: NDArray[np.float64] = 1 / (NOISE**2 + np.maximum(excess, 0) ** 2)
    return trust


def _anchor(factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """How firmly each factor is drawn to 1. A pod that is taken for nothing would pile up, so that needs most proof."""
    below, above = np.minimum(factors, 1), np.maximum(factors - 1, 0)
    anchor: NDArray[np.float64] = 2 / ((FACTOR_SPREAD * below) ** 2 + above**2)
    return anchor
