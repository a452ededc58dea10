"""The policy that users write."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from loadgate_policies.errors import BadInput, quoted
from loadgate_policies.model.durations import format_duration
from loadgate_policies.model.keys import short_key
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.fields import (
    Amount,
    Duration,
    MetricName,
    Mistake,
    Number,
    Percent,
    ReleaseName,
    Section,
    Selector,
    Share,
    Whole,
    require_share,
    suggestion,
)

API_VERSION = "loadgate.io/v1"
MAX_METRICS = 64
MAX_ENTRIES = 1000  # of a list that every node or metric is held against
_MAX_QUERY_TEXT = 2**20  # of all queries, with the selector filled in

_TOO_MUCH_TEXT = "takes the queries past the limit of 1 MiB; shorten it, or use $selector less often"

StrategyName = Literal["spread", "pack", "risk"]
# The strategies that cannot score without a weighted metric of one of these resources, and how to say so.
_NEEDS: dict[StrategyName, tuple[set[Resource], str]] = {
    "pack": ({"cpu"}, "resource: cpu"),
    "risk": ({"cpu", "memory"}, "a resource"),
}


def _default(text: str) -> Any:
    """A default as users would write it, which is also how the JSON Schema shows it."""
    return Field(default=text)


class Metric(Section):
    query: str
    """PromQL that gives one series per node. $selector stands for the policy's selector."""
    period: Duration = _default("1m")
    """How often the query runs; at least 1s."""
    given_max_age: Duration | None = Field(default=None, alias="maxAge")
    """An older reading is ignored. Default 3 × period; at least 2 × period."""
    threshold: Amount | None = None
    """Nodes above this are refused. Absent: never refuses."""
    resource: Resource | None = None
    """The value is a share (0-1) of this resource, and pods in flight add to it."""
    window: Duration = _default("5m")
    """How far back the query averages."""
    given_weight: Number | None = Field(default=None, alias="weight")
    """Weight in the score. Default 1 with resource, else 0. A weighted value must be a share."""
    node_label: str | None = None
    """The label that names the node. Default: found automatically."""
    deviation_of: str | None = None
    """For the risk strategy: this metric is the standard deviation of the named one."""

    @cached_property
    def max_age(self) -> float:
        return 3 * self.period if self.given_max_age is None else self.given_max_age

    @cached_property
    def weight(self) -> float:
        return float(bool(self.resource)) if self.given_weight is None else self.given_weight

    @cached_property
    def is_share(self) -> bool:
        return bool(self.resource or self.weight or self.deviation_of) or isinstance(self.threshold, Percent)

    def check_threshold(self, threshold: float, *path: str | int) -> None:
        if self.is_share:
            require_share(threshold, *path)
            if threshold == 0:
                raise Mistake("0 would refuse every node; remove the threshold to refuse none", *path)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.query.strip():
            raise Mistake("is empty; give PromQL that returns one series per node", "query")
        if self.period < 1:
            raise Mistake("must be at least 1s", "period")
        if self.max_age < 2 * self.period:
            least = format_duration(2 * self.period)
            raise Mistake(f"must be at least 2 × period, or readings expire in use; write {least}", "maxAge")
        if not 0 <= self.weight <= 1e6:
            raise Mistake("must be from 0 to 1000000", "weight")
        if self.threshold is not None:
            self.check_threshold(self.threshold, "threshold")
        if self.deviation_of and self.resource:
            raise Mistake("a deviation is not projected; remove resource", "resource")
        return self


