"""What the queries of the metrics find, and how many nodes would be refused."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from loadgate_annotator.checking.sizes import SizeCheck, check_sizes
from loadgate_annotator.sources.matching import NodeIndex, match
from loadgate_annotator.sources.measuring import Measurement, measure
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.source import Prometheus, query
from loadgate_annotator.sources.protocol import Result
from loadgate_policies.errors import Failure, printable
from loadgate_policies.load.projection import assess
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import FUTURE_TOLERANCE, Reading, format_reading
from loadgate_policies.policy.schema import Policy

_EXAMPLES = 5
_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster_name", "prometheus")
_NOT_NAMES = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | `[^`]*` | \#[^\n]* | \[[^\]]*\]
        | \b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)""",
    re.VERBOSE,
)
_KEYWORDS = {"and", "or", "unless", "bool", "offset", "group_left", "group_right", "atan2", "inf", "nan"}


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
            return check, Measurement(None)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, policy.metrics))
    refused = 0
    for node in nodes:
        # Stamped and judged at one instant, so that a slow query cannot make another's reading stale.
        values = {c.name: found.readings[node.name].value for c, found in results if node.name in found.readings}
        annotated = replace(node, annotations={name: format_reading(Reading(v, 0)) for name, v in values.items()})
        load = assess(policy, annotated, 0)
        refused += load.hot_metric is not None
        for check, _ in results:
            check.refused_nodes += load.metrics[check.name].hot
    sizes = check_sizes(policy, Prometheus(connection), nodes, list_pods)
    return Preview(nodes=len(nodes), refused_nodes=refused, metrics=[check for check, _ in results], sizes=sizes)


def _check(check: MetricCheck, policy: Policy, connection: Connection, nodes: Sequence[Node]) -> Measurement:
    metric, result = policy.metrics[check.name], Prometheus(connection).ask(policy, check.name)
    check.seconds, check.series = round(result.seconds, 3), len(result.series)
    check.findings += [f"Prometheus warns: {warning}" for warning in result.warnings]
    found = measure(metric, result, nodes)
    values = [reading.value for reading in found.readings.values()]
    check.label, check.matched_nodes, check.unmatched_series = found.label, len(values), found.unmatched
    check.minimum, check.maximum = min(values, default=None), max(values, default=None)
    check.missing_nodes = [node.name for node in nodes if node.name not in found.readings]
    if not result.series:
        check.findings.append(_why_empty(connection, policy, check.name))
    elif nodes:
        check.findings += _leftovers(policy, check.name, result, found, nodes)
    if result.seconds > metric.period / 2:
        check.findings.append("the query takes over half its period; use a recording rule or a longer period")
    if abs(result.clock_skew or 0) > FUTURE_TOLERANCE:
        check.findings.append(f"this machine's clock and Prometheus's differ by {abs(result.clock_skew or 0):.0f}s")
    return found


def _why_empty(connection: Connection, policy: Policy, name: str) -> str:
    bare = re.sub(r"\{[^}]*\}", "", _NOT_NAMES.sub(" ", policy.query(name)))
    words = re.findall(r"(?<![\w.:])[a-zA-Z_:][\w:]*+(?!\s*\()", bare, re.ASCII)
    for series in list(dict.fromkeys(word for word in words if word.lower() not in _KEYWORDS))[:_EXAMPLES]:
        if not query(connection, f'count({{__name__="{series}"}})', connection.timeout).series:
            if series.startswith("node_") and ":" not in series:
                return f"empty result: Prometheus has no series {series}; is node-exporter scraped?"
            return f"empty result: Prometheus has no series {series}; is a recording rule or an exporter missing?"
    narrowing = f"the selector {printable(policy.selector)} and " if policy.selector else ""
    return f"empty result: check {narrowing}the query's label matchers, and that its range spans two scrapes"


def _leftovers(policy: Policy, name: str, result: Result, found: Measurement, nodes: Sequence[Node]) -> list[str]:
    findings, labels = [], [series.labels for series in result.series]
    clusters = next(
        ((label, values) for label in _CLUSTER_LABELS if len(values := {s[label] for s in labels if label in s}) > 1),
        None,
    )
    names, better = match(NodeIndex(nodes), labels, None)
    another_label = policy.metrics[name].node_label and len(set(names) - {None}) > len(found.readings)
    if clusters:
        label, values = clusters
        findings.append(
            f"the store holds several clusters ({label}: {_some(sorted(values))}); put $selector in the query "
            f'and set selector: {label}="…"'
        )
    if another_label:
        findings.append(f"another label names more nodes; set nodeLabel: {better}, or remove nodeLabel")
    if found.unmatched:
        example = ", ".join(f'{key}="{value}"' for key, value in found.unmatched[0].items() if key != "__name__")
        cause = "they are probably machines outside this cluster"
        if clusters or another_label:
            cause = "see above"
        elif not found.readings and not found.invalid:
            cause = f"no label holds a node's name or address, such as {nodes[0].name}; keep or add one in the query"
        findings.append(f"{len(found.unmatched):,} series name no node, such as {{{printable(example, 200)}}}: {cause}")
    missing = sorted({node.name for node in nodes} - found.readings.keys() - found.invalid)
    if missing and found.readings:
        findings.append(f"no series for {_some(missing)}: is the exporter running and scraped there?")
    if found.several:
        findings.append(f"several series for {_some(sorted(found.several))}: the highest counts")
    if found.invalid:
        findings.append(f"NaN, infinity or an impossible share for {_some(sorted(found.invalid))}: not written")
    return findings


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return printable(", ".join(names[:_EXAMPLES])) + more
