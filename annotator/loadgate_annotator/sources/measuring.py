"""From a query's series to one reading per node. An error is never turned into a value."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from loadgate_annotator.sources.matching import NodeIndex, match
from loadgate_annotator.sources.protocol import Result
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import MAX_SHARE, Reading
from loadgate_policies.policy.schema import Metric

# `1 - x` dips this far below zero on an idle node.
_ROUNDING = 0.05


@dataclass
class Measurement:
    label: str | None
    readings: dict[str, Reading] = field(default_factory=dict)
    unmatched: list[dict[str, str]] = field(default_factory=list)  # series that name no node
    several: set[str] = field(default_factory=set)  # nodes with more than one series
    invalid: set[str] = field(default_factory=set)  # nodes with NaN, infinity or an impossible share


def measure(metric: Metric, result: Result, nodes: Collection[Node]) -> Measurement:
    names, label = match(NodeIndex(nodes), [series.labels for series in result.series], metric.node_label)
    found, highest = Measurement(label), dict[str, float]()
    for name, (labels, value) in zip(names, result.series, strict=True):
        if name is None:
            found.unmatched.append(labels)
        elif not math.isfinite(value):
            found.invalid.add(name)
        else:
            if name in highest:
                found.several.add(name)
            highest[name] = max(value, highest.get(name, value))
    if metric.is_share:
        _refuse_percent(highest.values())
    # Stamped with our clock as the query left: the time is then right even if Prometheus's clock is not,
    # and a result that was held up looks as old as it is.
    taken = float(math.floor(result.asked_at))
    for name, value in highest.items():
        if not metric.is_share:
            found.readings[name] = Reading(value, taken)
        elif -_ROUNDING <= value <= MAX_SHARE:
            found.readings[name] = Reading(round(max(value, 0.0), 4), taken)
        else:
            found.invalid.add(name)
    found.invalid -= found.readings.keys()
    return found


def _refuse_percent(values: Collection[float]) -> None:
    """One wild node is that node's problem. A quarter of them is the query's, and then 0.9 means 0.9% too."""
    over = sum(value > MAX_SHARE for value in values)
    if over and over >= len(values) / 4:
        highest = max(values)
        scale, mend = (
            ("a 0-100 scale", "divide the query by 100") if highest <= 200 else ("another unit", "divide by the total")
        )
        raise Failure(f"values reach {highest:.4g}, which looks like {scale}, but a share runs 0-1; {mend}")
