"""The sections of a policy: metrics, sizes, scoring, pools, exemptions, autoscale, relief and classes."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Final, Literal, Self

from pydantic import Field, model_validator

from loadgate_policies.errors import quoted
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, format_duration
from loadgate_policies.policy.fields import (
    MAX_ENTRIES,
    Amount,
    Duration,
    InvalidKey,
    Number,
    Percent,
    Section,
    Share,
    Whole,
    default_as_written,
    require_share,
)
from loadgate_policies.policy.selectors import Labels

SourceName = Literal["prometheus", "metrics-server"]
METRICS_SERVER: Final = "metrics-server"


class Metric(Section):
    """One measure of a node's load, with its threshold and its weight in the score."""

    query: str | None = None
    """PromQL that gives one series per node. $selector stands for the policy's selector."""
    source: SourceName = "prometheus"
    """Where the values come from. With metrics-server, give resource and no query."""
    node_selector: Labels = default_as_written({})
    """Only the nodes that this selects have this metric."""
    period: Duration = default_as_written("1m")
    """How often the query runs; at least 1s."""
    given_max_age: Duration | None = Field(default=None, alias="maxAge")
    """An older reading is ignored. The default is 3 × period, and the least is 2 × period."""
    threshold: Amount | None = None
    """Nodes above this are refused. Write 70% or 0.7, or any number if the metric is not a share."""
    ceiling: Share | None = None
    """Refuses a node that the arriving pod would take above this, even after maxWait. Needs resource."""
    resource: Resource | None = None
    """Either cpu or memory. The value is then a share of that resource, and pods in flight add to it."""
    window: Duration = default_as_written("5m")
    """How far back the query averages."""
    given_weight: Number | None = Field(default=None, alias="weight")
    """The weight in the score. The default is 1 with resource, and 0 without. A weighted value must be a share."""
    node_label: str | None = None
    """The label that names the node. By default it is found automatically."""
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

    def as_share(self) -> "Metric":
        return _ShareMetric.model_construct(self.model_fields_set, **dict(self))

    def applies_to(self, labels: Mapping[str, str]) -> bool:
        return self.node_selector.selects(labels)

    def check_threshold(self, threshold: float, *path: str | int) -> None:
        if self.is_share:
            require_share(threshold, *path)
            if threshold == 0:
                raise InvalidKey("0 would refuse every node; remove the threshold to refuse none", *path)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self._check_source()
        if self.period < 1:
            raise InvalidKey("must be at least 1s", "period")
        if self.max_age < 2 * self.period:
            least = format_duration(2 * self.period)
            raise InvalidKey(
                f"must be at least 2 × period, or a reading may expire before the next arrives; write {least}",
                "maxAge",
                causes=[("period",)],
            )
        if not 0 <= self.weight <= 1e6:
            raise InvalidKey("must be from 0 to 1000000", "weight")
        if self.threshold is not None:
            self.check_threshold(self.threshold, "threshold")
        if self.deviation_of and self.resource:
            raise InvalidKey(
                "cannot be combined with deviationOf; remove one of them", "resource", causes=[("deviationOf",)]
            )
        self._check_ceiling()
        return self

    def _check_source(self) -> None:
        if self.source == METRICS_SERVER:
            for key, value in (("query", self.query), ("nodeLabel", self.node_label)):
                if value is not None:
                    raise InvalidKey("cannot be combined with source: metrics-server; remove one of them", key)
            if not self.resource:
                raise InvalidKey("metrics-server measures a resource; add resource: cpu or memory", "source")
        elif self.query is None:
            raise InvalidKey("is required; add it, or source: metrics-server", "query", causes=[("source",)])
        elif not self.query.strip():
            raise InvalidKey("is empty; give PromQL that returns one series per node", "query")

    def _check_ceiling(self) -> None:
        if self.ceiling is None:
            return
        if not self.resource:
            raise InvalidKey(
                "includes the arriving pod's size, so it needs resource: cpu or memory; add that", "ceiling"
            )
        if self.ceiling == 0:
            raise InvalidKey("0 would refuse every node; remove the ceiling to have none", "ceiling")
        if self.threshold is not None and self.ceiling < self.threshold:
            raise InvalidKey(
                f"is below the threshold; write at least {self.threshold * 100:g}%, or lower that", "ceiling"
            )


