"""Why a query finds nothing, too little or the wrong thing, and what to do about it."""

import re
from collections.abc import Sequence
from statistics import mode

from loadgate_annotator.sources.matching import NodeIndex, match, telling_labels
from loadgate_annotator.sources.measuring import Measurement, guess_scale
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.source import query
from loadgate_annotator.sources.protocol import Result
from loadgate_policies.errors import printable
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import FULL_TWICE
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.measurements import Metric

_EXAMPLES = 5
_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster_name", "prometheus")
_NOT_NAMES = re.compile(
    r"""  "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | `[^`]*` | \#[^\n]* | \[[^\]]*\]
        | \b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)""",
    re.VERBOSE,
)
_KEYWORDS = {"and", "or", "unless", "bool", "offset", "group_left", "group_right", "atan2", "inf", "nan"}
# No node of a real cluster uses less, and a share that was divided by 100 is seldom more.
_NEXT_TO_NOTHING = 0.0125


def doubts_about_scale(metric: Metric, found: Measurement, nodes: Sequence[Node]) -> list[str]:
    values = {name: reading.value for name, reading in found.readings.items()}
    if not metric.is_share or not values:
        return []
    highest, divides = max(values.values()), re.search(r"/\s*100\s*$", metric.query or "")
    if 0 < highest <= _NEXT_TO_NOTHING and (divides or metric.resource):
        mend = (
            "if the series runs from 0 to 1, remove the / 100 (`loadgate policy convert` shows it in a crane policy)"
            if divides
            else "unless the nodes are idle, multiply the query by 100"
        )
        return [f"no node reads above {highest:.2%}, so the scale looks 100 times too small; {mend}"]
    if over := sorted(name for name, value in values.items() if value > FULL_TWICE):
        scale, mend = guess_scale(metric, values, nodes)
        return [f"over 200% on {_some(over)}, which is taken as it is; if the query gives {scale}, {mend}"]
    return []


def gaps_in_samples(missing: Sequence[str], expired: Sequence[str]) -> list[str]:
    """Of metrics-server, which says nothing of a node that it cannot reach."""
    findings = []
    if missing:
        findings.append(f"no sample for {_some(missing)}: can metrics-server reach the kubelet there?")
    if expired:
        findings.append(f"the samples of {_some(expired)} are older than maxAge, and ignored: is metrics-server stuck?")
    return findings


def why_empty(connection: Connection, policy: Policy, name: str) -> str:
    bare = re.sub(r"\{[^}]*\}", "", _NOT_NAMES.sub(" ", policy.query(name)))
    words = re.findall(r"(?<![\w.:])[a-zA-Z_:][\w:]*+(?!\s*\()", bare, re.ASCII)
    for series in list(dict.fromkeys(word for word in words if word.lower() not in _KEYWORDS))[:_EXAMPLES]:
        if not query(
            connection, f'count({{__name__="{series}"}})', connection.timeout, lambda found: len(found.series)
        ):
            if series.startswith("node_") and ":" not in series:
                return f"empty result: Prometheus has no series {series}; is node-exporter scraped?"
            return f"empty result: Prometheus has no series {series}; is a recording rule or an exporter missing?"
    narrowing = f"the selector {printable(policy.selector)} and " if policy.selector else ""
    return f"empty result: check {narrowing}the query's label matchers, and that its range spans two scrapes"


def leftovers(policy: Policy, name: str, result: Result, found: Measurement, nodes: Sequence[Node]) -> list[str]:
    findings, labels = [], [series.labels for series in result.series]
    clusters = next(
        ((label, values) for label in _CLUSTER_LABELS if len(values := {s[label] for s in labels if label in s}) > 1),
        None,
    )
    better = _better_label(labels, found, nodes) if policy.metrics[name].node_label else None
    if clusters:
        label, values = clusters
        findings.append(
            f"the store holds several clusters ({label}: {_some(sorted(values))}); put $selector in the query "
            f'and set selector: {label}="…"'
        )
    if better:
        findings.append(f"another label names more nodes; set nodeLabel: {better}, or remove nodeLabel")
    if found.unmatched:
        example = ", ".join(
            f'{key}="{value}"' for key, value in labels[found.unmatched[0]].items() if key != "__name__"
        )
        cause = "they are probably machines outside this cluster"
        if clusters or better:
            cause = "see above"
        elif not found.readings and not found.invalid:
            cause = f"no label holds a node's name or address, such as {nodes[0].name}; keep or add one in the query"
        findings.append(f"{len(found.unmatched):,} series name no node, such as {{{printable(example, 200)}}}: {cause}")
    missing = sorted(found.missing)
    if missing and found.readings:
        findings.append(f"no series for {_some(missing)}: is the exporter running and scraped there?")
    if found.several:
        findings.append(f"several series for {_some(sorted(found.several))}: the highest counts")
    if found.invalid:
        findings.append(f"NaN, infinity or a negative share for {_some(sorted(found.invalid))}: not written")
    return findings


def _better_label(series: list[dict[str, str]], found: Measurement, nodes: Sequence[Node]) -> str | None:
    index = NodeIndex(nodes)
    order = telling_labels(index, series)
    named = {node: label for node, label in (match(index, order, labels) for labels in series) if node}
    return mode(named.values()) if len(named) > len(found.readings) else None


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return printable(", ".join(names[:_EXAMPLES])) + more
