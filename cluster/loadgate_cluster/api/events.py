"""Writes the Events that `kubectl describe` shows."""

from typing import NamedTuple

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import format_time


class ObjectRef(NamedTuple):
    """Names one Kubernetes object, such as the one that an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"

    @classmethod
    def of_pod(cls, pod: Pod) -> "ObjectRef":
        return cls("v1", "Pod", pod.namespace, pod.name, pod.uid)


def record_event(
    cluster: Cluster, target: ObjectRef, reason: str, message: str, *, warning: bool = True, serial: int | None = None
) -> bool:
    """Create an Event, and return whether it now exists. Calls with the same `serial` create only one.

    A failure is only logged, because losing an Event must not undo or repeat the change that it reports.
    """
    serial = round(cluster.clock.now() * 1e9) if serial is None else serial
    now = format_time(cluster.server_time())
    event = {
        "metadata": {"name": f"{target.name[:200].rstrip('.-')}.{target.uid[:8]}{serial:x}"},
        "involvedObject": {
            "apiVersion": target.api_version,
            "kind": target.kind,
            "namespace": target.namespace,
            "name": target.name,
            "uid": target.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "loadgate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        # Events about cluster-scoped objects live in the default namespace.
        cluster.request("POST", f"/api/v1/namespaces/{target.namespace or 'default'}/events", event, timeout=5)
    except ApiError as error:
        if error.status != 409:
            logs.recurring("cannot record an Event", kind=target.kind, name=target.name, error=error)
            return False
    return True


def events_about(cluster: Cluster, pod: Pod) -> list[str]:
    """Return loadgate's Events on the pod, oldest first."""
    params = {"fieldSelector": f"involvedObject.uid={pod.uid},source=loadgate"}
    found = cluster.json("GET", namespaced("v1", "events", pod.namespace), params=params)["items"]
    return sorted(f"{each.get('lastTimestamp')} {each.get('reason')}: {each.get('message')}" for each in found)
