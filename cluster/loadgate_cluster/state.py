"""A read-only copy of the Nodes and bound pods, for the reports."""

import math
import threading
from datetime import datetime
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry

from loadgate_cluster.api.client import NODES, PODS, ApiError, Cluster
from loadgate_cluster.api.objects import decode_node
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.watching import BOUND_PODS, Store, Watch, Watching, node_key, pod_key
from loadgate_cluster.installed import find_table
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import field_manager
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.learning import Table, in_force


class _Entry(msgspec.Struct):
    manager: str = ""
    time: datetime | None = None


class _Managed(msgspec.Struct, rename="camel"):
    managed_fields: tuple[_Entry, ...] = ()


class _Object(msgspec.Struct):
    metadata: _Managed


class Mirror:
    def __init__(self, cluster: Cluster, node_labels: str = "", namespace: str | None = None) -> None:
        self.cluster, self._namespace = cluster, namespace
        # By field manager and node: when the API server, by its own clock, took an annotator's last write.
        self._written: dict[tuple[str, str], float] = {}
        self._table: Table = {}
        self._table_read = -math.inf
        self._nodes, self._pods = Store(node_key), Store(pod_key)
        self._watches: tuple[Watch[Any], ...] = (
            Watch(cluster, NODES, self._decode_node, self._nodes, labels=node_labels),
            Watch(cluster, PODS, decode_pod, self._pods, fields=BOUND_PODS),
        )
        for watch in self._watches:
            watch.list(ahead=True)

    def follow(self, stop: threading.Event) -> None:
        watching = Watching(CollectorRegistry(), stop)
        for watch in self._watches:
            watching.follow(watch)

    def nodes(self) -> list[Node]:
        return sorted(self._nodes.all(), key=node_key)

    def written(self, policy: Policy, node: Node) -> float | None:
        return self._written.get((field_manager(policy.name), node.name))

    def pods(self) -> list[Pod]:
        return self._pods.all()

    def view(self, policy: Policy, now: float, *, without: Pod | None = None) -> LoadView:
        """As the extender would have it just after a start."""
        table = self._current_table(policy.name, policy.sizes.period, now) if policy.sizes else {}
        view = LoadView.of(policy, self.nodes(), self.pods(), now, in_force(policy, table, now))
        if without:
            view.leave_out(without, now)
        return view

    def now(self) -> float:
        return self.cluster.now()

    def _current_table(self, release: str | None, period: float, now: float) -> Table:
        if now - self._table_read >= period:
            try:
                self._table = find_table(self.cluster, self._namespace, release)
            except ApiError:
                if self._table_read == -math.inf:
                    raise  # later, a report that follows the cluster goes on with what it has
            self._table_read = now
        return self._table

    def _decode_node(self, raw: msgspec.Raw) -> Node:
        node = decode_node(raw)
        for entry in msgspec.json.decode(raw, type=_Object).metadata.managed_fields:
            if entry.manager.startswith(field_manager(None)) and entry.time:
                self._written[entry.manager, node.name] = entry.time.timestamp()
        return node
