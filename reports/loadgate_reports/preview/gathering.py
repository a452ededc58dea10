"""Puts a `History` together from Prometheus's series and from what is in the cluster now."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from loadgate_annotator.sources.measuring import measure
from loadgate_annotator.sources.prometheus import Prometheus
from loadgate_annotator.sources.shared_stores import narrowed_policy
from loadgate_cluster.state import ClusterState
from loadgate_policies.errors import BadInput, Failure, printable
from loadgate_policies.load.columns import Floats, Mask
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, format_duration
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.policy.schema import Policy
from loadgate_policies.replay.cluster import NOWHERE
from loadgate_policies.replay.history import History, Measured
from loadgate_reports.preview import checks
from loadgate_reports.preview.nodes import GoneNodes, as_it_was
from loadgate_reports.preview.pods import OpenNodes, PastPod, past_pods
from loadgate_reports.ranges import Progress, Span
from loadgate_reports.series import NodeFacts, Reader, name_of_pod, use_of_pods

_MIN_POINTS, _MAX_POINTS_OF_PERIOD = 4, 360
_MAX_MEASUREMENTS = 15_000_000  # pods times steps, which is a day of 50,000 pods
_MAX_PODS = 100_000  # With more pods, a single answer from Prometheus would be over the size limit.
_MOSTLY = 0.95


@dataclass
class Gathered:
    """A history, with what it lacks."""

    history: History
    missing: list[str] = field(default_factory=list)  # the exporters that have no series
    doubts_of_nodes: list[str] = field(default_factory=list)  # why the nodes' history cannot be trusted
    doubts_of_pods: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be modelled


def gather(
    state: ClusterState,
    prometheus: Prometheus,
    policy: Policy,
    since: float,
    progress: Progress,
    *,
    until: int | None = None,
) -> Gathered:
    """Read `since` seconds of history, by default the last ones, for the nodes that `state` selects.

    `policy` is from `for_this_cluster`.
    """
    progress("Listing the cluster", 0.0)
    selected = {node.name for node in state.nodes.listed() if node.out_of_service != "serverless"}
    if not selected:
        raise Failure("no nodes found; check -l and --context")
    everything = ClusterState(state.cluster) if state.node_labels else state
    live_nodes, live_pods = sorted(everything.nodes.listed(), key=lambda node: node.name), state.bound_pods.listed()
    now, notes = int(state.cluster.server_time()), list[str]()
    metrics, policy = _replayed(policy, notes)
    running = [pod.node in selected for pod in live_pods if not pod.finished]
    refuse_too_much(len(running), sum(running), span := _span(policy, until or now, since))
    reader = Reader(prometheus.query_range, policy, span, progress, len(running))
    if (kept := _kept_history(reader, policy, metrics)) < span.end - span.start - span.step:
        reader.span = span = _span(policy, span.end, kept, or_else=_TOO_LITTLE)
        kept_for = format_duration(span.end - span.start)
        notes.append(f"Prometheus has only {kept_for} of history, which is shorter than --since; check its retention")

    node_facts, pod_facts = reader.nodes(len(live_nodes)), reader.pods()
    nodes_now, pods_now = reader.listed_at(now)
    strangers = nodes_now - {node.name for node in live_nodes}
    pods = past_pods(state.cluster, pod_facts, live_pods, live_nodes, span)
    topology = Topology(map(as_it_was, live_nodes))
    state.complete(topology, [each.pod for each in pods])
    nodes = _nodes_of_the_time(reader, topology, selected, node_facts, pods)
    listed = np.column_stack([node_facts[node.name].listed for node in nodes])
    readings, stopped = _readings(reader, prometheus, policy, metrics, nodes, listed)
    if stopped and not listed.any() and not state.node_labels:
        # With no kube_node_info, only their readings tell of the nodes that have gone.
        gone = GoneNodes(topology)
        nodes += [gone.make(name, node_facts.setdefault(name, reader.new_node()), [])[0] for name in stopped]
        readings = np.concatenate([readings, np.stack(list(stopped.values()), axis=1)], axis=1)
    for name in topology.nodes.copy():
        topology.drop_node(name)
    for node in nodes:
        topology.set_node(node)
    pods = [each for each in pods if each.facts.node in topology.nodes]
    history = _history(policy, metrics, reader, topology, readings, pods, node_facts, live_nodes)

    found = Gathered(history, notes=notes + _notes(history, pods, reader))
    is_there = ~np.isnan(readings).all(), any(len(cores.pods) for cores, _ in history.use), pod_facts
    found.missing = [name for name, has_series in zip(_EXPORTERS, is_there, strict=True) if not has_series]
    of_nodes = checks.unknown_nodes(strangers, len(live_nodes)), is_there[0] and checks.unread_nodes(history)
    of_pods = checks.unlisted_pods(pods, span), checks.unknown_pods(pods, pods_now), checks.wrong_requests(pods)
    found.doubts_of_nodes = [doubt for doubt in of_nodes if isinstance(doubt, str)]
    found.doubts_of_pods = [doubt for doubt in of_pods if doubt and pod_facts]
    return found


_EXPORTERS = ("node-exporter", "cAdvisor", "kube-state-metrics")
_TOO_LITTLE = "Prometheus has too little history of these nodes yet; try again in a few minutes"


def _replayed(policy: Policy, notes: list[str]) -> tuple[dict[Resource, str], Policy]:
    """Return the most up-to-date metric of each resource, and the policy with only those metrics."""
    metrics = {resource: names[0] for resource in RESOURCES if (names := policy.metrics_of(resource))}
    if not metrics:
        raise BadInput("preview replays only metrics with a resource, and this policy has none")
    if others := [name for name in policy.metrics if name not in metrics.values()]:
        notes.append(f"only one metric of each resource is replayed, which leaves out {', '.join(others)}")
    if policy.autoscale:
        notes.append("the policy has autoscale, but the replay has only the nodes that there really were")
    fields: dict[str, Any] = {name: getattr(policy, name) for name in Policy.model_fields}
    fields.update(metrics={name: policy.metrics[name] for name in metrics.values()}, name=None, mode="enforce")
    return metrics, Policy.model_construct(**fields)


def _query(policy: Policy, resource: Resource, name: str) -> str:
    """Return the metric's query. metrics-server keeps no history, so node-exporter stands in for it."""
    return policy.metrics[name].query or load_policy("default").policy.metrics[resource].query or ""


