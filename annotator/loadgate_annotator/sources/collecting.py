"""From a source's answer to readings, with what went well or badly counted and logged."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge

from loadgate_annotator.sources.backoff import Outcome
from loadgate_annotator.sources.measuring import Measurement, measure
from loadgate_annotator.sources.protocol import Result, Source, TooCostly
from loadgate_cluster import logs
from loadgate_cluster.api.store import Store
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import PackedReadings, Reading
from loadgate_policies.policy.schema import Policy

_RESULTS = ("success", "partial", "failure")
_MATCHES = ("matched", "missing", "several", "invalid")
_SLOW = 10.0  # seconds for a query


class Collected(NamedTuple):
    readings: Mapping[str, Reading] | None  # by node uid; None if the query failed
    outcome: Outcome
    nodes: int | None = None  # that the metric is for


class Collector:
    def __init__(self, source: Source, nodes: Store[Node], registry: CollectorRegistry) -> None:
        self._source, self._nodes = source, nodes
        self._matched: dict[str, int] = {}  # by metric, the nodes of its last answer
        gauge = partial(Gauge, registry=registry)
        self._queries = Counter(
            "loadgate_queries_total", "Queries, by result.", ["metric", "result"], registry=registry
        )
        self._seconds = gauge("loadgate_query_duration_seconds", "How long the last answered query took.", ["metric"])
        self._matches = gauge(
            "loadgate_query_nodes", "Nodes by what the last answered query said of them.", ["metric", "match"]
        )
        self._unmatched = gauge(
            "loadgate_query_unmatched_series", "Series of the last query that name no node.", ["metric"]
        )
        self._skew = gauge("loadgate_prometheus_clock_skew_seconds", "The annotator's clock less Prometheus's.")

    def collect(self, policy: Policy, name: str, *, recovering: bool = False) -> Collected:
        """`recovering` says that the last query went badly."""
        counters = {result: self._queries.labels(name, result) for result in _RESULTS}

        def read(result: Result) -> Collected:
            nodes = self._nodes.all()
            found = measure(policy.metrics[name], result, nodes)
            counters["partial" if result.warnings else "success"].inc()
            self._report(name, result, found)
            readings = PackedReadings(
                {node.uid: found.readings[node.name] for node in nodes if node.name in found.readings}
            )
            # A store that has just come back has yet to scrape every node.
            filling = recovering and len(readings) > self._matched.get(name, 0)
            self._matched[name] = len(readings)
            if len(readings) == found.nodes or (readings and not filling and not result.warnings):
                return Collected(readings, Outcome.GOOD, found.nodes)
            return Collected(readings, Outcome.COSTLY if result.seconds > _SLOW else Outcome.LACKING, found.nodes)

        try:
            return self._source.ask(policy, name, read)
        except Exception as error:
            counters["failure"].inc()
            self._matched[name], cause = 0, logs.describe(error)
            logs.recurring("query failed", name + cause[:16], logging.ERROR, metric=name, error=cause)
            return Collected(None, Outcome.COSTLY if isinstance(error, TooCostly) else Outcome.LACKING)

    def forget(self, name: str) -> None:
        """Stop exporting the series of a metric that has left the policy."""
        self._matched.pop(name, None)
        for family, values in ((self._queries, _RESULTS), (self._matches, _MATCHES)):
            for value in values:
                with suppress(KeyError):
                    family.remove(name, value)
        for gauge in (self._seconds, self._unmatched):
            with suppress(KeyError):
                gauge.remove(name)

    def _report(self, name: str, result: Result, found: Measurement) -> None:
        missing = found.missing
        for label, group in zip(_MATCHES, (found.readings, missing, found.several, found.invalid), strict=True):
            self._matches.labels(name, label).set(len(group))
        self._seconds.labels(name).set(result.seconds)
        self._unmatched.labels(name).set(len(found.unmatched))
        if result.clock_skew is not None:
            self._skew.set(round(result.clock_skew))
        if result.warnings:
            logs.recurring(
                "query warned; its result may be partial", name, metric=name, warnings="; ".join(result.warnings)
            )
        for message, names in (
            ("nodes have no series; `loadgate check` says why", missing),
            ("nodes have several series; the highest counts", found.several),
            ("nodes have NaN, infinity or a negative share; not written", found.invalid),
        ):
            if names:
                logs.recurring(message, name, metric=name, nodes=len(names), example=min(names))
        logs.debug("measured", metric=name, nodes=len(found.readings), label=found.label)
