"""From a query's series to one reading per node. An error is never turned into a value."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from loadgate_annotator.sources.matching import NodeIndex, match, telling_labels
from loadgate_annotator.sources.protocol import Result
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import FULL_TWICE, MAX_SHARE, Reading
from loadgate_policies.policy.schema import Metric

# `1 - x` dips this far below zero on an idle node.
_ROUNDING = 0.05
_HIGHEST_PERCENT = 200
_LEAST_BYTES = 2**20


@dataclass
class Measurement:
    label: str | None = None
    readings: dict[str, Reading] = field(default_factory=dict)
    unmatched: list[int] = field(default_factory=list)  # the places of the series that name no node
    several: set[str] = field(default_factory=set)  # nodes with more than one series
    invalid: set[str] = field(default_factory=set)  # nodes with NaN, infinity or a negative share


def measure(metric: Metric, result: Result, nodes: Collection[Node]) -> Measurement:
    found, highest = Measurement(), dict[str, float]()
    index, used = NodeIndex(nodes), Counter[str | None]()
    order = [metric.node_label] if metric.node_label else telling_labels(index, (s.labels for s in result.series))
    for place, (labels, value) in enumerate(result.series):
        name, label = match(index, order, labels)
        if name is None:
            found.unmatched.append(place)
            continue
        used[label] += 1
        if not math.isfinite(value):
            found.invalid.add(name)
            continue
        if name in highest:
            found.several.add(name)
        highest[name] = max(value, highest.get(name, value))
    found.label = max(used, key=used.__getitem__, default=None)
    if metric.is_share:
        _refuse_another_scale(metric, highest, nodes)
    # Stamped with our clock as the query left: the time is then right even if Prometheus's clock is not,
    # and a result that was held up looks as old as it is.
    taken = float(math.floor(result.asked_at))
    for name, value in highest.items():
        if not metric.is_share:
            found.readings[name] = Reading(value, taken)
        elif value >= -_ROUNDING:
            found.readings[name] = Reading(min(max(value, 0.0), MAX_SHARE), taken)
        else:
            found.invalid.add(name)
    found.invalid -= found.readings.keys()
    return found


def _refuse_another_scale(metric: Metric, values: Mapping[str, float], nodes: Collection[Node]) -> None:
    """Some nodes far above full are overloaded. If most are, the query is at fault, and then 0.9 may mean 0.9%."""
    if 2 * sum(value > FULL_TWICE for value in values.values()) > len(values):
        scale, mend = guess_scale(metric, values, nodes)
        highest = max(values.values())
        raise Failure(f"values reach {highest:.4g}, which looks like {scale}, but a share runs 0-1; {mend}")


def guess_scale(metric: Metric, values: Mapping[str, float], nodes: Collection[Node]) -> tuple[str, str]:
    """What values that are too high for a share probably count, and how to mend the query."""
    highest = max(values.values())
    if metric.resource == "cpu" and all(values.get(node.name, 0) <= 1.05 * node.capacity.cpu for node in nodes):
        return "cores", "divide the query by each node's cores (or make it 0-1, if it is a percentage after all)"
    if metric.resource == "memory" and highest >= _LEAST_BYTES:
        return "bytes", "divide the query by each node's total memory"
    if highest <= _HIGHEST_PERCENT:
        return "a 0-100 scale", "divide the query by 100"
    return "another unit", "divide the query by the total"
