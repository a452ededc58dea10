"""The policy that users write, with its rules across sections and what it implies for a node or a pod."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from loadgate_policies.errors import BadInput, quoted
from loadgate_policies.model.keys import IGNORE_ANNOTATION, short_key
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.waiting import WaitingPod
from loadgate_policies.policy.fields import (
    MAX_ENTRIES,
    Duration,
    InvalidKey,
    MetricName,
    Percent,
    ReleaseName,
    Section,
    Selector,
    suggestion,
)
from loadgate_policies.policy.sections import (
    MAX_CLASSES,
    METRICS_SERVER,
    Autoscale,
    Exempt,
    Metric,
    PodClass,
    Pool,
    Relief,
    Scoring,
    Sizes,
    SourceName,
    StrategyName,
)

API_VERSION = "loadgate.io/v1"
MAX_METRICS = 64
_MAX_METRICS_SERVER_METRICS = 8  # Each of them keeps a history of every node.
_MAX_QUERY_LENGTH = 2**20  # of all queries together, with the selector filled in

_QUERIES_TOO_LONG = "makes the queries longer than the limit of 1 MiB; shorten it, or use $selector less often"

# These strategies need a weighted metric of one of the listed resources. The text is for the error message.
_RESOURCES_BY_STRATEGY: dict[StrategyName, tuple[set[Resource], str]] = {
    "pack": ({"cpu"}, "resource: cpu"),
    "risk": ({"cpu", "memory"}, "a resource"),
}


class Policy(Section):
    """A loadgate policy: what to measure, which nodes to refuse, and how to rank the rest."""

    model_config = ConfigDict(title="LoadPolicy", json_schema_extra={"patternProperties": {"^x-": {}}})

    api_version: Literal["loadgate.io/v1"]
    """Always loadgate.io/v1. It is optional beside preset."""
    kind: Literal["LoadPolicy"]
    """Always LoadPolicy. It is optional beside preset."""
    name: ReleaseName | None = None
    """Sets a trial release apart from the live one. It has up to 40 characters, and rules out autoscale and relief."""
    mode: Literal["enforce", "shadow"] = "enforce"
    """With shadow, loadgate counts and logs what it would do, but changes no placement."""
    selector: Selector = ""
    """Label matchers that replace $selector in queries."""
    metrics: dict[MetricName, Metric] = Field(json_schema_extra={"minProperties": 1, "maxProperties": MAX_METRICS})
    """What to measure. Each metric becomes the Node annotation loadgate.io/NAME."""
    sizes: Sizes | None = None
    """Learn what each workload's pods use. Without this, sizes are declared, inferred from readings, or guessed."""
    scoring: Scoring = Field(default_factory=Scoring)
    pools: list[Pool] = Field(default=[], max_length=MAX_ENTRIES)
    """The first pool that matches a node overrides the thresholds that it names."""
    classes: list[PodClass] = Field(default=[], max_length=MAX_CLASSES)
    """The first class that matches a pod overrides the thresholds that it names, and maxWait."""
    exempt: Exempt = Field(default_factory=Exempt)
    """Pods to which no node is refused because of load."""
    waits: Literal["all", "batch"] = "all"
    """With all, every pod waits when all nodes are hot. With batch, services and pods of priority above 0 do not."""
    max_wait: Duration | None = None
    """This long after its first refusal, a pod gets one of the least loaded nodes. Without this, it keeps waiting."""
    autoscale: Autoscale | None = None
    """Have a node autoscaler add nodes when load is high. Without this, it goes by requests alone."""
    relief: Relief | None = None
    """Move pods off nodes that have stayed hot. Without this, no pod is ever moved."""

    def selecting(self, selector: str | None) -> Self:
        """Return this policy with another selector, so that a preset works on a Prometheus with many clusters."""
        if not selector:
            return self
        if self._query_length(selector) > _MAX_QUERY_LENGTH:
            raise BadInput(f"the selector {_QUERIES_TOO_LONG}")
        return self.model_copy(update={"selector": selector})

    def in_shadow(self) -> Self:
        return self.model_copy(update={"mode": "shadow"})

    def key(self, name: str) -> str:
        """Return the short key of one of this release's annotations."""
        return short_key(self.name, name)

    def query(self, metric: str) -> str:
        return self.with_selector(self.metrics[metric].query or "")

    def with_selector(self, query: str) -> str:
        query = query.strip()
        if not self.selector:
            return re.sub(r"\$selector\b\s*,?", "", query)
        return re.sub(r"\$selector\b", lambda _: self.selector, query)

    def pool_of(self, labels: Mapping[str, str]) -> Pool | None:
        return next((pool for pool in self.pools if pool.node_selector.selects(labels)), None)

    def pool_name(self, node: Node) -> str | None:
        """Return the name of the node's pool in the policy, or else the one that its provider gave it."""
        return pool.name if (pool := self.pool_of(node.labels)) else node.provider_pool

    def threshold(self, metric: str, pool: Pool | None) -> float | None:
        general = self.metrics[metric].threshold
        return pool.thresholds.get(metric, general) if pool else general

    def metrics_of(self, resource: Resource) -> list[str]:
        """Return the resource's metrics. The first applies to the most nodes and is the closest to the present."""
        found = {name: metric for name, metric in self.metrics.items() if metric.resource == resource}
        return sorted(found, key=lambda name: (bool(found[name].node_selector), found[name].window, found[name].period))

    def class_of(self, pod: Pod) -> PodClass | None:
        return next((each for each in self.classes if each.matches(pod)), None)

    def max_wait_of(self, pod: Pod) -> float | None:
        pod_class = self.class_of(pod)
        return self.max_wait if pod_class is None or pod_class.max_wait is None else pod_class.max_wait

    def why_it_waits(self, pod: Pod) -> str | None:
        """Return why the pod waits when every node that is open to it is hot, or None if it gets one at once."""
        if self.waits == "all":
            return "the policy says waits: all"
        if (pod_class := self.class_of(pod)) and pod_class.max_wait is not None:
            return "its class has a maxWait"
        if pod.priority > 0:
            return None
        if pod.batch:
            return "it is batch work"
        return None if pod.siblings and pod.owner.kind != "Pod" else "it is no replica of a service"

    def deadline_of(self, waiting: WaitingPod) -> float | None:
        """Return when `maxWait` lets the pod onto a hot node, or None if it never does."""
        max_wait = self.max_wait_of(waiting.pod)
        return None if max_wait is None else waiting.since + max_wait

    def is_overdue(self, waiting: WaitingPod, now: float) -> bool:
        return (deadline := self.deadline_of(waiting)) is not None and now > deadline

    def exemption_of(self, pod: Pod) -> str | None:
        """Return why the pod bypasses all thresholds, or None if it does not."""
        if pod.ignored:
            return f"it is annotated {IGNORE_ANNOTATION}"
        if pod.of_daemon_set and self.exempt.daemon_sets:
            return "it belongs to a DaemonSet"
        if pod.namespace in self.exempt.namespaces:
            return "its namespace is in exempt.namespaces"
        if pod.priority >= self.exempt.min_priority:
            return "its priority reaches exempt.minPriority"
        return None

    def may_refuse(self, pod: Pod) -> bool:
        """Return whether load can keep this pod from a node."""
        return self.enforced and not self.exemption_of(pod)

    @property
    def enforced(self) -> bool:
        """False in shadow mode, in which loadgate decides as usual but acts on nothing."""
        return self.mode == "enforce"

    @property
    def moves_pods(self) -> bool:
        return self.enforced and self.relief is not None and self.relief.mode == "enforce"

    def class_thresholds(self, metric: str) -> list[float]:
        return [each.thresholds[metric] for each in self.classes if metric in each.thresholds]

    @cached_property
    def ceilings(self) -> dict[str, tuple[Resource, float]]:
        return {name: (m.resource, m.ceiling) for name, m in self.metrics.items() if m.resource and m.ceiling}

    @cached_property
    def sources(self) -> set[SourceName]:
        return {each.source for each in (*self.metrics.values(), self.sizes) if each}

    @cached_property
    def metric_keys(self) -> frozenset[str]:
        return frozenset(map(self.key, self.metrics))

    @cached_property
    def shortest_period(self) -> float:
        return min(metric.period for metric in self.metrics.values())

    @cached_property
    def flight_time(self) -> float:
        """The seconds for which readings are corrected for a pod that has started or left.

        After that, a fresh reading of each resource shows the change in full. Only the `maxAge` of each resource's
        first metric counts, so a slow metric such as a daily peak does not add its own.
        """
        by_resource = ([self.metrics[name] for name in self.metrics_of(resource)] for resource in RESOURCES)
        return max((max(m.window for m in each) + each[0].max_age for each in by_resource if each), default=0.0)

    @field_validator("metrics", mode="before")
    @classmethod
    def _check_metrics(cls, metrics: Any) -> Any:
        for name, metric in metrics.items() if isinstance(metrics, dict) else ():
            if metric is None:
                raise InvalidKey("is empty, and no preset has it to remove; give it a query, or check its name", name)
        if isinstance(metrics, dict) and not 1 <= len(metrics) <= MAX_METRICS:
            raise ValueError(f"has {len(metrics)} metrics; a policy takes from 1 to {MAX_METRICS}")
        return metrics

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        projected = [name for name, metric in self.metrics.items() if metric.resource]
        for name, metric in self.metrics.items():
            if metric.deviation_of is not None and metric.deviation_of not in projected:
                hint = suggestion(metric.deviation_of, projected) if projected else "add one"
                causes = [("metrics", metric.deviation_of)]
                raise InvalidKey(
                    f"names no metric with a resource; {hint}", "metrics", name, "deviationOf", causes=causes
                )
        if self.name and self.autoscale:
            raise InvalidKey(
                "cannot be combined with name, as two releases would ask for nodes twice; remove it, or set it to null",
                "autoscale",
                causes=[("name",)],
            )
        if self._query_length(self.selector) > _MAX_QUERY_LENGTH:
            raise InvalidKey(_QUERIES_TOO_LONG, "selector")
        self._check_strategy()
        if sum(metric.source == METRICS_SERVER for metric in self.metrics.values()) > _MAX_METRICS_SERVER_METRICS:
            raise InvalidKey(
                f"has more than the limit of {_MAX_METRICS_SERVER_METRICS} metrics from metrics-server", "metrics"
            )
        self._check_classes()
        self._check_overrides("pools", self.pools)
        if self.autoscale:
            self._check_gap(self.autoscale.hysteresis, "no node would ever be given up", "autoscale", "hysteresis")
        if self.relief:
            self._check_gap(self.relief.margin, "no node could take a pod", "relief", "margin")
        return self

    def _query_length(self, selector: str) -> int:
        """Return the length of all the queries with the selector filled in, without building their text."""
        queries = [metric.query or "" for metric in self.metrics.values()]
        queries += self.sizes.queries.values() if self.sizes else ()
        return sum(len(query) + query.count("$selector") * len(selector) for query in queries)

    def _check_strategy(self) -> None:
        strategy = self.scoring.strategy
        if strategy in _RESOURCES_BY_STRATEGY:
            resources, wanted = _RESOURCES_BY_STRATEGY[strategy]
            if not any(metric.weight and metric.resource in resources for metric in self.metrics.values()):
                raise InvalidKey(
                    f"{strategy} needs a weighted metric with {wanted}", "scoring", "strategy", causes=[("metrics",)]
                )

    def _check_classes(self) -> None:
        for name, metric in self.metrics.items():
            # A class's threshold that is written with % marks the metric as a share, as its own threshold would.
            if not metric.is_share and any(isinstance(each, Percent) for each in self.class_thresholds(name)):
                self.metrics[name] = metric.as_share()
                if metric.threshold is not None:
                    self.metrics[name].check_threshold(metric.threshold, "metrics", name, "threshold")
        self._check_overrides("classes", self.classes)
        for index, pod_class in enumerate(self.classes):
            if pod_class.is_hidden_by(self.classes[:index]):
                problem = "can never match, since an earlier class takes all of its pods; move it up"
                raise InvalidKey(f"{quoted(pod_class.name)} {problem}", "classes", index)

    def _check_overrides(self, key: str, entries: Sequence[Pool | PodClass]) -> None:
        seen = set()
        for index, entry in enumerate(entries):
            if entry.name in seen:
                raise InvalidKey(f"two {key} are named {quoted(entry.name)}; rename one", key, index, "name")
            seen.add(entry.name)
            for name, threshold in entry.thresholds.items():
                path = key, index, "thresholds", name
                if name not in self.metrics:
                    raise InvalidKey(f"names no metric; {suggestion(name, list(self.metrics))}", *path)
                self.metrics[name].check_threshold(threshold, *path)

    def _check_gap(self, gap: float, consequence: str, *path: str) -> None:
        """Refuse a margin or a hysteresis that is not smaller than every threshold that it is subtracted from."""
        for name, metric in self.metrics.items():
            for pool in (None, *self.pools) if metric.is_share else ():
                if (threshold := self.threshold(name, pool)) is not None and threshold <= gap:
                    problem = f"is not below the threshold of {name} ({threshold * 100:g}%), so {consequence}; lower it"
                    raise InvalidKey(problem, *path, causes=[("metrics", name, "threshold"), ("pools",)])


