"""A read-only copy of the Nodes and bound pods, for the reports."""

import threading
import time
from datetime import datetime
from typing import Generic

import msgspec

from loadgate_cluster.client import NODES, PODS, Cluster
from loadgate_cluster.decoding import decode_node, decode_pod
from loadgate_cluster.watching import BOUND_PODS, Sink, T, Watch
from loadgate_policies.objects import Node, Pod


class _Entry(msgspec.Struct):
    manager: str = ""
    time: datetime | None = None


class _Managed(msgspec.Struct, rename="camel"):
    managed_fields: tuple[_Entry, ...] = ()


class _Object(msgspec.Struct):
    metadata: _Managed


class _Table(Generic[T]):
    def __init__(self) -> None:
        self.by_uid: dict[str, T] = {}
        self.sink = Sink(put=self._put, drop=self._drop, keep=self._keep)

    def _put(self, item: T) -> None:
        self.by_uid[item.uid] = item

    def _drop(self, item: T) -> None:
        self.by_uid.pop(item.uid, None)

    def _keep(self, uids: set[str]) -> None:
        self.by_uid = {uid: item for uid, item in self.by_uid.items() if uid in uids}


class Mirror:
    def __init__(self, cluster: Cluster, node_labels: str = "") -> None:
        self.cluster = cluster
        # When the API server, by its own clock, took our last write to each node.
        self.written: dict[str, float] = {}
        self._nodes, self._pods = _Table[Node](), _Table[Pod]()
        self._watches = (
            Watch(cluster, NODES, self._decode_node, self._nodes.sink, labels=node_labels),
            Watch(cluster, PODS, decode_pod, self._pods.sink, fields=BOUND_PODS),
        )
        for watch in self._watches:
            watch.list()

    def follow(self, stop: threading.Event) -> None:
        for watch in self._watches:
            watch.start(stop)

    def nodes(self) -> list[Node]:
        return sorted(self._nodes.by_uid.copy().values(), key=lambda node: node.name)

    def pods(self) -> list[Pod]:
        return list(self._pods.by_uid.copy().values())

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
