"""A read-only copy of the Nodes and bound pods, for the reports."""

import threading
import time
from datetime import datetime

import msgspec
from prometheus_client import CollectorRegistry

from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.decoding import decode_node, decode_pod
from loadgate_cluster.api.store import Store, node_key, pod_key
from loadgate_cluster.api.watching import BOUND_PODS, Watch, follow
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod


class _Entry(msgspec.Struct):
    manager: str = ""
    time: datetime | None = None


class _Managed(msgspec.Struct, rename="camel"):
    managed_fields: tuple[_Entry, ...] = ()


class _Object(msgspec.Struct):
    metadata: _Managed


class Mirror:
    def __init__(self, cluster: Cluster, node_labels: str = "") -> None:
        self.cluster = cluster
        # When the API server, by its own clock, took our last write to each node.
        self.written: dict[str, float] = {}
        self._nodes, self._pods = Store(node_key), Store(pod_key)
        self._watches = (
            Watch(cluster, NODES, self._decode_node, self._nodes, labels=node_labels),
            Watch(cluster, PODS, decode_pod, self._pods, fields=BOUND_PODS),
        )
        for watch in self._watches:
            watch.list()

    def follow(self, stop: threading.Event) -> None:
        follow(self._watches, CollectorRegistry(), stop)

    def nodes(self) -> list[Node]:
        return sorted(self._nodes.all(), key=node_key)

    def pods(self) -> list[Pod]:
        return self._pods.all()

    def now(self) -> float:
        """The cluster's time, so that a laptop's wrong clock changes no verdict."""
        skew = self.cluster.clock_skew
        return time.time() - (skew if abs(skew) > 5 else 0)

    def _decode_node(self, raw: msgspec.Raw) -> Node:
        node = decode_node(raw)
        for entry in msgspec.json.decode(raw, type=_Object).metadata.managed_fields:
            if entry.manager == "loadgate" and entry.time:
                self.written[node.name] = entry.time.timestamp()
        return node
