"""Events, for `kubectl describe`."""

import time
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.objects import Wire, seconds_of
from loadgate_policies.model.keys import gives_our_reason
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import format_time


class ObjectRef(NamedTuple):
    """What an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class _Seen(Wire, frozen=True):
    message: str = ""
    event_time: datetime | None = None
    first_timestamp: datetime | None = None


def first_refusal(cluster: Cluster, pod: Pod, release: str | None) -> float | None:
    """When the scheduler first reported our refusal of the pod. Events last an hour, and we may not be let see them."""
    path, params = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/events", f"involvedObject.uid={pod.uid}"
    try:
        events = [msgspec.json.decode(raw, type=_Seen) for raw in cluster.items(path, {"fieldSelector": params})]
    except ApiError:
        return None
    ours = (event for event in events if gives_our_reason(release, event.message))
    return min(filter(None, (seconds_of(event.event_time or event.first_timestamp) for event in ours)), default=None)


def record_on_node(cluster: Cluster, node: Node, *, reason: str, message: str, warning: bool) -> None:
    subject = ObjectRef("v1", "Node", "", node.name, node.uid)
    _record(cluster, subject, "Warning" if warning else "Normal", reason, message, time.time_ns())


def warn_about(cluster: Cluster, subject: ObjectRef, *, reason: str, message: str, serial: int) -> bool:
    """Once for each `serial`. Returns whether the Event is there."""
    return _record(cluster, subject, "Warning", reason, message, serial)


def _record(cluster: Cluster, subject: ObjectRef, kind: str, reason: str, message: str, serial: int) -> bool:
    """Losing an Event must not undo or repeat the change that it tells of, so a failure is only logged."""
    now = format_time(cluster.now())
    event = {
        "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{subject.uid[:8]}{serial:x}"},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": "loadgate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        # Events about cluster-scoped objects live in the default namespace.
        cluster.request("POST", f"/api/v1/namespaces/{subject.namespace or 'default'}/events", event, timeout=5)
    except ApiError as error:
        if error.status != 409:
            logs.recurring("cannot record an Event", kind=subject.kind, name=subject.name, error=error)
            return False
    return True