def _span(policy: Policy, now: int, since: float, or_else: str = "") -> Span:
    """Return the steps to read. None is longer than a reading's `window` or `maxAge`, so no load goes unseen.

    There are only two lengths of step, so that spans of different lengths have the same moments.
    """
    metrics, step = policy.metrics.values(), max(1, round(policy.shortest_period))
    if since > _MAX_POINTS_OF_PERIOD * step:
        step = max(step, int(min(max(each.window for each in metrics), *(each.max_age for each in metrics))))
    if since < _MIN_POINTS * step:
        raise (
            Failure(or_else)
            if or_else
            else BadInput(f"--since: must be at least {format_duration(_MIN_POINTS * step)}")
        )
    end = now // step * step
    return Span(end - int(since // step) * step, end, step)


def refuse_too_much(pods: int, selected: int, span: Span) -> None:
    """Raise BadInput if the history of the selected pods would be too large, and suggest one that is not."""
    if pods > _MAX_PODS:
        raise BadInput(f"the cluster's {pods:,} pods are over the limit of {_MAX_PODS:,}")
    if selected * span.points > _MAX_MEASUREMENTS:
        most, pool = _MAX_MEASUREMENTS // selected - 1, "one pool with -l, as in -l karpenter.sh/nodepool=general"
        fitting = format_duration(most * span.step // 3600 * 3600)
        raise BadInput(f"that history of {selected:,} pods is too large; give --since {fitting}, or preview {pool}")


def for_this_cluster(prometheus: Prometheus, policy: Policy, nodes: Collection[Node]) -> Policy:
    """Return the policy with a selector for this cluster's series, if the store also holds other clusters."""
    resource, name = next(iter(_replayed(policy, [])[0].items()))
    query = policy.with_selector(_query(policy, resource, name))
    found = prometheus.query(query, lambda result: measure(policy.metrics[name], result, nodes))
    if (narrowed := narrowed_policy(policy, [found.own_cluster])) is None:
        raise Failure(
            "Prometheus also holds other clusters whose nodes have the same names; give --prometheus-selector"
        )
    return narrowed


def _kept_history(reader: Reader, policy: Policy, metrics: Mapping[Resource, str]) -> float:
    """Return for how long before the span's end there are readings. The search asks about one moment at a time."""
    span, query = reader.span, f"count({_query(policy, *next(iter(metrics.items())))}\n)"

    def has_readings(step: int) -> bool:
        return bool(reader.series_at(span.start + step * span.step, query))

    if has_readings(0) or not has_readings(span.points - 1):
        return span.end - span.start
    return span.step * (span.points - 1 - bisect_left(range(span.points), True, key=has_readings))


def _nodes_of_the_time(
    reader: Reader, live: Topology, selected: Collection[str], facts: dict[str, NodeFacts], pods: Sequence[PastPod]
) -> list[Node]:
    """Return the selected nodes, and those like them that have gone. Each gets an entry in `facts`."""
    with_rules: dict[str, list[Pod]] = {}
    for name in (*live.nodes, *{each.facts.node for each in pods}):
        facts[name] = facts.get(name) or reader.new_node()
    for each in pods:
        facts[each.facts.node].addresses.update(filter(None, [each.facts.host_ip]))
        if each.has_rules and not each.pod.of_daemon_set:
            with_rules.setdefault(each.facts.node, []).append(each.pod)
    nodes = [
        replace(node, addresses=tuple({*node.addresses, *facts[name].addresses}))
        for name, node in live.nodes.items()
        if name in selected
    ]
    if gone := {name: facts[name] for name in sorted(facts.keys() - live.nodes.keys())}:
        reader.describe(gone, len(facts))
        maker, is_whole = (
            GoneNodes(live, (each.live for each in pods if each.live)),
            len(selected) >= sum(not node.out_of_service for node in live.nodes.values()),
        )
        made = (maker.make(name, each, with_rules.get(name, [])) for name, each in gone.items())
        nodes += [node for node, like in made if like in selected or (like is None and is_whole)]
    return nodes


def _readings(
    reader: Reader,
    prometheus: Prometheus,
    policy: Policy,
    metrics: Mapping[Resource, str],
    nodes: Sequence[Node],
    listed: Mask,
) -> tuple[Floats, dict[str, Floats]]:
    """Return the readings by step, node and resource, and those of other machines that have stopped reporting."""
    readings, others = np.full((reader.span.points, len(nodes), 2), np.nan), dict[str, Floats]()
    capacities = cache(partial(prometheus.capacities, policy))
    for resource, name in metrics.items():
        query, column = _query(policy, resource, name), RESOURCES.index(resource)
        readings[..., column], found = reader.node_readings(
            query, policy.metrics[name].node_label, nodes, listed, capacities
        )
        for machine, values in found.items():
            others.setdefault(machine, np.full((reader.span.points, 2), np.nan))[:, column] = values
    return readings, {machine: values for machine, values in sorted(others.items()) if np.isnan(values[-1]).all()}


def _history(
    policy: Policy,
    metrics: dict[Resource, str],
    reader: Reader,
    topology: Topology,
    readings: Floats,
    pods: Sequence[PastPod],
    facts: Mapping[str, NodeFacts],
    live_nodes: Collection[Node],
) -> History:
    times, rows, open_nodes = (
        reader.span.times,
        {name: row for row, name in enumerate(topology.nodes)},
        OpenNodes(topology),
    )
    starts, ends = np.array([(each.start, each.end) for each in pods], float).reshape(-1, 2).T.copy()
    # A StatefulSet reuses its pods' names. A series belongs to the latest pod of that name, whose start ends the last.
    pods_by_name: dict[tuple[str, str], list[int]] = {}
    for serial, each in enumerate(pods):
        each.pod.uid, earlier = str(serial), pods_by_name.setdefault((each.pod.namespace, each.pod.name), [])
        if earlier:
            ends[earlier[-1]] = min(ends[earlier[-1]], max(each.start, starts[earlier[-1]] + 1))
        earlier.append(serial)
    window = max(policy.metrics[metrics["cpu"]].window if "cpu" in metrics else 0, reader.span.step)
    cpu, memory = (_use(reader, resource, window, pods_by_name, starts, ends) for resource in RESOURCES)
    live = {node.name: node for node in live_nodes}
    cordoned = np.column_stack([facts[name].cordoned for name in rows])
    # If no series says since when a node has been cordoned, it takes no pod in the replay.
    cordoned |= ~cordoned.any(axis=0) & np.array([name in live and live[name].cordoned for name in rows])
    return History(
        policy=policy,
        metrics=metrics,
        times=times,
        nodes=list(topology.nodes.values()),
        readings=readings,
        pods=[each.pod for each in pods],
        ran_on=np.array([rows[each.facts.node] for each in pods], np.intp),
        starts=starts,
        ends=ends,
        open_nodes=list(map(open_nodes.of, pods)),
        use=list(zip(cpu, memory, strict=True)),
        topology=topology,
        listed=np.column_stack([facts[name].listed for name in rows]),
        cordoned=cordoned,
        gone=np.array([name not in live for name in rows]),
    )


def _use(
    reader: Reader,
    resource: Resource,
    window: float,
    pods_by_name: Mapping[tuple[str, str], list[int]],
    starts: Floats,
    ends: Floats,
) -> list[Measured]:
    """Return the pods' use at each step. Containers are asked about only where the pods' own series fall short."""
    times, span = reader.span.times, reader.span
    use = [Measured(np.zeros(0, np.int32), np.zeros(0, np.float32))] * span.points
    latest = {name: serials[-1] for name, serials in pods_by_name.items()}
    before = np.full(len(starts), NOWHERE)  # the earlier pod of the same name
    for serials in pods_by_name.values():
        before[serials[1:]] = serials[:-1]
    for query in use_of_pods(resource, window):
        for piece in reader.pod_use(f"the pods' {resource}", query, span):
            pod_of_series = np.array([latest.get(name_of_pod(labels), NOWHERE) for labels in piece.labels], np.int32)
            known = pod_of_series[piece.series] != NOWHERE
            pods, steps, amounts = (
                pod_of_series[piece.series[known]],
                reader.steps_of(piece)[known],
                piece.values[known],
            )
            while (too_late := (starts[pods] > times[steps]) & (before[pods] != NOWHERE)).any():
                pods[too_late] = before[pods[too_late]]
            # Prometheus still returns a container's memory for minutes after the container has ended.
            kept = (amounts >= 0) & (times[steps] <= ends[pods] + (window if resource == "cpu" else 0))
            for step in np.unique(steps).tolist():
                at = kept & (steps == step)
                # Of several values for a pod, the first counts, which is that of its cgroup.
                measured, first = np.unique(np.concatenate([use[step].pods, pods[at]]), return_index=True)
                use[step] = Measured(
                    measured, np.concatenate([use[step].amounts, amounts[at]], dtype=np.float32)[first]
                )
        running = ((starts + window <= now) & (now <= ends) for now in times.tolist())
        short = times[[runs[each.pods].sum() < _MOSTLY * runs.sum() for each, runs in zip(use, running, strict=True)]]
        if not len(short):
            break
        span = Span(int(short[0]), int(short[-1]), span.step)
    return use


def _notes(history: History, pods: Sequence[PastPod], reader: Reader) -> list[str]:
    notes = [f"Prometheus warns: {printable(warning)}" for warning in sorted(reader.warnings)]
    if 1 - _MOSTLY < history.unread < 1:
        notes.append(f"{history.unread:.0%} of the nodes' time has no reading, and counts as not hot")
    if gone := int(history.gone.sum()):
        notes.append(f"nodes that have gone since ({gone:,}) are replayed with labels that suit their pods")
    if deleted := sum(not (each.has_rules or each.pod.of_daemon_set) for each in pods):
        notes.append(f"{deleted:,} pods of deleted workloads were replayed only on similar nodes")
    if any(each.facts.last_seen > 0 for each in pods) and (share := min(checks.requests_in_series(pods))) < _MOSTLY:
        notes.append(f"the series show only {share:.0%} of the requests, so the rest is taken from the live workloads")
    return notes
