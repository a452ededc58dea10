"""The extender's memory of the cluster, fed by watches of Nodes and bound pods."""

import threading
import time

from prometheus_client import Counter

from loadgate_cluster.client import NODES, PODS, Cluster
from loadgate_cluster.decoding import decode_node, decode_pod
from loadgate_cluster.watching import BOUND_PODS, Sink, Watch
from loadgate_policies.objects import Node, Pod
from loadgate_policies.policy import Policy
from loadgate_policies.view import LoadView

_BOUND = Counter("loadgate_pods_bound_total", "Pods of our scheduler that were seen to get a node.")


class Cache:
    """Hold `lock` to use `view`."""

    def __init__(self, policy: Policy) -> None:
        self.view = LoadView(policy)
        self.lock = threading.Lock()
        self.has_nodes = False
        self.has_pods = False

    def watch(self, cluster: Cluster, scheduler_name: str, stop: threading.Event) -> None:
        def count(pod: Pod) -> None:
            if pod.scheduler == scheduler_name:
                _BOUND.inc()

        nodes = Sink(put=self.put_node, drop=self._drop_node, keep=self.keep_nodes)
        # Provisional places cover for pods that are reported a little late.
        pods = Sink(put=self._put_pod, drop=self._drop_pod, keep=self._keep_pods, added=count, gather=0.05)
        Watch(cluster, NODES, decode_node, nodes).start(stop)
        Watch(cluster, PODS, decode_pod, pods, fields=BOUND_PODS).start(stop)

    def set_policy(self, policy: Policy) -> None:
        with self.lock:
            self.view.set_policy(policy, time.time())

    def advance(self) -> None:
        with self.lock:
            self.view.advance(time.time())

    def put_node(self, node: Node) -> None:
        with self.lock:
            self.view.set_node(node, time.time())

    def _drop_node(self, node: Node) -> None:
        with self.lock:
            self.view.drop_node(node.name)

    def keep_nodes(self, uids: set[str]) -> None:
        with self.lock:
            for name in [name for name, load in self.view.loads.items() if load.node.uid not in uids]:
                self.view.drop_node(name)
            self.has_nodes = True

    def _put_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.set_pod(pod, time.time())

    def _drop_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.drop_pod(pod, time.time())

    def _keep_pods(self, uids: set[str]) -> None:
        with self.lock:
            self.view.keep_pods(uids, time.time())
            self.has_pods = True
