"""Finds the nodes that best meet what a pod's owner, other pods' owners and the nodes' taints ask for softly.

The arithmetic is that of kube-scheduler's plugins TaintToleration, NodeAffinity, InterPodAffinity and
PodTopologySpread at their default weights, so preferences that conflict are settled as the scheduler settles them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, repeat

import numpy as np

from loadgate_policies.load.columns import Floats
from loadgate_policies.load.pod_index import ByNode, PodIndex
from loadgate_policies.load.topology import Topology
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.affinity import PodTerm
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.pod_rules import counts_for

_TAINT_WEIGHT, _AFFINITY_WEIGHT, _SPREAD_WEIGHT = 3, 2, 2
_MOST_POINTS = 100


def most_preferred(view: LoadView, pod: Pod, names: Sequence[str], others: Sequence[PodIndex]) -> Sequence[str]:
    """Return the candidates with the most points. `others` holds the pods that count as being on a node."""
    points = preference_points(view, pod, names, others)
    return names if points is None else view.columns.only(names, points == points.max())


def preference_points(view: LoadView, pod: Pod, names: Sequence[str], others: Sequence[PodIndex]) -> Floats | None:
    """Return each candidate's points, or None if no preference concerns the pod."""
    preferences, terms = pod.constraints.preferences, _pod_terms(view.topology, pod, others)
    tainted = bool(view.soft_tainted) and not view.soft_tainted.isdisjoint(names)
    if not (names and (tainted or terms or preferences.nodes or preferences.spread)):
        return None
    nodes, points = (
        [load.node if (load := view.loads.get(name)) else Node(name) for name in names],
        np.zeros(len(names)),
    )
    if tainted:
        points += _TAINT_WEIGHT * _taint_points(view, pod, nodes)
    if preferences.nodes:
        points += _AFFINITY_WEIGHT * _node_affinity_points(pod, nodes)
    if terms:
        points += _AFFINITY_WEIGHT * _pod_affinity_points(view, terms, nodes)
    if preferences.spread:
        points += _SPREAD_WEIGHT * _spread_points(view, pod, nodes, others)
    return points


def _out_of_100(amounts: Floats) -> Floats:
    points: Floats = _MOST_POINTS * amounts // (amounts.max() or 1)
    return points


def _taint_points(view: LoadView, pod: Pod, nodes: Sequence[Node]) -> Floats:
    def untolerated(node: Node) -> int:
        return sum(not pod.constraints.tolerates(taint) for taint in node.soft_taints)

    counts = [untolerated(node) if node.name in view.soft_tainted else 0 for node in nodes]
    return _MOST_POINTS - _out_of_100(np.array(counts, float))


def _node_affinity_points(pod: Pod, nodes: Sequence[Node]) -> Floats:
    weights = np.zeros(len(nodes))
    for weight, requirements in pod.constraints.preferences.nodes:
        met = np.ones(len(nodes), bool)
        for requirement in requirements:
            met &= requirement.holds_for_each(nodes)
        weights += weight * met
    return _out_of_100(weights)


def _pod_terms(topology: Topology, pod: Pod, others: Sequence[PodIndex]) -> list[tuple[PodTerm, ByNode]]:
    """Return the pod's own terms and other pods' terms about it, each with the pods that it concerns."""
    own = [term.as_seen_from(pod.namespace, pod.labels) for term in pod.constraints.preferences.pods]
    terms: list[tuple[PodTerm, ByNode]] = []
    for index in others:
        terms += [(term, counts) for term in own if (counts := index.selected_by_node(topology.resolve(term.selector)))]
        terms += index.terms_about(pod, topology.labels_of(pod.namespace))
    return terms


def _pod_affinity_points(view: LoadView, terms: Iterable[tuple[PodTerm, ByNode]], nodes: Sequence[Node]) -> Floats:
    weights = np.zeros(len(nodes))
    for term, counts in terms:
        hosts = ((view.loads[name].node, count) for name, count in counts.items() if name in view.loads)
        weights += term.weight * _in_same_domain(term.topology_key, hosts, nodes)
    return _out_of_100(weights - weights.min())


def _spread_points(view: LoadView, pod: Pod, nodes: Sequence[Node], others: Sequence[PodIndex]) -> Floats:
    """Give the most points to the nodes whose domains have the fewest pods, and none to a node that lacks a key."""
    constraints, points = pod.constraints.preferences.spread, np.zeros(len(nodes))
    keys = {constraint.topology_key for constraint in constraints}
    has_keys = [keys <= node.labels.keys() for node in nodes]
    if not (labelled := list(compress(nodes, has_keys))):
        return points
    crowding = np.zeros(len(labelled))
    for constraint in constraints:
        key, selector = constraint.topology_key, constraint.selector_of(pod.namespace, pod.labels)
        hosts = (
            (node, count)
            for index in others
            for name, count in index.selected_by_node(selector).items()
            if name in view.loads
            and keys <= (node := view.loads[name].node).labels.keys()
            and counts_for(constraint, pod, node)
        )
        domains = len({node.labels[key] for node in labelled})
        crowding += _in_same_domain(key, hosts, labelled) * math.log(domains + 2) + constraint.max_skew - 1
    crowding = np.round(crowding)
    most = crowding.max()
    points[has_keys] = _MOST_POINTS * (most + crowding.min() - crowding) // most if most else _MOST_POINTS
    return points


def _in_same_domain(key: str, hosts: Iterable[tuple[Node, int]], nodes: Sequence[Node]) -> Floats:
    """Add up, for each node, the counts of the hosts that have the same value of a topology key."""
    by_domain: Counter[str | None] = Counter()
    for host, count in hosts:
        by_domain[host.labels.get(key)] += count
    by_domain.pop(None, 0)
    return np.fromiter(map(by_domain.get, [node.labels.get(key) for node in nodes], repeat(0)), float, len(nodes))
