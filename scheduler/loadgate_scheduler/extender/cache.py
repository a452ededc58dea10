"""The extender's memory of the cluster. Watches feed the stores, and the stores the view."""

import threading
from collections.abc import Callable

from loadgate_cluster.api.store import Store, node_key, pod_key
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.entry import Placement
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.recalls.planning import Recalls


class Cache:
    """Hold `lock` to use `view`, `placement` or `recalls`."""

    def __init__(self, policy: Policy, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.lock = threading.Lock()
        self.view = LoadView(policy)
        self.placement = Placement(self.view)
        self.recalls = Recalls(self.view, self.placement)
        self.nodes = Store(node_key, on_put=self._put_node, on_drop=self._drop_node)
        self.pods = Store(pod_key, on_put=self._put_pod, on_drop=self._drop_pod, on_missed=self._miss_pod)

    def ready(self) -> bool:
        return self.nodes.synced.is_set() and self.pods.synced.is_set()

    def set_policy(self, policy: Policy) -> None:
        with self.lock:
            self.view.set_policy(policy, self.clock())

    def advance(self) -> None:
        with self.lock:
            self.view.advance(self.clock())

    def _put_node(self, node: Node) -> None:
        with self.lock:
            self.view.set_node(node, self.clock())

    def _drop_node(self, node: Node) -> None:
        with self.lock:
            self.view.drop_node(node.name)

    def _put_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.set_pod(pod, self.clock())

    def _drop_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.drop_pod(pod, self.clock())

    def _miss_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.drop_pod(pod, self.clock(), witnessed=False)
