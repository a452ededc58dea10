"""Reconstructs the pods of the past: when they ran, what they requested, and their rules.

The series come first. Where they cannot tell, a live pod of the same workload does, or else the workload's template.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.pods import pod_from_manifest
from loadgate_cluster.api.workloads import collection_of
from loadgate_policies.load.columns import Mask
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.nodes import PER_NODE_LABELS, Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.model.workloads import Workload, lone_workload, owner_of
from loadgate_policies.placement.fit import Fit, unknown_rules
from loadgate_reports.manifests import template_of
from loadgate_reports.ranges import Span
from loadgate_reports.series import PodFacts, series_name

_NO_PODS = PodIndex()
_SCRAPE = 60  # The usual scrape intervals are at most this many seconds.


class PastPod(NamedTuple):
    pod: Pod  # as it was created, with no node
    facts: PodFacts
    start: float
    end: float  # infinite if it ran at the last step
    live: Pod | None  # the same pod, if the cluster still has it
    has_rules: bool  # False if its workload has been deleted


def past_pods(
    cluster: Cluster, facts: list[PodFacts], live: Collection[Pod], nodes: Iterable[Node], span: Span
) -> list[PastPod]:
    """Return the pods that ran in the span, in the order of their starts. Live pods that have no series are added."""
    # A StatefulSet uses its pods' names again. The live pod of a name is the one that was seen last.
    latest = {(each.namespace, each.name, each.node): each for each in sorted(facts, key=lambda each: each.last_seen)}
    facts, live_pod_of = list(facts), dict[int, Pod]()
    for pod in live:
        if (its_facts := latest.get((pod.namespace, pod.name, pod.node))) is None:
            facts.append(its_facts := _facts_of(pod))
        live_pod_of[id(its_facts)] = pod
    series_of = {live_pod_of[id(each)].uid: each.requests for each in facts if id(each) in live_pod_of}
    workloads, found = _Workloads(cluster, live, series_of, nodes), []
    for each in facts:
        itself = live_pod_of.get(id(each))
        pod, has_rules = workloads.pod_of(each, itself)
        start, end = each.started, _end(each, pod, itself, span)
        if start <= span.end and end > max(start, span.start) and not pod.is_placeholder:
            pod.created = start
            found.append(PastPod(pod, each, start, end, itself, has_rules))
    return sorted(found, key=lambda each: (each.start, each.end, each.pod.namespace, each.pod.name))


def _facts_of(pod: Pod) -> PodFacts:
    _, kind, name = pod.siblings.split("/", 2) if pod.siblings else pod.owner if pod.of_daemon_set else ("", "", "")
    started = next(time for time in (pod.started, pod.bound, pod.created, 0.0) if time is not None)
    return PodFacts(pod.namespace, pod.name, pod.node, "", kind, name, started)


def _end(facts: PodFacts, pod: Pod, live: Pod | None, span: Span) -> float:
    """Return when a pod ended. That comes from its phase: a container also ends when it is about to be restarted."""
    if live and not live.finished:
        return math.inf
    ends = [facts.finished - span.step / 2]
    if facts.started <= facts.completed <= facts.finished and (facts.finished < math.inf or pod.batch):
        ends = [facts.completed]
    if live and live.ended is not None and facts.finished == math.inf:
        ends.append(live.ended)
    elif live and min(ends) == math.inf:
        ends.append(facts.started)  # It has failed, and nothing tells when.
    elif not live and facts.last_seen <= span.end - span.step:
        # It ran at the next step only if its last sample is the one that Prometheus would have had then.
        until_step = -facts.last_seen % span.step
        ends.append(facts.last_seen + min(span.step / 2, until_step - 1 if until_step > _SCRAPE else math.inf))
    return min(ends)


class _Workloads:
    """Gives each past pod what only its workload can tell. `series_of` has the live pods' requests by the series."""

    def __init__(
        self,
        cluster: Cluster,
        live: Collection[Pod],
        series_of: Mapping[str, Mapping[str, float]],
        nodes: Iterable[Node],
    ) -> None:
        self._cluster, self._series_of = cluster, series_of
        self._devices = {series_name(name): name for node in nodes for name in node.devices}
        self._examples: dict[Hashable, Pod] = {}  # by `Pod.siblings`, by owner, and by a pod's own name
        for pod in sorted(live, key=lambda pod: (not pod.finished, pod.created or 0)):
            self._examples |= dict.fromkeys((pod.siblings, pod.owner, lone_workload(pod.namespace, pod.name)), pod)
        self._examples.pop("", None)
        self._unlisted_kinds = {"Deployment", "StatefulSet", "Job", "CronJob"}

    def pod_of(self, facts: PodFacts, live: Pod | None) -> tuple[Pod, bool]:
        """Return the pod, and whether its rules are known."""
        kind, name, namespace = facts.owner_kind.replace("<none>", ""), facts.owner_name, facts.namespace
        siblings = f"{namespace}/{kind}/{name}" if kind not in ("", "DaemonSet", "Node") else ""
        revision = {"pod-template-hash": name.rpartition("-")[2]}
        owner = owner_of(namespace, facts.name, kind, name, revision) if kind else lone_workload(namespace, facts.name)
        example = live or self._examples.get(siblings) or self._example_of(owner)
        example = example or self._examples.get(owner._replace(kind="Rollout"))
        pod = Pod("", facts.name, namespace, siblings=siblings, requests=self._requests(facts, example))
        pod.scheduler, pod.of_daemon_set = DEFAULT_SCHEDULER, kind in ("DaemonSet", "Node")
        if example:
            pod.labels, pod.constraints, pod.claims = example.labels, example.constraints, example.claims
            pod.priority, pod.limits = example.priority, example.limits
            pod.declared, pod.ignored, pod.eviction = example.declared, example.ignored, example.eviction
        elif devices := {self._devices[key]: amount for key, amount in facts.requests.items() if key in self._devices}:
            pod.constraints = replace(pod.constraints, devices=tuple(devices), other_requests=devices)
        if kind == "StatefulSet" and example:
            pod.claims = tuple(claim.replace(example.name, pod.name) for claim in example.claims)
        if example and example.siblings != siblings and "pod-template-hash" in example.labels:
            pod.labels = {**example.labels, **revision}  # A spread constraint may count each revision apart.
        pod.set_owner(example.owner if example and kind == "ReplicaSet" else owner)
        return pod, example is not None

    def _requests(self, facts: PodFacts, example: Pod | None) -> Resources:
        """Return the series' requests, plus what the series miss of the example's, such as those at pod level."""
        amounts, of_example = [], self._series_of.get(example.uid, {}) if example else {}
        for resource in RESOURCES:
            shown, real = facts.requests.get(resource, 0.0), example.requests.of(resource) if example else 0.0
            is_comparable = shown and resource in of_example
            amounts.append(
                round(shown + max(0.0, real - of_example[resource]) if is_comparable else max(shown, real), 6)
            )
        return Resources(*amounts)

    def _example_of(self, owner: Workload) -> Pod | None:
        """Return a live pod of the workload, or else its template, or None if the workload has been deleted."""
        if owner not in self._examples and owner.kind in self._unlisted_kinds:
            self._unlisted_kinds.remove(owner.kind)
            with suppress(ApiError):  # Its pods are then counted among those of deleted workloads.
                for found in map(msgspec.json.decode, self._cluster.items(collection_of(owner.kind, None))):
                    workload = Workload(found["metadata"]["namespace"], owner.kind, found["metadata"]["name"])
                    if workload not in self._examples:
                        self._examples[workload] = pod_from_manifest(template_of(owner.kind, found))
                        self._examples[workload].set_owner(workload)
        return self._examples.get(owner)