_NULL = {"type": "null"}


def with_presets(schema: dict[str, Any], presets: list[str]) -> dict[str, Any]:
    """Widen the JSON Schema of a whole policy so that it also accepts a preset with overrides, and null values."""
    for section in (schema, *schema["$defs"].values()):
        for key, field in section["properties"].items():
            if _NULL not in field.get("anyOf", ()):
                section["properties"][key] = _or_null(field)
    metrics = schema["properties"]["metrics"]
    metrics["additionalProperties"] = {"anyOf": [metrics["additionalProperties"], _NULL]}
    schema["properties"]["preset"] = {"enum": presets, "description": "The other keys are merged over this preset."}
    has_source = {"type": "object", "anyOf": [{"required": ["query"]}, {"required": ["source"]}]}
    whole = {"required": schema.pop("required"), "properties": {"metrics": {"additionalProperties": has_source}}}
    return schema | {"if": {"required": ["preset"]}, "else": whole}


def _or_null(field: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in field:
        return {key: value for key, value in field.items() if key != "$ref"} | {
            "anyOf": [{"$ref": field["$ref"]}, _NULL]
        }
    types = field["type"] if isinstance(field["type"], list) else [field["type"]]
    return field | {"type": [*types, "null"]} | ({"enum": [*field["enum"], None]} if "enum" in field else {})
