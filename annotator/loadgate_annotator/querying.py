"""One query per metric per period, for the whole cluster."""

import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from prometheus_client import Counter, Gauge

from loadgate_annotator.annotating import Annotating
from loadgate_annotator.connection import Connection
from loadgate_annotator.measuring import Measurement, measure
from loadgate_annotator.nodes import NodeStore
from loadgate_annotator.prometheus import Result, query
from loadgate_cluster import logs
from loadgate_policies.objects import Node
from loadgate_policies.policy import MAX_METRICS, Policy
from loadgate_policies.readings import Reading

_MIN_TIMEOUT = 5.0
_RESULTS = ("success", "partial", "failure")
_MATCHES = ("matched", "missing", "several", "invalid")

_QUERIES = Counter("loadgate_queries_total", "Prometheus queries, by result.", ["metric", "result"])
_SECONDS = Gauge("loadgate_query_duration_seconds", "How long the last answered query took.", ["metric"])
_NODES = Gauge("loadgate_query_nodes", "Nodes by what the last answered query said of them.", ["metric", "match"])
_UNMATCHED = Gauge("loadgate_query_unmatched_series", "Series of the last query that name no node.", ["metric"])
_SKEW = Gauge("loadgate_prometheus_clock_skew_seconds", "The annotator's clock less Prometheus's.")


def ask(connection: Connection, policy: Policy, name: str) -> Result:
    # A hung query must be over by the time that its next run is due.
    timeout = min(connection.timeout, max(policy.metrics[name].period, _MIN_TIMEOUT))
    return query(connection, policy.query(name), timeout)


def collect(connection: Connection, policy: Policy, name: str, store: NodeStore) -> dict[str, Reading] | None:
    """A metric's readings by node uid, or None if the query failed. Either way it is counted and logged."""
    counters = {result: _QUERIES.labels(name, result) for result in _RESULTS}
    try:
        result = ask(connection, policy, name)
        nodes = store.all()
        found = measure(policy.metrics[name], result, nodes)
    except Exception as error:
        counters["failure"].inc()
        cause = logs.describe(error)
        logs.recurring("query failed", name + cause[:16], logging.ERROR, metric=name, error=cause)
        return None
    counters["partial" if result.warnings else "success"].inc()
    _report(name, result, found, nodes)
    return {node.uid: found.readings[node.name] for node in nodes if node.name in found.readings}


def _report(name: str, result: Result, found: Measurement, nodes: list[Node]) -> None:
    missing = {node.name for node in nodes} - found.readings.keys() - found.invalid
    for label, group in zip(_MATCHES, (found.readings, missing, found.several, found.invalid), strict=True):
        _NODES.labels(name, label).set(len(group))
    _SECONDS.labels(name).set(result.seconds)
    _UNMATCHED.labels(name).set(len(found.unmatched))
    if result.clock_skew is not None:
        _SKEW.set(round(result.clock_skew))
    if result.warnings:
        logs.recurring(
            "query warned; its result may be partial", name, metric=name, warnings="; ".join(result.warnings)
        )
    for message, names in (
        ("nodes have no series; `loadgate check` says why", missing),
        ("nodes have several series; the highest counts", found.several),
        ("nodes have NaN, infinity or an impossible share; not written", found.invalid),
    ):
        if names:
            logs.recurring(message, name, metric=name, nodes=len(names), example=min(names))
    logs.debug("measured", metric=name, nodes=len(found.readings), label=found.label)


class Querying:
    """Runs the policy's queries while this annotator leads."""

    def __init__(self, connection: Connection, policy: Policy, store: NodeStore, annotating: Annotating) -> None:
        self._connection, self._policy, self._store, self._annotating = connection, policy, store, annotating
        self._lock = threading.Lock()
        self._active = False
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # A thread for every metric, and as many for those of a policy that was just replaced.
            executors={"default": ThreadPoolExecutor(2 * MAX_METRICS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )
        self._scheduler.start()

    def set_active(self, active: bool) -> None:
        with self._lock:
            if active != self._active:
                self._active = active
                logs.info("leading: querying and writing" if active else "no longer leading")
                self._annotating.forget()
                self._schedule()

    def set_policy(self, policy: Policy) -> None:
        with self._lock:
            for name in self._policy.metrics.keys() - policy.metrics.keys():
                _forget_metrics(name)
            self._policy = policy
            self._annotating.set_policy(policy)
            self._schedule()

    def _schedule(self) -> None:
        """All metrics start at once and together, so that those due at the same time share a patch."""
        self._scheduler.remove_all_jobs()
        start = datetime.now(UTC) + timedelta(milliseconds=100)
        for name, metric in self._policy.metrics.items() if self._active else ():
            self._scheduler.add_job(
                self._run, "interval", args=(self._policy, name), seconds=metric.period, next_run_time=start
            )

    def _run(self, policy: Policy, name: str) -> None:
        self._annotating.expect(name)
        readings = collect(self._connection, policy, name, self._store)
        with self._lock:
            if self._active and policy is self._policy:
                self._annotating.deliver(name, readings)


def _forget_metrics(name: str) -> None:
    for family, values in ((_QUERIES, _RESULTS), (_NODES, _MATCHES)):
        for value in values:
            with suppress(KeyError):
                family.remove(name, value)
    for gauge in (_SECONDS, _UNMATCHED):
        with suppress(KeyError):
            gauge.remove(name)
