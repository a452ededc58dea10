"""Removing everything of ours from every Node, and the table of learned sizes."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from loadgate_annotator.controllers.taints import record
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch, listed_nodes, taint_patch
from loadgate_annotator.writing.workers import WORKERS
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.sizes import SHARD_NAMES, SIZES_SELECTOR, config_maps, decode_shard
from loadgate_cluster.installed import labelled_config_maps
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node

_STOP_TIMEOUT = 90.0


@dataclass(frozen=True)
class Cleaned:
    nodes: int
    annotations: int
    taints: int
    sizes: int  # the ConfigMaps of the table


def stop_deployment(cluster: Cluster, namespace: str, name: str) -> None:
    """Scale the annotator to zero and wait until its pods are gone, or it would write again behind us."""
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale"
    try:
        selector = cluster.json("PATCH", path, {"spec": {"replicas": 0}})["status"]["selector"]
    except ApiError as error:
        if error.status == 404:
            return
        raise
    params = {"labelSelector": selector, "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    deadline = time.monotonic() + _STOP_TIMEOUT
    while any(True for _ in cluster.items(f"/api/v1/namespaces/{namespace}/pods", params)):
        if time.monotonic() > deadline:
            raise Failure(f"the pods of {namespace}/{name} have not stopped; delete them and run cleanup again")
        time.sleep(0.5)


def _removal(node: Node) -> Patch | None:
    patch = annotation_patch(dict.fromkeys(node.annotations)) if node.annotations else {}
    return patch | (taint_patch(node, False) or {}) or None


def _clean(cluster: Cluster, patcher: Patcher, node: Node) -> ApiError | None:
    try:
        if (patched := patcher.update(node.name, _removal)) and node.has_our_taint:
            record(cluster, patched, "Removed by loadgate cleanup")
    except ApiError as error:
        return error
    return None


def _remove_table(cluster: Cluster, namespace: str, dry_run: bool) -> int:
    try:
        shards = [decode_shard(raw) for raw in labelled_config_maps(cluster, namespace, SIZES_SELECTOR, expected=False)]
    except ApiError as error:
        if error.status != 403:
            raise
        logs.warning("any table of learned sizes stays: finding it takes the right to list ConfigMaps")
        return 0
    ours = [shard for shard in shards if shard.name in SHARD_NAMES]
    for shard in () if dry_run else ours:
        cluster.request("DELETE", f"{config_maps(shard.namespace)}/{shard.name}")
    return len(ours)


def clean_up(cluster: Cluster, namespace: str | None = None, *, dry_run: bool = False) -> Cleaned:
    patcher = Patcher(cluster, listed_nodes(cluster))
    nodes = [node for node in patcher.nodes.all() if _removal(node)]
    if not dry_run:
        with ThreadPoolExecutor(WORKERS) as pool:
            errors = [error for error in pool.map(partial(_clean, cluster, patcher), nodes) if error]
        if errors:
            raise Failure(f"{len(errors)} of {len(nodes)} nodes were not cleaned: {errors[0]}")
    return Cleaned(
        nodes=len(nodes),
        annotations=sum(len(node.annotations) for node in nodes),
        taints=sum(node.has_our_taint for node in nodes),
        sizes=_remove_table(cluster, namespace or cluster.namespace, dry_run),
    )
