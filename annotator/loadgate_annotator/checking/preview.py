"""What the queries of the metrics find, and how many nodes would be refused."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec

from loadgate_annotator.checking.advice import doubts_about_scale, gaps_in_samples, leftovers, why_empty
from loadgate_annotator.checking.sizes import SizeCheck, check_sizes
from loadgate_annotator.choosing import Sources
from loadgate_annotator.sources.measuring import Measurement, measure
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.decoding.nodes import decode_node
from loadgate_cluster.api.decoding.pods import decode_pod
from loadgate_cluster.api.watching import LIVE_PODS
from loadgate_policies.errors import Failure
from loadgate_policies.load.projection import assess
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import FUTURE_TOLERANCE, Reading, format_reading, rounded
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.measurements import METRICS_SERVER


class MetricCheck(msgspec.Struct, rename="camel", kw_only=True):
    name: str
    share: bool
    error: str | None = None
    seconds: float | None = None
    series: int = 0
    label: str | None = None
    nodes: int = 0  # that it is for
    matched_nodes: int = 0
    minimum: float | None = None
    maximum: float | None = None
    refused_nodes: int = 0
    missing_nodes: list[str] = msgspec.field(default_factory=list)
    unmatched_series: list[dict[str, str]] = msgspec.field(default_factory=list)
    findings: list[str] = msgspec.field(default_factory=list)

    @property
    def works(self) -> bool:
        return bool(self.matched_nodes or not (self.nodes or self.error))


class Preview(msgspec.Struct, rename="camel", kw_only=True):
    nodes: int
    refused_nodes: int
    refused_by_class: dict[str, int]
    metrics: list[MetricCheck]
    sizes: list[SizeCheck]

    @property
    def ok(self) -> bool:
        return all(metric.works for metric in self.metrics) and self.refused_nodes < self.nodes


def preview_on(cluster: Cluster, policy: Policy, connection: Connection | None, node_labels: str) -> Preview:
    nodes = [decode_node(raw) for raw in cluster.items(NODES, {"labelSelector": node_labels})]
    pods = partial(cluster.items, PODS, {"fieldSelector": LIVE_PODS})
    return _preview(policy, Sources(cluster, connection), nodes, lambda: map(decode_pod, pods()))


def _preview(
    policy: Policy, sources: Sources, nodes: Sequence[Node], list_pods: Callable[[], Iterable[Pod]]
) -> Preview:
    def run(name: str) -> tuple[MetricCheck, Measurement]:
        metric = policy.metrics[name]
        check = MetricCheck(name=name, share=metric.is_share, nodes=sum(metric.applies_to(n.labels) for n in nodes))
        try:
            return check, _check(check, policy, sources, nodes)
        except Failure as error:
            check.error = str(error)
            return check, Measurement()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, policy.metrics))
    refused, by_class = 0, {each.name: 0 for each in policy.classes}
    for node in nodes:
        # Stamped and judged at one instant, so that a slow query cannot make another's reading stale.
        values = {c.name: found.readings[node.name].value for c, found in results if node.name in found.readings}
        annotations = {policy.key(name): format_reading(Reading(value, 0)) for name, value in values.items()}
        load = assess(policy, replace(node, annotations=annotations), 0)
        refused += load.hot_metric is not None
        for each in policy.classes:
            by_class[each.name] += load.hot_metric_for(each) is not None
        for check, _ in results:
            check.refused_nodes += check.name in load.metrics and load.metrics[check.name].hot
    sizes = check_sizes(policy, sources, nodes, list_pods)
    return Preview(
        nodes=len(nodes),
        refused_nodes=refused,
        refused_by_class=by_class,
        metrics=[check for check, _ in results],
        sizes=sizes,
    )


def _check(check: MetricCheck, policy: Policy, sources: Sources, nodes: Sequence[Node]) -> Measurement:
    metric, result = policy.metrics[check.name], sources.ask(policy, check.name, lambda result: result)
    check.seconds, check.series = round(result.seconds, 3), len(result.series)
    check.findings += [f"Prometheus warns: {warning}" for warning in result.warnings]
    found = measure(metric, result, nodes)
    expired = sorted(
        name for name, reading in found.readings.items() if result.asked_at - reading.time > metric.max_age
    )
    for name in expired:
        del found.readings[name]
    values = [rounded(reading.value, is_share=metric.is_share) for reading in found.readings.values()]
    check.label, check.matched_nodes = found.label, len(values)
    check.unmatched_series = [result.series[place].labels for place in found.unmatched]
    check.minimum, check.maximum = min(values, default=None), max(values, default=None)
    check.missing_nodes = [
        node.name for node in nodes if metric.applies_to(node.labels) and node.name not in found.readings
    ]
    if nodes and not check.nodes:
        check.findings.append("no node has the labels of its nodeSelector; that is fine only for an empty pool")
    elif metric.source == METRICS_SERVER:
        check.findings += gaps_in_samples(sorted(found.missing), expired)
    elif not result.series and sources.connection:
        check.findings.append(why_empty(sources.connection, policy, check.name))
    elif nodes:
        check.findings += doubts_about_scale(metric, found, nodes) + leftovers(policy, check.name, result, found, nodes)
    if result.seconds > metric.period / 2:
        check.findings.append("the query takes over half its period; use a recording rule or a longer period")
    if abs(result.clock_skew or 0) > FUTURE_TOLERANCE:
        check.findings.append(f"this machine's clock and Prometheus's differ by {abs(result.clock_skew or 0):.0f}s")
    return found
