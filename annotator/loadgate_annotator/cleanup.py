"""Removing what one release has put on every Node, and its table of learned sizes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from loadgate_annotator.controllers.taints import lift_taints, record
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch, listed_nodes, taint_patch
from loadgate_annotator.writing.queue import WORKERS
from loadgate_cluster import logs
from loadgate_cluster.api.client import WEBHOOKS, ApiError, Cluster
from loadgate_cluster.api.events import ObjectRef, warn_about
from loadgate_cluster.api.sizes import config_maps
from loadgate_cluster.api.workloads import naming_scheduler, waiting_for_scheduler
from loadgate_cluster.installed import find_shards
from loadgate_cluster.runtime.leases import Election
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


_STOP_TIMEOUT = 90.0


def is_real_hook(cluster: Cluster, namespace: str, job: str, deployment: str | None) -> bool:
    """`helm template` prints a hook as a plain Job, which then runs at the install. Who made the Job tells which."""
    fields = _metadata(cluster, f"/apis/batch/v1/namespaces/{namespace}/jobs/{job}").get("managedFields", ())
    makers = " ".join(entry.get("manager", "") for entry in fields).lower()
    if "helm" in makers or "argocd" in makers:
        return True
    if "kubectl" in makers or not deployment:
        return False
    # Another tool, which runs hooks if it installs through Helm's library.
    installed = _metadata(cluster, f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}")
    return "meta.helm.sh/release-name" in installed.get("annotations", {})


def _metadata(cluster: Cluster, path: str) -> Any:
    try:
        return cluster.json("GET", path)["metadata"]
    except ApiError as error:
        if error.status == 404:
            return {}
        raise


def delete_webhook(cluster: Cluster, name: str) -> None:
    """First of all, so that the scheduler has time to place the last pods that were routed to it."""
    try:
        cluster.request("DELETE", f"{WEBHOOKS}/{name}")
    except ApiError as error:
        if error.status != 404:
            raise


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


def dependants(cluster: Cluster, scheduler: str) -> list[ObjectRef]:
    """The workloads that name the scheduler, and the pods that wait for it."""
    found: list[ObjectRef] = []
    for look in (naming_scheduler, waiting_for_scheduler):
        try:
            found.extend(look(cluster, scheduler))
        except ApiError as error:
            logs.warning("cannot list all that depends on the scheduler", error=error)
    return found


def warn_dependants(cluster: Cluster, scheduler: str, found: list[ObjectRef]) -> None:
    """By Events, since a hook's log goes with it."""
    for subject in found:
        mend = "delete the pod" if subject.kind == "Pod" else "take schedulerName out of the pod template"
        message = f"loadgate is being removed, and pods of its scheduler {scheduler} will stay Pending; {mend}."
        warn_about(cluster, subject, reason="SchedulerRemoved", message=message, serial=time.time_ns())