class _ShareMetric(Metric):
    """A metric that is a share only because a class gives it a threshold with %."""

    @cached_property
    def is_share(self) -> bool:
        return True


class Sizes(Section):
    """How to measure what each pod uses."""

    source: SourceName = "prometheus"
    """Where the values come from. With metrics-server, give no queries."""
    cpu: str | None = None
    """PromQL for the cores in use: one series per pod, with the labels namespace, pod and instance."""
    memory: str | None = None
    """PromQL for the bytes in use, with the same labels."""
    period: Duration = default_as_written("2m")
    """How often the queries run; at least 1s."""
    window: Duration = default_as_written("5m")
    """How far back the queries average. The average of a pod that is younger than this is too low."""
    max_age: Duration = default_as_written("7d")
    """A workload that has not run for this long is forgotten."""

    @cached_property
    def queries(self) -> dict[Resource, str]:
        given: dict[Resource, str | None] = {"cpu": self.cpu, "memory": self.memory}
        return {resource: query for resource, query in given.items() if query is not None}

    @cached_property
    def resources(self) -> tuple[Resource, ...]:
        return RESOURCES if self.source == METRICS_SERVER else tuple(self.queries)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if not self.resources:
            raise InvalidKey("has no query; give cpu, memory or both, or source: metrics-server, or remove sizes")
        if self.source == METRICS_SERVER and self.queries:
            raise InvalidKey(
                "cannot be combined with source: metrics-server; remove one of them", next(iter(self.queries))
            )
        for resource, query in self.queries.items():
            if not query.strip():
                raise InvalidKey("is empty; give PromQL that returns one series per pod", resource)
        if self.period < 1:
            raise InvalidKey("must be at least 1s", "period")
        if self.max_age < 2 * self.period:
            least = format_duration(2 * self.period)
            raise InvalidKey(
                f"must be at least 2 × period, or a size may expire before it is measured again; write {least}",
                "maxAge",
                causes=[("period",)],
            )
        return self


StrategyName = Literal["spread", "pack", "risk"]


class Scoring(Section):
    """How to rank the nodes that a pod may use."""

    strategy: StrategyName = "spread"
    """spread prefers headroom and balance, pack fills nodes up to target, risk prefers low and steady load."""
    target: Share = default_as_written("40%")
    """The share of CPU up to which pack fills a node."""
    margin: Number = 1
    """Under risk, the deviation of a node's load is multiplied by this."""
    sensitivity: Number = 1
    """Under risk, with a value above 1, small deviations count for more."""
    shortlist: Whole | None = None
    """The filter returns only this many of the best nodes, spread over zones. By default it returns all that pass."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if not 0 < self.target < 1:
            raise InvalidKey("must be above 0% and below 100%", "target")
        if self.margin < 0:
            raise InvalidKey("cannot be negative", "margin")
        if self.sensitivity <= 0:
            raise InvalidKey("must be above 0", "sensitivity")
        if self.shortlist is not None and self.shortlist < 1:
            raise InvalidKey("must be at least 1; remove it to keep every node", "shortlist")
        return self


class Pool(Section):
    """A group of nodes with its own thresholds."""

    name: str
    """The name that reports show."""
    node_selector: Labels
    """Selects the pool's nodes by their labels."""
    thresholds: dict[str, Amount]
    """The thresholds in this pool, by metric name."""


class Exempt(Section):
    """The pods that bypass all thresholds."""

    daemon_sets: bool = True
    """Whether the pods of DaemonSets are exempt."""
    namespaces: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    """The pods in these namespaces are exempt."""
    min_priority: Whole = 2_000_000_000
    """Pods of this priority or higher are exempt. The default covers the system-critical classes."""


_LEAST_TARGET = 0.1


