"""From a policy's queries over a span of time to the distribution of load, before and after a moment."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

import msgspec

from loadgate_annotator.history.fetching import Ask, Line, Piece, Span, pieces
from loadgate_annotator.history.tally import Part, Tally
from loadgate_annotator.sources.matching import NodeIndex, match, telling_labels
from loadgate_policies.errors import BadInput, Failure, printable, quoted
from loadgate_policies.model.durations import format_duration
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.quantities import RESOURCES
from loadgate_policies.model.readings import MAX_SHARE, format_time
from loadgate_policies.policy.fields import suggestion
from loadgate_policies.policy.schema import Policy

_POINTS = 720
# Of the higher mean. With more between the two parts, the load itself may be why they differ.
_SAME_MEAN = 0.1


class MetricHistory(msgspec.Struct, rename="camel", kw_only=True):
    name: str
    share: bool
    threshold: float | None
    parts: list[Part]
    notes: list[str]


class History(msgspec.Struct, rename="camel", kw_only=True):
    start: str
    end: str
    split: str | None
    step_seconds: int
    metrics: list[MetricHistory]


@dataclass(frozen=True, kw_only=True)
class Question:
    since: float  # seconds
    now: float
    split: float | None
    metrics: Sequence[str]  # none: one for each resource, and the others that have a threshold
    only_these_nodes: bool  # they were selected, so a node that has gone may not have been one of them

    @property
    def span(self) -> Span:
        step = max(1, math.ceil(self.since / _POINTS))
        return Span(math.ceil((self.now - self.since) / step) * step, int(self.now // step) * step, step)


def history(
    policy: Policy, ask: Ask, nodes: Collection[Node], question: Question, progress: Callable[[str, float], None]
) -> History:
    span, found = question.span, []
    for name in _chosen(policy, question.metrics):
        reader = _Reader(policy, name, nodes, question)
        for piece in pieces(ask, policy.query(name), span, nodes=len(nodes), cores=sum(n.capacity.cpu for n in nodes)):
            reader.add(piece)
            progress(name, ((span.end - piece.span.start) // span.step + 1) / span.points)
        found.append(reader.result())
    if not any(metric.parts for metric in found):
        raise Failure("Prometheus has no history of these nodes in that time; `loadgate check` tries the queries")
    return History(
        start=format_time(span.start),
        end=format_time(span.end),
        split=None if question.split is None else format_time(question.split),
        step_seconds=span.step,
        metrics=found,
    )


def _chosen(policy: Policy, asked: Sequence[str]) -> list[str]:
    with_query = [name for name, metric in policy.metrics.items() if metric.query]
    if not with_query:
        raise BadInput("metrics-server keeps no history; give --policy default with --prometheus-url")
    for name in asked:
        if name not in with_query:
            raise BadInput(f"--metric: the policy has no query named {quoted(name)}; {suggestion(name, with_query)}")
    present = [next((name for name in policy.metrics_of(each) if name in with_query), None) for each in RESOURCES]
    others = [
        name for name in with_query if not policy.metrics[name].resource and not policy.metrics[name].deviation_of
    ]
    return list(dict.fromkeys(asked)) or [*filter(None, present), *others]


class _Reader:
    """One metric's pieces, newest first."""

    def __init__(self, policy: Policy, name: str, nodes: Collection[Node], question: Question) -> None:
        self._name, self._metric, self._question = name, policy.metrics[name], question
        self._index, self._order = NodeIndex(nodes), [self._metric.node_label] if self._metric.node_label else []
        meant = (node for node in nodes if self._metric.applies_to(node.labels))
        self._thresholds: dict[Hashable, float | None] = {
            node.name: policy.threshold(name, policy.pool_of(node.labels)) for node in meant
        }
        names = ("all",) if question.split is None else ("before", "after")
        self._tallies = {part: Tally(is_share=self._metric.is_share) for part in names}
        self._outside: set[Hashable] = set()  # machines that report now and are no node
        self._gone: set[Hashable] = set()  # those that stopped, and are taken for former nodes
        self._warnings: set[str] = set()
        self._moments: set[float] = set()

    def add(self, piece: Piece) -> None:
        self._order = self._order or telling_labels(self._index, (line.metric for line in piece.lines))
        self._warnings.update(map(printable, piece.warnings[:3]))
        by_moment: dict[float, dict[Hashable, float]] = {}
        for line in piece.lines:
            if (node := self._node_of(line)) is None:
                continue
            for moment, text in line.values:
                if math.isfinite(value := float(text)):
                    loads = by_moment.setdefault(moment, {})
                    loads[node] = max(value, loads.get(node, value))  # of several series, the highest counts
        for moment in by_moment.keys() - self._moments:
            self._count(moment, by_moment[moment])

    def _node_of(self, line: Line) -> Hashable | None:
        name, label = match(self._index, self._order, line.metric)
        if name is not None:
            return name if name in self._thresholds else None
        if label is None or self._question.only_these_nodes or self._metric.node_selector:
            return None
        key, span = (label, line.metric[label]), self._question.span
        if line.values and line.values[-1][0] >= span.end:
            self._outside.add(key)
        if key in self._outside:
            return None
        self._gone.add(key)
        return key

    def _count(self, moment: float, loads: dict[Hashable, float]) -> None:
        general, split = self._metric.threshold, self._question.split
        limits = ((load, self._thresholds.get(node, general)) for node, load in loads.items())
        above = sum(limit is not None and load > limit for load, limit in limits)
        values = list(loads.values())
        if self._metric.is_share:
            values = [min(max(value, 0.0), MAX_SHARE) for value in values]
        self._moments.add(moment)
        self._tallies["all" if split is None else "before" if moment < split else "after"].add(moment, values, above)

    def result(self) -> MetricHistory:
        has_threshold = any(limit is not None for limit in (self._metric.threshold, *self._thresholds.values()))
        step = self._question.span.step
        parts = {name: tally.part(name, step, has_threshold=has_threshold) for name, tally in self._tallies.items()}
        notes = [
            f"there is no history {'in that time' if n == 'all' else f'{n} the split'}" for n in parts if not parts[n]
        ]
        found = [part for part in parts.values() if part]
        threshold = None if self._metric.threshold is None else float(self._metric.threshold)
        notes += self._notes(found)
        return MetricHistory(
            name=self._name, share=self._metric.is_share, threshold=threshold, parts=found, notes=notes
        )

    def _notes(self, parts: list[Part]) -> list[str]:
        span, notes = self._question.span, [f"Prometheus warns: {warning}" for warning in sorted(self._warnings)]
        if self._moments and (first := min(self._moments)) > span.start + span.step:
            length = format_duration(span.end - first)
            notes.append(f"the history is shorter than asked: it starts at {format_time(first)}, {length} ago")
        if self._moments and (gaps := (span.end - min(self._moments)) // span.step + 1 - len(self._moments)) > 1:
            notes.append(f"the history has gaps of {format_duration(gaps * span.step)} in all")
        if len(parts) == 2 and abs(parts[0].mean - parts[1].mean) > _SAME_MEAN * max(abs(p.mean) for p in parts):
            style = ".0%" if self._metric.is_share else ".3g"
            means = f"{parts[0].mean:{style}} before and {parts[1].mean:{style}} after"
            notes.append(f"mean load differs, {means}, so the change is not placement's alone")
        if self._gone:
            notes.append(f"{len(self._gone):,} machines that no longer report are counted as former nodes")
        if self._outside:
            notes.append(f"{len(self._outside):,} machines that report and are no node are left out")
        return notes
