"""The pods that wait because of load, read from what kube-scheduler wrote in their status."""

import threading
import time
from collections.abc import Callable

from loadgate_cluster.client import PODS, Cluster
from loadgate_cluster.watching import UNBOUND_PODS, Sink, Watch
from loadgate_cluster.workloads import Workload, decode_workload
from loadgate_policies.autoscale import TAINT_KEY
from loadgate_policies.decisions import REASON_PREFIX

# Newer schedulers do not say which taint it was.
_SOME_TAINT = "untolerated taint(s)"


class WaitingPods:
    def __init__(self, cluster: Cluster, any_node_tainted: Callable[[], bool]) -> None:
        self._any_node_tainted = any_node_tainted
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[float, Workload]] = {}
        sink = Sink(put=self._put, drop=self._drop, keep=self._keep)
        self.watch = Watch(cluster, PODS, decode_workload, sink, fields=UNBOUND_PODS)

    def __len__(self) -> int:
        return len(self._waiting)

    def since(self) -> float | None:
        """When the longest-waiting pod was first seen refused."""
        with self._lock:
            return min((since for since, _ in self._waiting.values()), default=None)

    def refused(self) -> list[Workload]:
        """Those that the extender holds back, rather than our taint."""
        with self._lock:
            return [one for _, one in self._waiting.values() if REASON_PREFIX in one.pod.pending_message]

    def _put(self, workload: Workload) -> None:
        pod = workload.pod
        message, known = pod.pending_message, self._waiting.get(pod.uid)
        # Once the hot nodes are tainted the pod never reaches the extender, but load is still why it waits.
        if not pod.finished and (
            REASON_PREFIX in message
            or (known and (TAINT_KEY in message or (_SOME_TAINT in message and self._any_node_tainted())))
        ):
            with self._lock:
                self._waiting[pod.uid] = known[0] if known else time.time(), workload
        else:
            self._drop(workload)

    def _drop(self, workload: Workload) -> None:
        with self._lock:
            self._waiting.pop(workload.uid, None)

    def _keep(self, uids: set[str]) -> None:
        with self._lock:
            self._waiting = {uid: entry for uid, entry in self._waiting.items() if uid in uids}
