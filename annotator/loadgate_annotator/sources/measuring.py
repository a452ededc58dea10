"""From a query's series to one reading per node, or the use of each pod. An error is never turned into a value."""

import math
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from loadgate_annotator.sources.matching import NodeIndex, match, telling_labels
from loadgate_annotator.sources.protocol import Result, Series
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import FULL_TWICE, MAX_SHARE, Reading
from loadgate_policies.policy.sections.measurements import Metric
from loadgate_policies.upkeep.table import MAX_AMOUNT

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
    missing: set[str] = field(default_factory=set)  # nodes that should have a series, and have none

    @property
    def nodes(self) -> int:
        """Those that the metric is for."""
        return len(self.readings) + len(self.invalid) + len(self.missing)


def measure(metric: Metric, result: Result, nodes: Collection[Node]) -> Measurement:
    """Nodes that the metric is not for get nothing, and are not missed."""
    found, meant = Measurement(), {node.name: node for node in nodes if metric.applies_to(node.labels)}
    highest = _highest(found, metric, result, nodes, meant)
    if metric.is_share:
        _refuse_another_scale(metric, {name: reading.value for name, reading in highest.items()}, nodes)
    for name, reading in highest.items():
        if not metric.is_share:
            found.readings[name] = reading
        elif reading.value >= -_ROUNDING:
            found.readings[name] = Reading(min(max(reading.value, 0.0), MAX_SHARE), reading.time)
        else:
            found.invalid.add(name)
    found.invalid -= found.readings.keys()
    found.missing = meant.keys() - found.readings.keys() - found.invalid
    return found


def _highest(
    found: Measurement, metric: Metric, result: Result, nodes: Collection[Node], meant: Mapping[str, Node]
) -> dict[str, Reading]:
    """By node. What is amiss with the series goes into `found`."""
    index, used, highest = NodeIndex(nodes), Counter[str | None](), dict[str, Reading]()
    order = [metric.node_label] if metric.node_label else telling_labels(index, (s.labels for s in result.series))
    for place, series in enumerate(result.series):
        name, label = match(index, order, series.labels)
        if name is None:
            found.unmatched.append(place)
        elif name in meant:
            used[label] += 1
            reading = _reading(series, result, meant[name])
            if not math.isfinite(reading.value):
                found.invalid.add(name)
                continue
            if name in highest:
                found.several.add(name)
            highest[name] = max(reading, highest.get(name, reading))
    found.label = max(used, key=used.__getitem__, default=None)
    return highest


def _reading(series: Series, result: Result, node: Node) -> Reading:
    value = series.value
    if result.in_units_of:
        value /= node.capacity.of(result.in_units_of) or math.nan
    # Unless it has a time of its own, it gets our clock's as the query left. That is right even if Prometheus's clock
    # is not, and a result that was held up looks as old as it is.
    return Reading(value, float(math.floor(result.asked_at if series.time is None else series.time)))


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


def use_by_pod(result: Result) -> dict[tuple[str, str], float]:
    """By namespace and name. Of several series for one pod the highest counts, and an error is never a value."""
    use: dict[tuple[str, str], float] = {}
    for labels, value, _ in result.series:
        if "namespace" in labels and "pod" in labels and 0 <= value <= MAX_AMOUNT:
            key = sys.intern(labels["namespace"]), labels["pod"]
            use[key] = max(value, use.get(key, value))
    return use
