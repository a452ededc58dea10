"""The annotator's copy of the Nodes, and the one way that it changes them."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import Counter

from loadgate_cluster.client import NODES, ApiError, Cluster
from loadgate_cluster.decoding import decode_node
from loadgate_cluster.watching import Sink, Watch
from loadgate_policies.objects import Node
from loadgate_policies.readings import PREFIX

DEFAULT_PATCH_RATE = 200.0
_ATTEMPTS = 5
_PATCHES = Counter("loadgate_node_patches_total", "Patches of Nodes, by result.", ["result"])

Patch = dict[str, Any]


def annotation_patch(annotations: Mapping[str, str | None]) -> Patch:
    return {"metadata": {"annotations": {PREFIX + name: value for name, value in annotations.items()}}}


class _RateLimit:
    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._lock = threading.Lock()
        self._next = self._paused_until = 0.0

    def wait(self) -> None:
        while True:
            with self._lock:
                turn = max(self._next, self._paused_until, time.monotonic())
                self._next = turn + self._interval
            time.sleep(max(0.0, turn - time.monotonic()))
            if time.monotonic() >= self._paused_until:
                return

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


class NodeStore:
    def __init__(
        self,
        cluster: Cluster,
        *,
        rate: float = DEFAULT_PATCH_RATE,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        self._cluster, self._may_write = cluster, may_write
        self._limit = _RateLimit(rate)
        self._lock = threading.Lock()
        self._nodes: dict[str, Node] = {}
        self.watch = Watch(cluster, NODES, decode_node, Sink(put=self._put, drop=self._drop, keep=self._keep))
        self._results = {result: _PATCHES.labels(result) for result in ("success", "conflict", "throttled", "failure")}

    def all(self) -> list[Node]:
        with self._lock:
            return list(self._nodes.values())

    def update(self, name: str, change: Callable[[Node], Patch | None]) -> Node | None:
        """Patch the node with what `change` makes of it. Returns the patched node, or None if there was no need.

        Every patch names the version that it was computed from. That keeps other owners' taints, and it
        fences a frozen former leader, whose patch would come from a Node that its successor has changed.
        """
        node, attempts = self._nodes.get(name), _ATTEMPTS
        while node is not None and change(node) is not None:
            self._limit.wait()
            if not self._may_write() or (patch := change(node)) is None:
                break
            patch = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": node.version}}
            try:
                return self._patch(node, patch)
            except ApiError as error:
                attempts -= 1
                if error.status == 404:
                    break
                self._results[{409: "conflict", 429: "throttled"}.get(error.status, "failure")].inc()
                if error.status == 429:
                    self._limit.pause(error.retry_after)
                if error.status not in (409, 429) or not attempts:
                    raise
                if error.status == 409:
                    node = self._fetch(name)
        return None

    def _patch(self, node: Node, patch: Patch) -> Node:
        path, params = f"{NODES}/{node.name}", {"fieldManager": "loadgate"}
        patched = decode_node(self._cluster.request("PATCH", path, patch, params=params, timeout=10))
        self._results["success"].inc()
        with self._lock:
            # Unless the watch got there first.
            if (cached := self._nodes.get(node.name)) and cached.version == node.version:
                self._nodes[node.name] = patched
        return patched

    def _fetch(self, name: str) -> Node | None:
        cached = self._nodes.get(name)
        try:
            node = decode_node(self._cluster.request("GET", f"{NODES}/{name}", timeout=10))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        with self._lock:
            if cached and self._nodes.get(name) is cached:
                self._nodes[name] = node
        return node

    def _put(self, node: Node) -> None:
        with self._lock:
            self._nodes[node.name] = node

    def _drop(self, node: Node) -> None:
        with self._lock:
            self._nodes.pop(node.name, None)

    def _keep(self, uids: set[str]) -> None:
        with self._lock:
            self._nodes = {name: node for name, node in self._nodes.items() if node.uid in uids}