class Scoring(Section):
    strategy: StrategyName = "spread"
    """spread prefers headroom and balance, pack fills nodes up to target, risk prefers low and steady load."""
    target: Share = _default("40%")
    """For pack: the share of CPU to fill nodes up to."""
    margin: Number = 1
    """For risk: multiplies the deviation."""
    sensitivity: Number = 1
    """For risk: above 1, small deviations count for more."""
    shortlist: Whole | None = None
    """The filter returns only this many of the best nodes, spread over zones. Absent: all that pass."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not 0 < self.target < 1:
            raise Mistake("must be above 0% and below 100%", "target")
        if self.margin < 0:
            raise Mistake("cannot be negative", "margin")
        if self.sensitivity <= 0:
            raise Mistake("must be above 0", "sensitivity")
        if self.shortlist is not None and self.shortlist < 1:
            raise Mistake("must be at least 1; remove it to keep every node", "shortlist")
        return self


class Sizes(Section):
    cpu: str | None = None
    """PromQL for the cores in use: one series per pod, with the labels namespace and pod."""
    memory: str | None = None
    """Likewise, for bytes."""
    period: Duration = _default("2m")
    """How often the queries run; at least 1s."""
    window: Duration = _default("5m")
    """How far back the queries average. A younger pod reads low."""
    max_age: Duration = _default("7d")
    """A workload that has not run for this long is forgotten."""

    @cached_property
    def queries(self) -> dict[Resource, str]:
        given: dict[Resource, str | None] = {"cpu": self.cpu, "memory": self.memory}
        return {resource: query for resource, query in given.items() if query is not None}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.queries:
            raise Mistake("has no query; give cpu, memory or both, or remove sizes")
        for resource, query in self.queries.items():
            if not query.strip():
                raise Mistake("is empty; give PromQL that returns one series per pod", resource)
        if self.period < 1:
            raise Mistake("must be at least 1s", "period")
        if self.max_age < 2 * self.period:
            least = format_duration(2 * self.period)
            raise Mistake(f"must be at least 2 × period, or sizes expire in use; write {least}", "maxAge")
        return self


class Pool(Section):
    name: str
    node_selector: dict[str, str]
    """Labels that a node must all have."""
    thresholds: dict[str, Amount]
    """Metric name → the threshold in this pool."""


class Exempt(Section):
    daemon_sets: bool = True
    namespaces: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    min_priority: Whole = 2_000_000_000
    """Pods of this priority or higher. The default covers the system-critical classes."""


class Autoscale(Section):
    after: Duration = _default("30s")
    """How long a pod waits for load before hot nodes are tainted."""
    hysteresis: Share = _default("5%")
    """The taint lifts this far below the threshold."""
    min_node_age: Duration = _default("10m")
    """A younger node is never tainted."""


class Policy(Section):
    """A loadgate policy: what to measure, which nodes to refuse, and how to rank the rest."""

    model_config = ConfigDict(title="LoadPolicy", json_schema_extra={"patternProperties": {"^x-": {}}})

    api_version: Literal["loadgate.io/v1"]
    kind: Literal["LoadPolicy"]
    name: ReleaseName | None = None
    """Moves the annotations to <name>.loadgate.io/, so that this policy can be tried beside the live one."""
    mode: Literal["enforce", "shadow"] = "enforce"
    """shadow counts and logs what would happen, changes no placement and sets no taint."""
    selector: Selector = ""
    """Label matchers that replace $selector in queries."""
    metrics: dict[MetricName, Metric] = Field(json_schema_extra={"minProperties": 1, "maxProperties": MAX_METRICS})
    """Each becomes the Node annotation loadgate.io/<name>."""
    sizes: Sizes | None = None
    """Learn what each workload's pods use. Absent: sizes are declared, inferred from readings, or guessed."""
    scoring: Scoring = Field(default_factory=Scoring)
    pools: list[Pool] = Field(default=[], max_length=MAX_ENTRIES)
    """The first pool that matches a node overrides the thresholds that it names."""
    exempt: Exempt = Field(default_factory=Exempt)
    """Pods that pass everywhere."""
    max_wait: Duration | None = None
    """This long after its first refusal, a pod gets one of the least loaded nodes. Absent: it waits for ever."""
    autoscale: Autoscale | None = None
    """Taint hot nodes while pods wait, so that an autoscaler adds nodes. Absent: no taints."""

    def selecting(self, selector: str | None) -> Self:
        """This policy with another selector, which lets a preset run on a store of many clusters."""
        if not selector:
            return self
        if self._query_text(selector) > _MAX_QUERY_TEXT:
            raise BadInput(f"the selector {_TOO_MUCH_TEXT}")
        return self.model_copy(update={"selector": selector})

    def key(self, name: str) -> str:
        """The short key of one of this release's annotations."""
        return short_key(self.name, name)

    def query(self, metric: str) -> str:
        return self.with_selector(self.metrics[metric].query)

    def with_selector(self, query: str) -> str:
        query = query.strip()
        if not self.selector:
            return re.sub(r"\$selector\b\s*,?", "", query)
        return re.sub(r"\$selector\b", lambda _: self.selector, query)

    def pool_of(self, labels: Mapping[str, str]) -> Pool | None:
        return next((pool for pool in self.pools if pool.node_selector.items() <= labels.items()), None)

    def threshold(self, metric: str, pool: Pool | None) -> float | None:
        general = self.metrics[metric].threshold
        return pool.thresholds.get(metric, general) if pool else general

    @cached_property
    def metric_keys(self) -> frozenset[str]:
        return frozenset(map(self.key, self.metrics))

    @cached_property
    def shortest_period(self) -> float:
        return min(metric.period for metric in self.metrics.values())

    @cached_property
    def flight_time(self) -> float:
        """After this long, a started pod shows in full in every reading that is still fresh."""
        return max((m.window + m.max_age for m in self.metrics.values() if m.resource), default=0.0)

    @field_validator("metrics", mode="before")
    @classmethod
    def _counted(cls, metrics: Any) -> Any:
        if isinstance(metrics, dict) and not 1 <= len(metrics) <= MAX_METRICS:
            raise ValueError(f"has {len(metrics)} metrics; a policy takes from 1 to {MAX_METRICS}")
        return metrics

    @model_validator(mode="after")
    def _references(self) -> Self:
        projected = [name for name, metric in self.metrics.items() if metric.resource]
        for name, metric in self.metrics.items():
            if metric.deviation_of is not None and metric.deviation_of not in projected:
                mend = suggestion(metric.deviation_of, projected) if projected else "add one"
                raise Mistake(f"names no metric with a resource; {mend}", "metrics", name, "deviationOf")
        if self.name and self.autoscale:
            raise Mistake("a named policy sets no taint, which all releases share; remove this or name", "autoscale")
        if self._query_text(self.selector) > _MAX_QUERY_TEXT:
            raise Mistake(_TOO_MUCH_TEXT, "selector")
        self._check_strategy()
        self._check_pools()
        self._check_hysteresis()
        return self

    def _query_text(self, selector: str) -> int:
        """Worked out without building it."""
        queries = [metric.query for metric in self.metrics.values()]
        queries += self.sizes.queries.values() if self.sizes else ()
        return sum(len(query) + query.count("$selector") * len(selector) for query in queries)

    def _check_strategy(self) -> None:
        strategy = self.scoring.strategy
        if strategy in _NEEDS:
            resources, words = _NEEDS[strategy]
            if not any(metric.weight and metric.resource in resources for metric in self.metrics.values()):
                raise Mistake(f"{strategy} needs a weighted metric with {words}", "scoring", "strategy")

    def _check_pools(self) -> None:
        seen = set()
        for index, pool in enumerate(self.pools):
            if pool.name in seen:
                raise Mistake(f"two pools are named {quoted(pool.name)}; rename one", "pools", index, "name")
            seen.add(pool.name)
            for name, threshold in pool.thresholds.items():
                path = "pools", index, "thresholds", name
                if name not in self.metrics:
                    raise Mistake(f"names no metric; {suggestion(name, list(self.metrics))}", *path)
                self.metrics[name].check_threshold(threshold, *path)

    def _check_hysteresis(self) -> None:
        if not self.autoscale:
            return
        for name, metric in self.metrics.items():
            for pool in (None, *self.pools) if metric.is_share else ():
                threshold = self.threshold(name, pool)
                if threshold is not None and threshold <= self.autoscale.hysteresis:
                    problem = f"is not below the threshold of {name}, so the taint would never lift; lower it"
                    raise Mistake(problem, "autoscale", "hysteresis")
