"""Reads the series of node-exporter, cAdvisor and kube-state-metrics, whatever labels a scrape has given them."""

import math
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from loadgate_annotator.sources.exporters import Capacities, Exporter, most_credible
from loadgate_annotator.sources.measuring import NodeIndex, match, node_labels_in
from loadgate_annotator.sources.session import QueryFailed
from loadgate_annotator.sources.source import TooCostly
from loadgate_policies.errors import Failure
from loadgate_policies.load.columns import Floats, Indices, Mask
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.quantities import Resource, format_duration
from loadgate_policies.policy.schema import Policy
from loadgate_reports.ranges import Ask, Piece, Progress, Span, pieces, samples_for_nodes

_QUERIES_AT_ONCE = 2  # The store works on one answer while the other is decoded.
_LAST_CHARACTERS = string.digits + string.ascii_lowercase  # that the name of a pod can have
_FEW_POINTS = 500_000
_USUAL_SCRAPE = 30  # seconds, to estimate how many samples a query reads

Labels = Mapping[str, str]


def with_exported(*labels: str) -> str:
    """List labels for a query. Without honor_labels, Prometheus renames those that the scraped target has too."""
    return ", ".join((*labels, *(f"exported_{label}" for label in labels)))


def label_of(labels: Labels, name: str) -> str:
    """Return the value that the exporter gave a label."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def name_of_pod(labels: Labels) -> tuple[str, str]:
    return label_of(labels, "namespace"), label_of(labels, "pod")


POD, CONTAINER = with_exported("namespace", "pod"), with_exported("namespace", "pod", "container")
CONTAINERS = '{container!="",container!="POD",$selector}'
_CGROUP, _NODE, _ONE_POD = '{container="",pod!="",$selector}', with_exported("node"), f"{POD}, uid"
_POD_INFO, _START = 'kube_pod_info{node!="",$selector}', "kube_pod_start_time{$selector}"


def use_of_containers(resource: Resource, window: float) -> str:
    """Return the query of each container's use. `max` ignores a duplicate scrape, and memory from before a restart."""
    if resource == "memory":
        return f"max by ({CONTAINER}) (container_memory_working_set_bytes{CONTAINERS})"
    rates = f"rate(container_cpu_usage_seconds_total{CONTAINERS}[{format_duration(window)}])"
    return f"max by ({CONTAINER}) (sum without (id, name, image, cpu) ({rates}))"


def use_of_pods(resource: Resource, window: float) -> tuple[str, str]:
    """Return two queries of each pod's use: by its own cgroup, and by its containers, which is more work."""
    of_cgroup = f"container_memory_working_set_bytes{_CGROUP}"
    if resource == "cpu":
        of_cgroup = f"sum without (cpu) (rate(container_cpu_usage_seconds_total{_CGROUP}[{format_duration(window)}]))"
    return f"max by ({POD}) ({of_cgroup})", f"sum by ({POD}) ({use_of_containers(resource, window)})"


@dataclass(slots=True)
class PodFacts:
    """What kube-state-metrics says of one pod. A time that it does not give is infinite."""

    namespace: str
    name: str
    node: str
    host_ip: str = ""
    owner_kind: str = ""
    owner_name: str = ""
    started: float = math.inf
    last_seen: float = -math.inf
    finished: float = math.inf  # the first step at which its phase was Succeeded or Failed
    completed: float = math.inf  # when a container last ended, which a restart also causes
    requests: dict[str, float] = field(default_factory=dict)  # by resource, as `series_name` spells it


@dataclass(slots=True)
class NodeFacts:
    """What kube-state-metrics says of one node. The keys are as `series_name` spells them."""

    listed: Mask  # by step
    cordoned: Mask
    addresses: set[str] = field(default_factory=set)
    capacity: dict[str, float] = field(default_factory=dict)
    allocatable: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)


def series_name(key: str) -> str:
    """Return the name that kube-state-metrics gives to a resource or to the key of a label."""
    return "".join(each if each.isalnum() else "_" for each in key)


