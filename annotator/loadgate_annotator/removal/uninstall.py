"""The steps of the chart's hook that come before and after the clean-up of Nodes."""

import time
from typing import Any

from loadgate_cluster import logs
from loadgate_cluster.api.client import WEBHOOKS, ApiError, Cluster
from loadgate_cluster.api.events import Subject, warn_about
from loadgate_cluster.api.workloads import naming_scheduler, waiting_for_scheduler
from loadgate_policies.errors import Failure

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


def dependants(cluster: Cluster, scheduler: str) -> list[Subject]:
    """The workloads that name the scheduler, and the pods that wait for it."""
    found: list[Subject] = []
    for look in (naming_scheduler, waiting_for_scheduler):
        try:
            found.extend(look(cluster, scheduler))
        except ApiError as error:
            logs.warning("cannot list all that depends on the scheduler", error=error)
    return found


def warn_dependants(cluster: Cluster, scheduler: str, found: list[Subject]) -> None:
    """By Events, since a hook's log goes with it."""
    for subject in found:
        mend = "delete the pod" if subject.kind == "Pod" else "take schedulerName out of the pod template"
        message = f"loadgate is being removed, and pods of its scheduler {scheduler} will stay Pending; {mend}."
        warn_about(cluster, subject, reason="SchedulerRemoved", message=message, serial=time.time_ns())
