"""What the queries of the metrics find, and how many nodes would be refused."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from loadgate_annotator.checking.advice import doubts_about_scale, leftovers, why_empty
from loadgate_annotator.checking.sizes import SizeCheck, check_sizes
from loadgate_annotator.sources.measuring import Measurement, measure
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.source import Prometheus
from loadgate_policies.errors import Failure
from loadgate_policies.load.projection import assess
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import FUTURE_TOLERANCE, Reading, format_reading, rounded
from loadgate_policies.policy.schema import Policy


class MetricCheck(msgspec.Struct, rename="camel", kw_only=True):
    name: str
    share: bool
    error: str | None = None
    seconds: float | None = None
    series: int = 0
    label: str | None = None
    matched_nodes: int = 0
    minimum: float | None = None
    maximum: float | None = None
    refused_nodes: int = 0
    missing_nodes: list[str] = msgspec.field(default_factory=list)
    unmatched_series: list[dict[str, str]] = msgspec.field(default_factory=list)
    findings: list[str] = msgspec.field(default_factory=list)


class Preview(msgspec.Struct, rename="camel", kw_only=True):
    nodes: int
    refused_nodes: int
    metrics: list[MetricCheck]
    sizes: list[SizeCheck]

    @property
    def ok(self) -> bool:
        return all(metric.matched_nodes for metric in self.metrics) and self.refused_nodes < self.nodes


def preview(
    policy: Policy, connection: Connection, nodes: Sequence[Node], list_pods: Callable[[], Iterable[Pod]]
) -> Preview:
    def run(name: str) -> tuple[MetricCheck, Measurement]:
        check = MetricCheck(name=name, share=policy.metrics[name].is_share)
        try:
            return check, _check(check, policy, connection, nodes)
        except Failure as error:
            check.error = str(error)
            return check, Measurement()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, policy.metrics))
    refused = 0
    for node in nodes:
        # Stamped and judged at one instant, so that a slow query cannot make another's reading stale.
        values = {c.name: found.readings[node.name].value for c, found in results if node.name in found.readings}
        annotations = {policy.key(name): format_reading(Reading(value, 0)) for name, value in values.items()}
        load = assess(policy, replace(node, annotations=annotations), 0)
        refused += load.hot_metric is not None
        for check, _ in results:
            check.refused_nodes += load.metrics[check.name].hot
    sizes = check_sizes(policy, Prometheus(connection), nodes, list_pods)
    return Preview(nodes=len(nodes), refused_nodes=refused, metrics=[check for check, _ in results], sizes=sizes)


def _check(check: MetricCheck, policy: Policy, connection: Connection, nodes: Sequence[Node]) -> Measurement:
    metric, result = policy.metrics[check.name], Prometheus(connection).ask(policy, check.name, lambda result: result)
    check.seconds, check.series = round(result.seconds, 3), len(result.series)
    check.findings += [f"Prometheus warns: {warning}" for warning in result.warnings]
    found = measure(metric, result, nodes)
    values = [rounded(reading.value, is_share=metric.is_share) for reading in found.readings.values()]
    check.label, check.matched_nodes = found.label, len(values)
    check.unmatched_series = [result.series[place].labels for place in found.unmatched]
    check.minimum, check.maximum = min(values, default=None), max(values, default=None)
    check.missing_nodes = [node.name for node in nodes if node.name not in found.readings]
    if not result.series:
        check.findings.append(why_empty(connection, policy, check.name))
    elif nodes:
        check.findings += doubts_about_scale(metric, found, nodes) + leftovers(policy, check.name, result, found, nodes)
    if result.seconds > metric.period / 2:
        check.findings.append("the query takes over half its period; use a recording rule or a longer period")
    if abs(result.clock_skew or 0) > FUTURE_TOLERANCE:
        check.findings.append(f"this machine's clock and Prometheus's differ by {abs(result.clock_skew or 0):.0f}s")
    return found
