"""One node's projected load, and whether that makes it hot."""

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
    projected: float | None = None  # None is unknown

    @property
    def hot(self) -> bool:
        return self.projected is not None and self.threshold is not None and self.projected > self.threshold


@dataclass(slots=True)
class NodeLoad:
    node: Node
    pool: str | None
    metrics: dict[str, MetricLoad]  # those that the node is meant to have
    pods_in_flight: int
    hot_metric: str | None  # the first one over its threshold
    valid_until: float  # when time alone changes any of this

    def hot_metric_for(self, pod_class: PodClass) -> str | None:
        for name, load in self.metrics.items():
            threshold = pod_class.thresholds.get(name, load.threshold)
            if load.projected is not None and threshold is not None and load.projected > threshold:
                return name
        return None

    def seen_by(self, pod_class: PodClass | None) -> "NodeLoad":
        """With the class's thresholds in place of the metrics' and the pool's."""
        if pod_class is None or not pod_class.thresholds:
            return self
        metrics = {
            name: replace(load, threshold=pod_class.thresholds.get(name, load.threshold))
            for name, load in self.metrics.items()
        }
        return replace(self, metrics=metrics, hot_metric=self.hot_metric_for(pod_class))

    @property
    def pressure(self) -> float:
        """Load against the threshold, on the worst metric: above 1 is hot."""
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
    """Without movements, by the readings alone."""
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
            # Rounded, so that a sum which lands on the threshold is not pushed over it by float error.
            load.projected = round(reading.value + load.in_flight - load.credit, 9) + 0.0
        if hot_metric is None and load.hot:
            hot_metric = name
    return NodeLoad(node, pool.name if pool else None, metrics, pods_in_flight, hot_metric, valid_until)


def _correct(
    reading: Reading, window: float, resource: Resource, capacity: float, movements: Iterable[Movement], sizing: Sizing
) -> Correction:
    """Each pod corrects the reading by what it will use from now on, less what the reading shows of it."""
    in_flight = firm = doubtful = 0.0
    count = 0
    for movement in movements:
        shown = movement.shown(reading.time, window)
        if isinstance(movement, Departure):
            if shown:
                size = sizing.size(movement.pod, resource, capacity)
                if _is_firm(movement, size, resource, reading):
                    firm += size.amount * shown / capacity
                else:
                    doubtful += size.amount * shown / capacity
        elif shown < 1:
            in_flight += sizing.size(movement.pod, resource, capacity).amount * (1 - shown) / capacity
            count += 1
    # Doubtful credit only offsets pods in flight, and no credit takes a node below empty.
    credit = max(firm, min(firm + doubtful, in_flight))
    return Correction(in_flight, min(credit, reading.value + in_flight), count)


def _is_firm(departure: Departure, size: Size, resource: Resource, reading: Reading) -> bool:
    """Whether we are sure enough of a pod that left to take the node below its reading."""
    # Memory is seldom averaged, so a reading from after the pod's end may show it gone already.
    maybe_counted = resource == "memory" and reading.time > departure.ended
    return size.kind != "guessed" and departure.witnessed and not maybe_counted
