"""One node's projected load, and whether that makes it hot."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from loadgate_policies.load.flight import Departure, Movement
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import FUTURE_TOLERANCE, Reading, State, examine
from loadgate_policies.policy.schema import Policy


@dataclass(slots=True)
class MetricLoad:
    reading: Reading | None
    state: State
    threshold: float | None
    in_flight: float = 0.0
    lingering: float = 0.0  # of pods that have left; only scores take it off
    shown: float = 0.0  # the requests of recent pods, as far as the reading shows them
    projected: float | None = None  # None is unknown

    @property
    def hot(self) -> bool:
        return self.projected is not None and self.threshold is not None and self.projected > self.threshold


@dataclass(slots=True)
class NodeLoad:
    node: Node
    pool: str | None
    metrics: dict[str, MetricLoad]
    pods_in_flight: int
    hot_metric: str | None  # the first one over its threshold
    valid_until: float  # when time alone changes any of this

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


def assess(policy: Policy, node: Node, movements: Collection[Movement], now: float) -> NodeLoad:
    pool = policy.pool_of(node.labels)
    metrics = {}
    pods_in_flight, hot_metric, valid_until = 0, None, math.inf
    for name, metric in policy.metrics.items():
        reading, state = examine(node.annotations.get(name), max_age=metric.max_age, is_share=metric.is_share, now=now)
        load = metrics[name] = MetricLoad(reading, state, policy.threshold(name, pool))
        if reading and state == "future":
            valid_until = min(valid_until, reading.time - FUTURE_TOLERANCE)
        if not reading or state != "fresh":
            continue
        valid_until = min(valid_until, reading.time + metric.max_age)
        load.projected = reading.value
        if movements and metric.resource and (capacity := node.capacity.of(metric.resource)):
            count = 0
            for movement in movements:
                whole = movement.use.of(metric.resource) / capacity
                part = whole * movement.unseen(reading.time, metric.window)
                if isinstance(movement, Departure):
                    load.shown += part
                    load.lingering += part
                else:
                    load.shown += whole - part
                    load.in_flight += part
                    count += part > 0
            pods_in_flight = max(pods_in_flight, count)
            # Rounded, so that a sum which lands on the threshold is not pushed over it by float error.
            load.projected = round(reading.value + load.in_flight, 9)
        if hot_metric is None and load.hot:
            hot_metric = name
    return NodeLoad(node, pool.name if pool else None, metrics, pods_in_flight, hot_metric, valid_until)
