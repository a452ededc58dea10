"""The one way in which the annotator changes a Node."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from loadgate_annotator.writing.pacing import RateLimit
from loadgate_cluster.api.client import NODES, ApiError, Cluster
from loadgate_cluster.api.objects import decode_node
from loadgate_cluster.api.watching import Store, Watch, node_key
from loadgate_policies.autoscale import taints_of
from loadgate_policies.model.keys import annotation_of, field_manager
from loadgate_policies.model.nodes import Node

DEFAULT_PATCH_RATE = 200.0
_ATTEMPTS = 5

Patch = dict[str, Any]


def annotation_patch(annotations: Mapping[str, str | None]) -> Patch:
    return {"metadata": {"annotations": {annotation_of(key): value for key, value in annotations.items()}}}


def taint_patch(node: Node, wanted: bool) -> Patch | None:
    if wanted == node.has_our_taint:
        return None
    return {"spec": {"taints": taints_of(node, with_ours=wanted) or None}}


class Patcher:
    def __init__(
        self,
        cluster: Cluster,
        nodes: Store[Node],
        registry: CollectorRegistry | None = None,
        *,
        rate: float = DEFAULT_PATCH_RATE,
        may_write: Callable[[], bool] = lambda: True,
        release: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._cluster, self.nodes, self._may_write, self._release = cluster, nodes, may_write, release
        self._limit = RateLimit(rate)
        patches = Counter("loadgate_node_patches_total", "Patches of Nodes, by result.", ["result"], registry=registry)
        self._results = {result: patches.labels(result) for result in ("success", "conflict", "throttled", "failure")}

    def allowing(self, may_write: Callable[[], bool]) -> "Patcher":
        """One that writes on another condition, under the same rate limit and counters."""
        other = copy.copy(self)
        other._may_write = may_write
        return other

    def update(self, name: str, change: Callable[[Node], Patch | None]) -> Node | None:
        """Patch the node with what `change` makes of it. Returns the patched node, or None if there was no need.

        Every patch names the version that it was computed from. That keeps other owners' taints, and it
        fences a frozen former leader, whose patch would come from a Node that its successor has changed.
        """
        node, attempts = self.nodes.get(name), _ATTEMPTS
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
        path, params = f"{NODES}/{node.name}", {"fieldManager": field_manager(self._release())}
        patched = decode_node(self._cluster.request("PATCH", path, patch, params=params, timeout=10))
        self._results["success"].inc()
        self.nodes.swap(node, patched)
        return patched

    def _fetch(self, name: str) -> Node | None:
        cached = self.nodes.get(name)
        try:
            node = decode_node(self._cluster.request("GET", f"{NODES}/{name}", timeout=10))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        if cached:
            self.nodes.swap(cached, node)
        return node


def listed_nodes(cluster: Cluster) -> Store[Node]:
    """For a command that goes over the Nodes once."""
    nodes = Store(node_key)
    Watch(cluster, NODES, decode_node, nodes).list()
    return nodes
