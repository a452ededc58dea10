"""Events, for `kubectl describe`."""

import time

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import format_time


def record_on_node(cluster: Cluster, node: Node, *, reason: str, message: str, warning: bool) -> None:
    """Losing an Event must not undo or repeat the change that it tells of, so a failure is only logged."""
    now = format_time(time.time())
    event = {
        "metadata": {"name": f"{node.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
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
        cluster.request("POST", "/api/v1/namespaces/default/events", event, timeout=5)
    except ApiError as error:
        logs.recurring("cannot record an Event", node=node.name, error=error)
