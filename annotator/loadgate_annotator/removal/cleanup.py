"""Removing what one release has put on every Node, and its table of learned sizes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from loadgate_annotator.controllers.taints import lift_taints, record
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch, listed_nodes, taint_patch
from loadgate_annotator.writing.workers import WORKERS
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.sizes import config_maps
from loadgate_cluster.installed import find_shards
from loadgate_cluster.runtime.election import Election
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node


@dataclass(frozen=True)
class Cleaned:
    nodes: int
    annotations: int
    taints: int
    sizes: int  # the ConfigMaps of the table


def lift_abandoned_taints(cluster: Cluster, election: Election | None) -> None:
    """For an annotator that cannot start, and would otherwise leave its predecessor's taints for ever."""
    nodes = listed_nodes(cluster)
    if not any(node.has_our_taint for node in nodes.all()):
        return
    with suppress(ApiError):
        if election and election.another_leads():
            return
    lift_taints(cluster, Patcher(cluster, nodes), "The annotator cannot start, so nothing would lift this taint")


def _removal(release: str | None, node: Node) -> Patch | None:
    keys = node.keys_of(release)
    patch = annotation_patch(dict.fromkeys(keys)) if keys else {}
    if _has_taint(release, node):
        patch |= taint_patch(node, False) or {}
    return patch or None


def _has_taint(release: str | None, node: Node) -> bool:
    """The taint is the unnamed release's."""
    return release is None and node.has_our_taint


def _clean(cluster: Cluster, patcher: Patcher, release: str | None, node: Node) -> ApiError | None:
    try:
        if (patched := patcher.update(node.name, partial(_removal, release))) and _has_taint(release, node):
            record(cluster, patched, "Removed by loadgate cleanup")
    except ApiError as error:
        return error
    return None


def _remove_table(cluster: Cluster, namespace: str, release: str | None, dry_run: bool) -> int:
    try:
        shards = find_shards(cluster, namespace, release, expected=False)
    except ApiError as error:
        if error.status != 403:
            raise
        logs.warning("any table of learned sizes stays: finding it takes the right to list ConfigMaps")
        return 0
    for shard in () if dry_run else shards:
        cluster.request("DELETE", f"{config_maps(shard.namespace)}/{shard.name}")
    return len(shards)


def clean_up(cluster: Cluster, namespace: str, release: str | None, *, dry_run: bool = False) -> Cleaned:
    patcher = Patcher(cluster, listed_nodes(cluster), release=lambda: release)
    nodes = [node for node in patcher.nodes.all() if _removal(release, node)]
    if not dry_run:
        with ThreadPoolExecutor(WORKERS) as pool:
            errors = [error for error in pool.map(partial(_clean, cluster, patcher, release), nodes) if error]
        if errors:
            raise Failure(f"{len(errors)} of {len(nodes)} nodes were not cleaned: {errors[0]}")
    return Cleaned(
        nodes=len(nodes),
        annotations=sum(len(node.keys_of(release)) for node in nodes),
        taints=sum(_has_taint(release, node) for node in nodes),
        sizes=_remove_table(cluster, namespace, release, dry_run),
    )