class Reader:
    """Runs range queries over one span, and collects their warnings. The cluster has so many `pods` now."""

    def __init__(self, ask: Ask, policy: Policy, span: Span, progress: Progress, pods: int) -> None:
        self._ask, self._policy, self.span, self._progress, self.pods_now = ask, policy, span, progress, pods
        self.warnings: set[str] = set()

    def node_readings(
        self,
        query: str,
        node_label: str | None,
        nodes: Sequence[Node],
        listed: Mask,
        capacities: Callable[[], Capacities],
    ) -> tuple[Floats, dict[str, Floats]]:
        """Return the readings by step and node, and those of the machines that are none of these nodes.

        An address that several nodes have had belongs, at each step, to the one that was `listed`.
        """
        readings, others = np.full((self.span.points, len(nodes)), np.nan), dict[str, Floats]()
        rows = {node.name: [row] for row, node in enumerate(nodes)}
        holders: dict[str, list[int]] = {}
        for row, node in enumerate(nodes):
            for address in set(node.addresses) - rows.keys():
                holders.setdefault(address, []).append(row)
        shared = {address: its_rows for address, its_rows in holders.items() if len(its_rows) > 1}
        index, order, rows = NodeIndex([*nodes, *map(Node, shared)]), [node_label] if node_label else [], rows | shared
        for piece in self.pieces("nodes", query, self.span, len(nodes), samples_for_nodes(nodes)):
            order = order or node_labels_in(index, piece.labels)
            by_machine: dict[tuple[str | None, str], list[int]] = {}
            for serial, labels in enumerate(piece.labels):
                name, label = match(index, order, labels)
                by_machine.setdefault((name, labels[label] if label and not name else ""), []).append(serial)
            bounds, steps = np.searchsorted(piece.series, np.arange(len(piece.labels) + 1)), self.steps_of(piece)
            for (name, other), serials in by_machine.items():
                if name and len(rivals := {Exporter.of(piece.labels[serial]) for serial in serials}) > 1:
                    credible = most_credible(rivals, nodes[rows[name][0]], capacities(), index.find)
                    serials[:] = [serial for serial in serials if Exporter.of(piece.labels[serial]) in credible]
                for points in (slice(bounds[serial], bounds[serial + 1]) for serial in serials):
                    at, values = steps[points], piece.values[points].clip(0)
                    if other:
                        np.fmax.at(others.setdefault(other, np.full(self.span.points, np.nan)), at, values)
                    for row in rows.get(name or "", ()):
                        its_values = np.where(listed[at, row], values, np.nan) if name in shared else values
                        readings[at, row] = np.fmax(readings[at, row], its_values)
        return readings, others

    def nodes(self, expected: int) -> dict[str, NodeFacts]:
        """Return the nodes that the cluster had in the span, with the steps at which it had them."""
        found: dict[str, NodeFacts] = {}
        for query, what in (
            (f"max by ({_NODE}, internal_ip) (kube_node_info{{$selector}})", "listed"),
            (f"max by ({_NODE}) (kube_node_spec_unschedulable{{$selector}} == 1)", "cordoned"),
        ):
            for piece in self.pieces("which nodes there were", query, self.span, expected, expected):
                steps = np.split(self.steps_of(piece), np.searchsorted(piece.series, np.arange(1, len(piece.labels))))
                for labels, its_steps in zip(piece.labels, steps, strict=False):
                    facts = found.setdefault(label_of(labels, "node"), self.new_node())
                    getattr(facts, what)[its_steps] = True
                    facts.addresses.update(filter(None, [labels.get("internal_ip")]))
        return found

    def new_node(self) -> NodeFacts:
        return NodeFacts(np.zeros(self.span.points, bool), np.zeros(self.span.points, bool))

    def describe(self, nodes: Mapping[str, NodeFacts], expected: int) -> None:
        """Add the sizes of these nodes, and those of their labels that kube-state-metrics is allowed to give."""

        def ask(series: str, by: str = "") -> Iterator[tuple[NodeFacts, Labels, float]]:
            query = f"max_over_time(kube_node_{series}{{$selector}}[$range])"
            query = f"max by ({_NODE}, {by}) ({query})" if by else query
            for labels, value in self.over_time("the nodes that have gone", query, 5 * expected):
                if facts := nodes.get(label_of(labels, "node")):
                    yield facts, labels, value

        for amounts in ("capacity", "allocatable"):
            for facts, labels, value in ask(f"status_{amounts}", "resource"):
                getattr(facts, amounts).setdefault(labels.get("resource", ""), value)
        for facts, labels, _ in ask("labels"):
            facts.labels |= {
                key.removeprefix("label_"): text for key, text in labels.items() if key.startswith("label_")
            }
        for facts, labels, _ in ask("role", "role"):
            facts.labels[series_name(f"node-role.kubernetes.io/{labels.get('role')}")] = ""

    def pods(self) -> list[PodFacts]:
        """Return the pods that had a node at some step."""
        found = self._bound_pods()
        pods = [facts for by_node in found.values() for facts in by_node.values()]

        def ask(what: str, query: str, series: float = 1) -> Iterator[tuple[PodFacts, Labels, float]]:
            for labels, value in self.over_time(what, query, series * self.pods_now) if pods else ():
                for facts in found.get((*name_of_pod(labels), labels.get("uid", "")), {}).values():
                    yield facts, labels, value

        if not any(facts.owner_kind for facts in pods):
            query = f"max by ({_ONE_POD}, owner_kind, owner_name) (max_over_time(kube_pod_owner{{$selector}}[$range]))"
            for facts, labels, _ in ask("the pods' owners", query):
                facts.owner_kind, facts.owner_name = labels.get("owner_kind", ""), labels.get("owner_name", "")
        what, steps = "when the pods ran", f"[$range:{self.span.step}s]"
        for facts, _, value in ask(what, f"min by ({_ONE_POD}) (min_over_time({_START}[$range]))"):
            facts.started = min(facts.started, value)
        # Where the store drops the uid, a StatefulSet's pods on different nodes share one series of start times.
        for facts in (each for by_node in found.values() if len(by_node) > 1 for each in by_node.values()):
            facts.started = math.inf
        if unknown := {id(facts) for facts in pods if facts.started == math.inf}:
            wanted = _POD_INFO if len(pods) > len(found) else f"{_POD_INFO} unless on ({_ONE_POD}) {_START}"
            query = f"min by ({_ONE_POD}, {_NODE}) (min_over_time(timestamp({wanted}){steps}))"
            for facts, labels, value in ask(what, query):
                if id(facts) in unknown and facts.node == label_of(labels, "node"):
                    facts.started = min(facts.started, 0.0 if value <= self.span.start else value - self.span.step / 2)
        has_finished = 'kube_pod_status_phase{phase=~"Succeeded|Failed",$selector} == 1'
        for facts, _, value in ask(what, f"min by ({_ONE_POD}) (min_over_time(timestamp({has_finished}){steps}))", 2):
            facts.finished = min(facts.finished, value)
        query = f"max by ({_ONE_POD}) (max_over_time(kube_pod_completion_time{{$selector}}[$range]))"
        for facts, _, value in ask(what, query):
            facts.completed = value if facts.completed == math.inf else max(facts.completed, value)
        for facts, labels, value in ask("the pods' requests", _REQUESTS, 4):
            resource = labels.get("resource", "")
            facts.requests[resource] = max(value, facts.requests.get(resource, 0.0))
        return pods

    def _bound_pods(self) -> dict[tuple[str, str, str], dict[str, PodFacts]]:
        """Return the pods by namespace, name and uid, and then by node."""
        by = f"{_ONE_POD}, {_NODE}, job, host_ip, created_by_kind, created_by_name"
        # A sample's own time is exact even in a store that marks no series as stale, but takes six times as long.
        times = (
            f"timestamp({_POD_INFO})" if self.pods_now * self.span.points < _FEW_POINTS else f"({_POD_INFO} * time())"
        )
        query = f"max by ({by}) (max_over_time({times}[$range:{self.span.step}s]))"
        found: dict[tuple[str, str, str], dict[str, PodFacts]] = {}
        for piece in self._pieces_over_time("the pods", query, self.pods_now):
            # If a scrape adds the exporter's own node, then a pod that is not bound yet seems to be on that one.
            adding_a_node = {labels.get("job") for labels in piece.labels if "exported_node" in labels}
            for labels, seen in _last_values(piece):
                if "exported_node" in labels or labels.get("job") not in adding_a_node:
                    name, node = name_of_pod(labels), label_of(labels, "node")
                    facts = found.setdefault((*name, labels.get("uid", "")), {}).setdefault(node, PodFacts(*name, node))
                    facts.last_seen, facts.host_ip = max(facts.last_seen, seen), labels.get("host_ip", facts.host_ip)
                    if "created_by_kind" in labels:  # A pod that relief has released has no owner at its end.
                        facts.owner_kind, facts.owner_name = (
                            labels["created_by_kind"],
                            labels.get("created_by_name", ""),
                        )
        return found

    def listed_at(self, now: int) -> tuple[set[str], set[tuple[str, str]]]:
        """Return the nodes and the pods that kube-state-metrics lists at this moment."""
        queries = f"max by ({_NODE}) (kube_node_info{{$selector}})", f"max by ({POD}) ({_POD_INFO})"
        nodes, pods = (self.series_at(now, each) for each in queries)
        return {label_of(labels, "node") for labels in nodes}, set(map(name_of_pod, pods))

    def series_at(self, moment: int, query: str) -> list[dict[str, str]]:
        found = pieces(self._ask, self._policy.with_selector(query), Span(moment, moment, 1), series=1, samples=1)
        return [labels for piece in found for labels in piece.labels]

    def pod_use(self, what: str, query: str, span: Span) -> Iterator[Piece]:
        return self.pieces(what, query, span, self.pods_now, 3 * self.pods_now)

    def hourly(self, what: str, query: str, hours: Span) -> Iterator[Piece]:
        """Run a query that looks back over an hour of each container's samples."""
        series = 2 * self.pods_now
        # It holds the samples of only one series at once, so a piece may read ten times as many as usual.
        return self.pieces(what, query, hours, series, series * hours.step / _USUAL_SCRAPE / 10)

    def over_whole_span(self, what: str, query: str) -> Iterator[tuple[Labels, float]]:
        """Run a query whose result cannot be put together from parts of the span, such as a percentile.

        It is asked about some pods at a time, by the last characters of their names.
        """
        _, end, step = self.span
        query = query.replace("$range", f"{self.span.points * step}s").replace("$selector", "$pods,$selector")

        def ask(promql: str, first: int, last: int, _: int) -> tuple[bytes, list[str]]:
            return self._ask(
                promql.replace("$pods", f'pod=~".*[{_LAST_CHARACTERS[first : last + 1]}]"'), end, end, step
            )

        characters, samples = Span(0, len(_LAST_CHARACTERS) - 1, 1), 4 * self.pods_now * self.span.points
        try:
            for piece in self.pieces(what, query, characters, 1, samples / characters.points, ask):
                yield from _last_values(piece)
        except (QueryFailed, TooCostly) as error:
            raise Failure(f"{error}; give a shorter --since") from None

    def over_time(self, what: str, query: str, series: float) -> Iterator[tuple[Labels, float]]:
        """Cover the span with a query that looks back over `$range`, and that reads so many series."""
        for piece in self._pieces_over_time(what, query, series):
            yield from _last_values(piece)

    def _pieces_over_time(self, what: str, query: str, series: float) -> Iterator[Piece]:
        return self.pieces(what, query, self.span, 1, series * max(1, self.span.step / _USUAL_SCRAPE))

    def pieces(
        self, what: str, query: str, span: Span, series: int, samples: float, ask: Ask | None = None
    ) -> Iterator[Piece]:
        query = self._policy.with_selector(query)
        for piece in pieces(ask or self._ask, query, span, series=series, samples=samples, at_once=_QUERIES_AT_ONCE):
            self.warnings.update(piece.warnings[:3])
            yield piece
            self._progress(f"Reading {what}", span.share_from(piece.span.start))

    def steps_of(self, piece: Piece) -> Indices:
        """Return the step of each of a piece's points."""
        return np.rint((piece.times - self.span.start) / self.span.step).astype(np.intp).clip(0, self.span.points - 1)


def _last_values(piece: Piece) -> Iterator[tuple[Labels, float]]:
    for serial, value in dict(zip(piece.series.tolist(), piece.values.tolist(), strict=True)).items():
        yield piece.labels[serial], value


def _requests_query() -> str:
    """The scheduler counts the containers and the sidecars together, or the largest init container if that is more."""
    of_pod, of_container = f"{_ONE_POD}, resource", f"{CONTAINER}, uid"
    containers, init = (
        f"max by ({of_container}, resource) (max_over_time(kube_pod_{each}_resource_requests{{$selector}}[$range]))"
        for each in ("container", "init_container")
    )
    is_sidecar = 'max_over_time(kube_pod_init_container_info{restart_policy="Always",$selector}[$range])'
    running = f"sum by ({of_pod}) ({containers} or ({init} and on ({of_container}) {is_sidecar}))"
    return f"max by ({of_pod}) ({running} or {init})"


_REQUESTS = _requests_query()
