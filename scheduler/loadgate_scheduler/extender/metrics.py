"""The extender's own metrics. No label holds a node's or a pod's name."""

from bisect import bisect_right
from collections import Counter as Tally
from collections.abc import Iterator
from functools import lru_cache, partial

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from loadgate_policies.model.readings import STATES
from loadgate_policies.placement.decision import Decision
from loadgate_scheduler.extender.cache import Cache

_LOAD_BOUNDS = [tenth / 10 for tenth in range(1, 11)]


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, registry=registry)
        self.requests = counter("loadgate_extender_requests_total", "Requests from the scheduler.", ["verb", "code"])
        self.duration = Histogram(
            "loadgate_extender_request_duration_seconds",
            "Time to answer the scheduler.",
            ["verb"],
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1),
            registry=registry,
        )
        self.internal_errors = counter(
            "loadgate_extender_errors_total", "Decisions that failed and let the pod through."
        )
        self.pods_bound = counter("loadgate_pods_bound_total", "Pods of our scheduler that were seen to get a node.")
        refusals = counter("loadgate_refusals_total", "Candidate nodes refused, over all pods.", ["mode", "metric"])
        outcomes = counter("loadgate_filter_outcomes_total", "Filter calls, by what was left.", ["mode", "outcome"])
        self._refusals, self._outcomes = lru_cache(refusals.labels), lru_cache(outcomes.labels)

    def count_filter(self, mode: str, decision: Decision) -> None:
        if decision.overdue:
            outcome = "max_wait"
        elif not decision.refused:
            outcome = "all_passed"
        else:
            outcome = "some_refused" if decision.passed else "all_refused"
        self._outcomes(mode, outcome).inc()
        for metric, count in Tally(decision.refused.values()).items():
            self._refusals(mode, metric).inc(count)


class LoadCollector(Collector):
    """What the cache holds, counted at each scrape."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        view = self._cache.view
        with self._cache.lock:
            policy, loads, hot, pods = view.policy, list(view.loads.values()), len(view.hot), view.pods_kept
        yield GaugeMetricFamily("loadgate_nodes", "Nodes in the cache.", len(loads))
        yield GaugeMetricFamily("loadgate_nodes_refused", "Nodes whose projected load is over a threshold.", hot)
        yield GaugeMetricFamily("loadgate_pods_tracked", "Recent pods and provisional places in memory.", pods)
        tainted = sum(load.node.has_our_taint for load in loads)
        yield GaugeMetricFamily("loadgate_nodes_tainted", "Nodes that carry the autoscale taint.", tainted)
        in_flight = sum(load.pods_in_flight for load in loads)
        yield GaugeMetricFamily("loadgate_pods_in_flight", "Pods that readings do not yet show in full.", in_flight)
        sized = GaugeMetricFamily("loadgate_workloads_sized", "Workloads with a size.", labels=["kind", "resource"])
        for kind, amounts in (("learned", view.sizing.learned), ("inferred", view.sizing.inferred)):
            for resource, by_workload in amounts.items():
                sized.add_metric([kind, resource], len(by_workload))
        yield sized
        readings = GaugeMetricFamily("loadgate_readings", "Nodes by their reading's state.", labels=["metric", "state"])
        spread = GaugeMetricFamily("loadgate_nodes_by_load", "Nodes at or under a load.", labels=["metric", "le"])
        for name, metric in policy.metrics.items():
            known = [load.metrics[name] for load in loads if name in load.metrics]
            states = Tally(each.state for each in known)
            for state in STATES:
                readings.add_metric([name, state], states[state])
            if metric.is_share:
                values = sorted(each.projected for each in known if each.projected is not None)
                for bound in _LOAD_BOUNDS:
                    spread.add_metric([name, str(bound)], bisect_right(values, bound))
                spread.add_metric([name, "+Inf"], len(values))
        yield readings
        yield spread
