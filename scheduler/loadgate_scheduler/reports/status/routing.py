"""Whether the API server calls the router."""

from loadgate_cluster.api.client import WEBHOOKS, ApiError, Cluster, namespaced
from loadgate_cluster.installed import Installed
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, ROUTING_LABEL
from loadgate_scheduler.reports.status.findings import Status

# It passes the restricted Pod Security profile and a quota that asks for limits. It is never created.
_SECURITY = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_RESOURCES = {"limits": {"cpu": "100m", "memory": "128Mi"}}
_PROBE = {"name": "probe", "image": "probe", "securityContext": _SECURITY, "resources": _RESOURCES}


def routed_namespaces(cluster: Cluster, scope: str) -> list[str]:
    selector = f"{ROUTING_LABEL}!=disabled" if scope == "all" else f"{ROUTING_LABEL}=enabled"
    found = cluster.json("GET", "/api/v1/namespaces", params={"labelSelector": selector})["items"]
    return [name for each in found if (name := each["metadata"]["name"]) != "kube-system"]


def check_webhook(status: Status, cluster: Cluster, installed: Installed) -> None:
    name = f"{installed.stem}-router.{installed.namespace}"
    try:
        webhooks = cluster.json("GET", f"{WEBHOOKS}/{name}").get("webhooks") or ()
    except ApiError as error:
        if error.status != 404:
            raise
        status.fault(f"The webhook {name} is missing, so no pod is routed.", "Upgrade or sync the release.")
        return
    if not all(each["clientConfig"].get("caBundle") for each in webhooks):
        status.fault("The webhook has no CA, so no pod is routed.", f"Run: {installed.logs_command('router')}")


def is_called(cluster: Cluster, installed: Installed, *, scheduler_lives: bool) -> bool:
    """By the dry run of a pod that the router would change, whichever way that is just now."""
    named = DEFAULT_SCHEDULER if scheduler_lives else installed.scheduler_name
    pod = {
        "metadata": {"generateName": "loadgate-status-", "labels": {ROUTING_LABEL: "enabled"}},
        "spec": {"schedulerName": named, "containers": [_PROBE]},
    }
    namespace = "default" if installed.namespace == "kube-system" else installed.namespace
    made = cluster.json("POST", namespaced("v1", "pods", namespace), pod, params={"dryRun": "All"})
    return bool(made["spec"]["schedulerName"] != named)
