"""Asks the API server which pods are routed, and whether it calls the router."""

from collections.abc import Iterable

import msgspec

from loadgate_cluster.api.client import WEBHOOKS, Cluster, namespaced
from loadgate_cluster.api.pods import decode_pod, names_default_scheduler
from loadgate_cluster.api.watching import UNFINISHED_PODS
from loadgate_cluster.api.workloads import owners_in_a_dry_run
from loadgate_cluster.installed import (
    Installed,
)
from loadgate_policies.model.keys import CLUSTERS_OWN_SCHEDULERS, DEFAULT_SCHEDULER, ROUTING_LABEL
from loadgate_policies.routing.routes import OBSTACLE_WORDS, Abilities, Obstacle
from loadgate_reports.status.report import Fault

# The test pod is sent only as a dry run. It passes restricted Pod Security, and a quota that requires limits.
_SECURITY = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_RESOURCES = {"limits": {"cpu": "100m", "memory": "128Mi"}}
_TEST_CONTAINER = {"name": "probe", "image": "probe", "securityContext": _SECURITY, "resources": _RESOURCES}


def routed_namespaces(cluster: Cluster, scope: str) -> list[str]:
    selector = f"{ROUTING_LABEL}!=disabled" if scope == "all" else f"{ROUTING_LABEL}=enabled"
    found = cluster.json("GET", "/api/v1/namespaces", params={"labelSelector": selector})["items"]
    return [name for each in found if (name := each["metadata"]["name"]) != "kube-system"]


def not_routed(cluster: Cluster, namespaces: Iterable[str], abilities: Abilities) -> dict[str, list[str]]:
    """Return the pods of these namespaces that the router would leave to the default scheduler, by the reason."""
    found: dict[str, list[str]] = {}
    for raw in (raw for namespace in namespaces for raw in _pods_of_the_default_scheduler(cluster, namespace)):
        pod = decode_pod(raw)
        obstacle = abilities.obstacle_to(pod) or (
            Obstacle.NAMES_DEFAULT_SCHEDULER if names_default_scheduler(raw) else None
        )
        if obstacle and not pod.of_daemon_set:
            found.setdefault(OBSTACLE_WORDS[obstacle], []).append(f"{pod.namespace}/{pod.name}")
    return found


def _pods_of_the_default_scheduler(cluster: Cluster, namespace: str) -> Iterable[msgspec.Raw]:
    for name in CLUSTERS_OWN_SCHEDULERS:
        params = {
            "fieldSelector": f"{UNFINISHED_PODS},spec.schedulerName={name}",
            "labelSelector": f"{ROUTING_LABEL}!=disabled",
        }
        yield from cluster.items(namespaced("v1", "pods", namespace), params)


def webhook_fault(cluster: Cluster, installed: Installed, name: str) -> Fault | None:
    """Return what is wrong with the MutatingWebhookConfiguration, if anything."""
    if not (data := cluster.request_if_present("GET", f"{WEBHOOKS}/{name}")):
        return Fault(f"The webhook {name} is missing, so no pod is routed.", "Upgrade or sync the release.")
    if not all(each["clientConfig"].get("caBundle") for each in msgspec.json.decode(data).get("webhooks") or ()):
        return Fault("The webhook has no CA, so no pod is routed.", f"Run: {installed.logs_command('router')}")
    return None


def is_called(cluster: Cluster, installed: Installed, *, scheduler_is_running: bool) -> bool:
    """Return whether the router is called, by a dry run of a pod whose scheduler it would change."""
    named = DEFAULT_SCHEDULER if scheduler_is_running else installed.scheduler_name
    pod = {
        "metadata": {
            "generateName": "loadgate-status-",
            "labels": {ROUTING_LABEL: "enabled"},
            "ownerReferences": owners_in_a_dry_run("Deployment"),
        },
        "spec": {"schedulerName": named, "containers": [_TEST_CONTAINER]},
    }
    namespace = "default" if installed.namespace == "kube-system" else installed.namespace
    admitted = cluster.json("POST", namespaced("v1", "pods", namespace), pod, params={"dryRun": "All"})
    return bool(admitted["spec"]["schedulerName"] != named)
