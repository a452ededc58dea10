"""Works out one node's projected load, and whether that makes the node hot."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from loadgate_policies.load.ledger import Departure, Movement
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.quantities import Resource
from loadgate_policies.model.readings import FUTURE_TOLERANCE, Reading, State, examine
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import PodClass
from loadgate_policies.sizes.kinds import Size, Sizing

_REQUESTS_ALONE = Sizing()


@dataclass(slots=True)
class MetricLoad:
    reading: Reading | None
    state: State
    threshold: float | None
    in_flight: float = 0.0  # what pods add that the reading does not yet show
    credit: float = 0.0  # what is taken off for pods that have left
    projected: float | None = None  # None if the load is unknown

    @property
    def hot(self) -> bool:
        return self.projected is not None and self.threshold is not None and self.projected > self.threshold


@dataclass(slots=True)
class NodeLoad:
    node: Node
    pool: str | None
    metrics: dict[str, MetricLoad]  # only the metrics that apply to this node
    pods_in_flight: int
    hot_metric: str | None  # the first metric that is over its threshold
    valid_until: float  # when the passing of time next changes any of this

    def hot_metric_for(self, pod_class: PodClass) -> str | None:
        for name, load in self.metrics.items():
            threshold = pod_class.thresholds.get(name, load.threshold)
            if load.projected is not None and threshold is not None and load.projected > threshold:
                return name
        return None

    def seen_by(self, pod_class: PodClass | None) -> "NodeLoad":
        """Return this load with the class's thresholds in place of the metrics' and the pool's."""
        if pod_class is None or not pod_class.thresholds:
            return self
        metrics = {
            name: replace(load, threshold=pod_class.thresholds.get(name, load.threshold))
            for name, load in self.metrics.items()
        }
        return replace(self, metrics=metrics, hot_metric=self.hot_metric_for(pod_class))

    @property
    def pressure(self) -> float:
        """The load of the worst metric relative to its threshold. Above 1, the node is hot."""
        return max(
            (
                1 + (load.projected - load.threshold) / (abs(load.threshold) or 1)
                for load in self.metrics.values()
                if load.projected is not None and load.threshold is not None
            ),
            default=0.0,
        )


class Correction(NamedTuple):
    in_flight: float
    credit: float
    pods_in_flight: int


def assess(
    policy: Policy, node: Node, now: float, movements: Collection[Movement] = (), sizing: Sizing = _REQUESTS_ALONE
) -> NodeLoad:
    """Return the node's load. With no movements, it is that of the readings alone."""
    pool = policy.pool_of(node.labels)
    metrics = {}
    pods_in_flight, hot_metric, valid_until = 0, None, math.inf
    for name, metric in policy.metrics.items():
        if metric.node_selector and not metric.applies_to(node.labels):
            continue
        text = node.annotations.get(policy.key(name))
        reading, state = examine(text, max_age=metric.max_age, is_share=metric.is_share, now=now)
        load = metrics[name] = MetricLoad(reading, state, policy.threshold(name, pool))
        if reading and state == "future":
            valid_until = min(valid_until, reading.time - FUTURE_TOLERANCE)
        if not reading or state != "fresh":
            continue
        valid_until = min(valid_until, reading.time + metric.max_age)
        load.projected = reading.value
        if movements and metric.resource and (capacity := node.capacity.of(metric.resource)):
            correction = _correct(reading, metric.window, metric.resource, capacity, movements, sizing)
            load.in_flight, load.credit = correction.in_flight, correction.credit
            pods_in_flight = max(pods_in_flight, correction.pods_in_flight)
            # Rounding keeps the error of floats from pushing a sum that equals the threshold over it.
            load.projected = round(reading.value + load.in_flight - load.credit, 9) + 0.0
        if hot_metric is None and load.hot:
            hot_metric = name
    return NodeLoad(node, pool.name if pool else None, metrics, pods_in_flight, hot_metric, valid_until)


def _correct(
    reading: Reading, window: float, resource: Resource, capacity: float, movements: Iterable[Movement], sizing: Sizing
) -> Correction:
    """Correct the reading by what each pod will use from now on, less what the reading already shows of it."""
    in_flight = certain = uncertain = 0.0
    count = 0
    for movement in movements:
        shown = movement.shown(reading.time, window)
        if isinstance(movement, Departure):
            if shown:
                size = sizing.size(movement.pod, resource, capacity)
                if _is_certain(movement, size, resource, reading):
                    certain += size.amount * shown / capacity
                else:
                    uncertain += size.amount * shown / capacity
        elif shown < 1:
            in_flight += sizing.size(movement.pod, resource, capacity).amount * (1 - shown) / capacity
            count += 1
    # Uncertain credit only offsets pods in flight, and no credit takes a node below empty.
    credit = max(certain, min(certain + uncertain, in_flight))
    return Correction(in_flight, min(credit, reading.value + in_flight), count)


def _is_certain(departure: Departure, size: Size, resource: Resource, reading: Reading) -> bool:
    """Return whether enough is known about a pod that left to count the node as below its reading."""
    # Memory is seldom averaged, so a reading from after the pod's end may show it gone already.
    maybe_counted = resource == "memory" and reading.time > departure.ended
    return size.kind != "guessed" and departure.witnessed and not maybe_counted