class OpenNodes:
    """Tells which nodes of a topology a pod's rules allow. Pods with the same rules share one array."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._masks = topology, dict[Hashable, Mask]()
        self._keys: dict[Hashable, Hashable] = {}
        self._kinds = {name: _kind_of(node) for name, node in topology.nodes.items()}

    def by_rules(self, pod: Pod, zone: str | None = None) -> Mask:
        if (alike := (id(pod.constraints), pod.namespace, pod.claims, zone)) not in self._keys:
            fit, nodes = Fit(self._topology, _NO_PODS, pod), self._topology.nodes.values()
            key = self._keys[alike] = fit.rules_of_node_key, zone
            self._mask(key, (zone in (None, node.zone) and not fit.rule_of_node(node.name) for node in nodes))
        return self._masks[self._keys[alike]]

    def of(self, past: PastPod) -> Mask:
        """Return the nodes for a pod that ran on one of them. That one stands in for any rule that is not known."""
        node = self._topology.nodes[past.facts.node]
        if past.has_rules and not past.pod.of_daemon_set:
            # A volume that has since been deleted was probably in the zone where the pod ran.
            return self.by_rules(past.pod, node.zone if unknown_rules(self._topology, past.pod) else None)
        return self._mask(self._kinds[node.name], (each == self._kinds[node.name] for each in self._kinds.values()))

    def _mask(self, key: Hashable, allowed: Iterable[bool]) -> Mask:
        if key not in self._masks:
            self._masks[key] = np.fromiter(allowed, bool)
        return self._masks[key]


def _kind_of(node: Node) -> Hashable:
    return frozenset(each for each in node.labels.items() if each[0] not in PER_NODE_LABELS), str(node.taints)
