"""Putting the autoscale taint on Nodes and taking it off, from their state alone."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter

from loadgate_annotator.writing.patches import Patch, Patcher, taint_patch
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.events import record_on_node
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.taints import wants_taint

_GIVE_UP = 20  # failures in one pass


def record(cluster: Cluster, node: Node, message: str) -> None:
    """Leave an Event on a Node whose taint has just changed."""
    reason = "LoadTaintAdded" if node.has_our_taint else "LoadTaintRemoved"
    record_on_node(cluster, node, reason=reason, message=message, warning=node.has_our_taint)


class Tainting:
    def __init__(
        self, cluster: Cluster, patcher: Patcher, waiting_since: Callable[[], float | None], registry: CollectorRegistry
    ) -> None:
        self._cluster, self._patcher, self._waiting_since = cluster, patcher, waiting_since
        changes = Counter("loadgate_taint_changes_total", "Taints put on and lifted.", ["change"], registry=registry)
        self._changes = {True: changes.labels("added"), False: changes.labels("removed")}

    def step(self, policy: Policy) -> None:
        since, failures = self._waiting_since(), 0

        def change(node: Node) -> Patch | None:
            return taint_patch(node, wants_taint(policy, node, waiting_since=since, now=time.time()))

        for node in self._patcher.nodes.all():
            try:
                patched = self._patcher.update(node.name, change)
            except ApiError as error:
                logs.recurring("tainting failed", node=node.name, error=error)
                failures += 1
                if failures >= _GIVE_UP:
                    return
                continue
            if patched:
                tainted = patched.has_our_taint
                self._changes[tainted].inc()
                logs.info("taint added" if tainted else "taint lifted", node=node.name)
                record(self._cluster, patched, _explanation(policy, tainted))


def _explanation(policy: Policy, tainted: bool) -> str:
    if tainted:
        return "Over a load threshold while pods wait; tainted so that the autoscaler adds a node"
    if policy.autoscale is None or policy.mode == "shadow":
        return "The policy no longer sets taints"
    return "No fresh reading keeps this node near a load threshold"
