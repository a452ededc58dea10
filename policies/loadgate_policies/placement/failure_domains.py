"""Step 4: no node and no zone gets more than its even share of a workload's pods, in placement and in relief."""

import math
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.columns import Floats, Mask
from loadgate_policies.load.pod_index import ByNode
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.room import can_bear

# A node or a zone may have one pod more than its even share for each this many pods that the workload has. That lets
# load decide for a large workload, which loses only a small part of itself with those pods.
PODS_FOR_ONE_MORE = 8


class _Share(NamedTuple):
    """How far one workload may depart from an even spread."""

    allowance: int  # the pods that a node or a zone may have beyond its even share
    fills_every_domain: bool  # True for a small workload, whose pod goes where it has none yet if it can


def within_their_share(
    view: LoadView, pod: Pod, names: Sequence[str], siblings: ByNode, leaving: str | None = None
) -> Sequence[str]:
    """Return the candidates that stay within their share with the pod, in zones that do. There is always one.

    `siblings` counts the workload's other pods. For a pod that is being moved, `leaving` is its node, and any node or
    zone that is no more crowded than that one will do as well.

    Nodes come first, because a zone of few nodes cannot always take its share. The nodes that have no zone label count
    as one zone, since they may well be in one.
    """
    if not (siblings and names):
        return names
    on_node, cores, zones, by_zone = view.columns.domains(names, siblings)
    pods = int(by_zone.sum()) + 1
    allowance = pods // PODS_FOR_ONE_MORE if _size_is_current(view, pod) else 0
    share = _Share(allowance, fills_every_domain=pods < PODS_FOR_ONE_MORE)
    # The stock scheduler deals out batch work by its requests alone. An even share would give a small node more.
    by_cores = pod.batch and 0 < cores.min() < cores.max()
    on_own_node = 0 if leaving is None else siblings.get(leaving, 0)
    kept = _has_room(on_node, cores if by_cores else None, share, on_own_node)
    if len(view.zones.sizes) > 1:
        in_own_zone = 0 if leaving is None else by_zone[view.columns.zone_of(leaving)]
        offered = np.bincount(zones[kept]).nonzero()[0]
        weights = np.bincount(zones[kept], cores[kept])[offered].astype(float) if by_cores else None
        zone_has_room = np.zeros(len(by_zone), bool)
        zone_has_room[offered] = _has_room(by_zone[offered], weights, share, in_own_zone)
        kept &= zone_has_room[zones]
    return view.columns.only(names, kept)


def in_a_second_domain(view: LoadView, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    """Return the candidates that keep a service from being wholly in one zone or, failing that, on one node.

    They are all the candidates if the service is not exposed like that, or if no other node can bear the pod.
    """
    siblings, zone_of = {} if pod.batch else view.pods.siblings_by_node(pod), view.zones.of
    if not siblings:
        return names
    zone = zone_of.get(next(iter(siblings)))
    if len(view.zones.sizes) > 1 and all(zone_of.get(name) == zone for name in siblings):
        in_other_zones = tuple([name for name in names if zone_of.get(name) != zone])
        if any(can_bear(view, pod, name) for name in in_other_zones):
            return in_other_zones
    if len(siblings) == 1:
        other_nodes = tuple(filterfalse(siblings.__contains__, names))
        if any(can_bear(view, pod, name) for name in other_nodes):
            return other_nodes
    return names


def _size_is_current(view: LoadView, pod: Pod) -> bool:
    """Return whether projected load can tell how many of these pods a cool node will bear."""
    resources = {metric.resource for metric in view.policy.metrics.values() if metric.resource and metric.weight}
    return bool(resources) and all(view.sizing.size(pod, resource).trust == "current" for resource in resources)


def _has_room(counts: Floats, weights: Floats | None, share: _Share, always_allowed: float) -> Mask:
    """Return which domains are under their share, or have no more than `always_allowed` siblings.

    `counts` has the siblings in each domain that is on offer. Without `weights`, their shares are even.
    """
    pods = counts.sum() + 1
    if weights is None:
        # The share of one pod is one, so only the domains that have none remain.
        most = 1 if share.fills_every_domain and not counts.all() else math.ceil(pods / len(counts))
    else:
        most = np.ceil(pods * weights / weights.sum())
    has_room: Mask = counts < np.maximum(most + share.allowance, always_allowed + 1)
    return has_room
