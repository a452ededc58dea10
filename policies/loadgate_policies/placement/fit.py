"""How many more replicas of a pod fit."""

import math
from collections.abc import Iterable, Mapping

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.model.quantities import Resources
from loadgate_policies.policy.schema import Policy

_EPSILON = 1e-9


def requested_by_node(pods: Iterable[Pod]) -> dict[str, Requested]:
    totals: dict[str, Requested] = {}
    for pod in pods:
        if pod.node and not pod.finished:
            totals.setdefault(pod.node, Requested()).add(pod)
    return totals


def room_by_requests(node: Node, requested: Requested, pod: Pod) -> int:
    limits = [node.max_pods - requested.pods]
    for have, taken, want in zip(node.allocatable, (requested.cpu, requested.memory), pod.requests, strict=True):
        if want:
            limits.append(math.floor((have - taken) / want + _EPSILON))
    return max(0, min(limits))


def room_under_thresholds(policy: Policy, load: NodeLoad, use: Resources) -> float:
    """Replicas of this size after which the node is still not hot; infinite if no known load limits them.

    The filter admits one more than this on a node that is not hot, since it leaves out the arriving pod.
    """
    if load.hot_metric:
        return 0
    room = math.inf
    for name, metric in load.metrics.items():
        resource = policy.metrics[name].resource
        size = load.node.capacity.of(resource) if resource else 0
        if resource and size and use.of(resource) and metric.projected is not None and metric.threshold is not None:
            share = use.of(resource) / size
            room = min(room, math.floor((metric.threshold - metric.projected) / share + _EPSILON))
    return room


def room_under_ceilings(policy: Policy, load: NodeLoad, use: Resources, in_force: Iterable[str]) -> float:
    """Replicas of this size that the ceilings admit; infinite if no known load limits them."""
    room = math.inf
    for name in in_force:
        (resource, ceiling), found = policy.ceilings[name], load.metrics.get(name)
        if found and found.projected is not None and use.of(resource) and (size := load.node.capacity.of(resource)):
            room = min(room, max(0, math.floor((ceiling - found.projected) * size / use.of(resource) + _EPSILON)))
    return room


def split_replicas(replicas: int, room: Mapping[str, int]) -> dict[str, int]:
    """In proportion to each cluster's room, by largest remainder, and never beyond it."""
    total = sum(room.values())
    if replicas >= total:
        return dict(room)
    shares = {name: divmod(replicas * size, total) for name, size in room.items()}
    spare = replicas - sum(whole for whole, _ in shares.values())
    rounded_up = sorted(shares, key=lambda name: -shares[name][1])[:spare]
    return {name: whole + (name in rounded_up) for name, (whole, _) in shares.items()}