class Autoscale(Section):
    """How many nodes to ask an autoscaler for."""

    target: Share = default_as_written("85%")
    """The mean load at which a pool is kept, as a share of each threshold."""
    max_nodes: Whole | None = None
    """The most nodes to ask for in each pool. By default, four times the nodes that its requests fill."""
    after: Duration = default_as_written("30s")
    """How long more nodes must have been needed before they are asked for."""
    hysteresis: Share = default_as_written("5%")
    """How far under the target the other nodes must stay before one is given up."""
    min_node_age: Duration = default_as_written("10m")
    """For so long a new node counts only for its pods, and not for its own start-up load."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.target < _LEAST_TARGET:
            raise InvalidKey(
                f"must be at least {_LEAST_TARGET:.0%}; it is a share of each threshold, such as 85%", "target"
            )
        if self.max_nodes is not None and self.max_nodes < 1:
            raise InvalidKey("must be at least 1; to ask for no nodes, remove autoscale", "maxNodes")
        return self


_MAX_MOVES = 100


class Relief(Section):
    """When to move pods off hot nodes, and which pods may move."""

    mode: Literal["enforce", "shadow"] = "enforce"
    """With shadow, the mover evicts nothing, and reports the moves that it would make."""
    after: Duration = default_as_written("5m")
    """How long a node must have been hot."""
    margin: Share = default_as_written("5%")
    """How far below the threshold the hot node should end up. The pod's new node must stay that far below too."""
    min_pod_age: Duration = default_as_written("10m")
    """A pod that has run for less than this is not moved."""
    kinds: list[Literal["Deployment", "Rollout", "StatefulSet"]] = default_as_written(["Deployment"])
    """The kinds of workload whose pods may move. The others are StatefulSet and Argo's Rollout, which was not run."""
    max_moves: Whole = 5
    """How many moves may be under way at once, up to 100."""
    min_replicas: Whole = 1
    """A workload with fewer replicas is left alone. A StatefulSet or a Rollout always needs two."""
    disposable_volumes: list[str] = Field(default=[], max_length=100)
    """The names of up to 100 emptyDirs whose data may be lost, beyond those of known sidecars and temporary folders."""

    def level(self, metric: Metric, threshold: float) -> float:
        """Return the load that a hot node should get under, and that a target must stay under.

        If the metric is not a share, the margin is a fraction of the threshold.
        """
        margin = self.margin * (1 if metric.is_share else abs(threshold))
        return float(f"{threshold - margin:.12g}")

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if not 1 <= self.max_moves <= _MAX_MOVES:
            raise InvalidKey(f"must be from 1 to {_MAX_MOVES}; to move nothing, set mode: shadow", "maxMoves")
        if self.min_replicas < 1:
            raise InvalidKey("must be at least 1", "minReplicas")
        if not self.kinds:
            raise InvalidKey("is empty, so nothing could move; add Deployment, or remove the key", "kinds")
        return self


MAX_CLASSES = 32
_MAX_REQUESTS = 16
_NAMESPACE = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII)


class PodClass(Section):
    """A group of pods with its own thresholds and maxWait."""

    name: str
    """The name that reports show."""
    pod_selector: Labels = default_as_written({})
    """Selects the pods by their labels."""
    namespaces: list[str] | None = Field(default=None, max_length=MAX_ENTRIES)
    """The pod must be in one of these namespaces."""
    requests: list[str] | None = Field(default=None, max_length=_MAX_REQUESTS)
    """The pod must request one of these resources, such as nvidia.com/gpu."""
    thresholds: dict[str, Amount] = Field(default={})
    """The thresholds for these pods, by metric name. They override the metric's and the pool's."""
    max_wait: Duration | None = None
    """The maxWait for these pods. It overrides the policy's."""

    def matches(self, pod: Pod) -> bool:
        return (
            self.pod_selector.selects(pod.labels)
            and (self.namespaces is None or pod.namespace in self.namespaces)
            and (self.requests is None or not pod.constraints.resources.isdisjoint(self.requests))
        )

    def is_hidden_by(self, earlier: Sequence["PodClass"]) -> bool:
        """Return whether every pod that this class matches also matches one of the earlier classes."""
        wider = [other for other in earlier if other.pod_selector.covers(self.pod_selector)]
        reach = [(set(other.namespaces or ()), set(other.requests or ())) for other in wider]
        return all(
            any((not spaces or namespace in spaces) and (not asked or request in asked) for spaces, asked in reach)
            for namespace, request in product(self.namespaces or [""], self.requests or [""])
        )

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        for key, entries, pattern, hint in (
            ("namespaces", self.namespaces, _NAMESPACE, "write a whole name, in lower case"),
            ("requests", self.requests, _RESOURCE, "write it as a pod's resources do, such as nvidia.com/gpu"),
        ):
            if entries == []:
                raise InvalidKey("is empty, so the class can never match; add an entry or remove the key", key)
            for index, entry in enumerate(entries or ()):
                if not pattern.fullmatch(entry):
                    raise InvalidKey(f"{quoted(entry)} can never match; {hint}", key, index)
        return self
