"""Putting the autoscale taint on Nodes and taking it off, from their state alone."""

import time
from collections.abc import Callable

from prometheus_client import Counter

from loadgate_annotator.nodes import NodeStore, Patch
from loadgate_cluster import logs
from loadgate_cluster.client import ApiError, Cluster
from loadgate_policies.autoscale import TAINT, TAINT_KEY, is_tainted, wants_taint
from loadgate_policies.objects import Node
from loadgate_policies.policy import Policy
from loadgate_policies.readings import format_time

_CHANGES = Counter("loadgate_taint_changes_total", "Taints put on and lifted.", ["change"])
_GIVE_UP = 20  # failures in one pass


def taint_patch(node: Node, wanted: bool) -> Patch | None:
    """`spec.taints` is replaced as a whole, so everyone else's are sent back as they were."""
    if wanted == is_tainted(node):
        return None
    others = [taint for taint in node.taints if taint.get("key") != TAINT_KEY]
    return {"spec": {"taints": [*others, TAINT] if wanted else others or None}}


def record(cluster: Cluster, node: Node, message: str) -> None:
    """Leave an Event on the Node. Losing one must not undo or repeat the change."""
    tainted, now = is_tainted(node), format_time(time.time())
    event = {
        "metadata": {"name": f"{node.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "type": "Warning" if tainted else "Normal",
        "reason": "LoadTaintAdded" if tainted else "LoadTaintRemoved",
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


class Tainting:
    def __init__(self, cluster: Cluster, store: NodeStore, waiting_since: Callable[[], float | None]) -> None:
        self._cluster, self._store, self._waiting_since = cluster, store, waiting_since
        self._changes = {True: _CHANGES.labels("added"), False: _CHANGES.labels("removed")}

    def step(self, policy: Policy) -> None:
        since, failures = self._waiting_since(), 0

        def change(node: Node) -> Patch | None:
            return taint_patch(node, wants_taint(policy, node, waiting_since=since, now=time.time()))

        for node in self._store.all():
            try:
                patched = self._store.update(node.name, change)
            except ApiError as error:
                logs.recurring("tainting failed", node=node.name, error=error)
                failures += 1
                if failures >= _GIVE_UP:
                    return
                continue
            if patched:
                tainted = is_tainted(patched)
                self._changes[tainted].inc()
                logs.info("taint added" if tainted else "taint lifted", node=node.name)
                record(self._cluster, patched, _explanation(policy, tainted))


def _explanation(policy: Policy, tainted: bool) -> str:
    if tainted:
        return "Over a load threshold while pods wait; tainted so that the autoscaler adds a node"
    if policy.autoscale is None or policy.mode == "shadow":
        return "The policy no longer sets taints"
    return "No fresh reading keeps this node near a load threshold"
