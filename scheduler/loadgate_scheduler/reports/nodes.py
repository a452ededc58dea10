"""How a node appears in a report. The field names are the JSON output."""

from typing import Any

import msgspec

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.readings import State
from loadgate_policies.placement.capacity import Requested
from loadgate_policies.policy.schema import Policy


class Report(msgspec.Struct, rename="camel", kw_only=True):
    pass


class MetricReport(Report, kw_only=True):
    state: State
    reading: float | None
    age_seconds: int | None
    in_flight: float
    credit: float  # taken off for pods that have left
    projected: float | None
    threshold: float | None
    requested: float | None
    share: bool
    hot: bool


class NodeReport(Report, kw_only=True):
    name: str
    verdict: str  # ok, hot, or unknown when no reading is fresh
    pool: str | None
    tainted: bool
    pods_in_flight: int
    metrics: dict[str, MetricReport]


def node_fields(policy: Policy, load: NodeLoad, requested: Requested, now: float) -> dict[str, Any]:
    metrics = {}
    for name, metric in load.metrics.items():
        resource = policy.metrics[name].resource
        size = load.node.allocatable.of(resource) if resource else 0
        metrics[name] = MetricReport(
            state=metric.state,
            reading=metric.reading.value if metric.reading else None,
            age_seconds=round(now - metric.reading.time) if metric.reading else None,
            in_flight=round(metric.in_flight, 6),
            credit=round(metric.credit, 6),
            projected=metric.projected,
            threshold=None if metric.threshold is None else float(metric.threshold),
            requested=round(getattr(requested, resource) / size, 6) if resource and size else None,
            share=policy.metrics[name].is_share,
            hot=metric.hot,
        )
    known = any(metric.state == "fresh" for metric in metrics.values())
    return {
        "name": load.node.name,
        "verdict": "hot" if load.hot_metric else "ok" if known else "unknown",
        "pool": load.pool,
        "tainted": load.node.has_our_taint,
        "pods_in_flight": load.pods_in_flight,
        "metrics": metrics,
    }
