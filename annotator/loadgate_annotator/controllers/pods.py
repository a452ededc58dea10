"""The pods that the controllers go by."""

import time
from collections.abc import Callable
from typing import Any

from loadgate_cluster.api.client import PODS, Cluster
from loadgate_cluster.api.events import ObjectRef
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.watching import LIVE_PODS, Store, Watch, pod_key
from loadgate_policies.annotations.rounds import awaited_nodes
from loadgate_policies.autoscale import Unplaced, waits_for_load
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy

# Brings a watch's store up to date, and says whether it is.
Sync = Callable[[Watch[Any]], bool]


class BoundPods:
    """There may be 50,000, so they are not watched until they are needed."""

    def __init__(self, cluster: Cluster, sync: Sync) -> None:
        self._watch = Watch(cluster, PODS, decode_pod, Store(pod_key), fields=LIVE_PODS, name="bound-pods", gather=1)
        self._sync = sync

    def listed(self) -> bool:
        """The first call starts the watch."""
        return self._sync(self._watch)

    def known(self) -> list[Pod]:
        return self._watch.store.all()

    def if_watched(self) -> list[Pod] | None:
        return self.known() if self._watch.store.synced.is_set() else None


class UnplacedPods:
    """Those of every scheduler that are ready for a node, and since when any have waited for load."""

    def __init__(self, nodes: Store[Node], policy: Callable[[], Policy]) -> None:
        self._nodes, self._policy = nodes, policy
        self._by_uid: dict[str, Unplaced] = {}
        self._waiting: set[str] = set()
        self.store = Store[ConstrainedPod](
            lambda each: pod_key(each.pod),
            wants=lambda each: not (each.pod.finished or each.pod.gated),
            on_put=self._note,
            on_drop=self._forget,
        )

    def all(self) -> list[Unplaced]:
        return list(self._by_uid.copy().values())

    def of(self, scheduler: str) -> list[ObjectRef]:
        pods = (each.pod for each in self.store.all() if each.pod.scheduler == scheduler)
        return [ObjectRef("v1", "Pod", pod.namespace, pod.name, pod.uid) for pod in pods]

    def count_waiting(self) -> int:
        return len(self._waiting)

    def awaited(self, bound: BoundPods) -> set[str]:
        """The nodes whose next reading may let one of them in."""
        if not self._waiting:
            return set()
        waiting = [each.subject.constraints for each in self.all() if each.refused is not None]
        return awaited_nodes(self._policy(), self._nodes.all(), waiting, bound.if_watched(), time.time())

    def _note(self, subject: ConstrainedPod) -> None:
        uid, now = subject.pod.uid, time.time()
        before = self._by_uid.get(uid) or Unplaced(subject, now, None)
        waits = waits_for_load(
            self._policy(),
            subject.pod,
            waited_before=before.refused is not None,
            any_node_tainted=lambda: any(node.has_our_taint for node in self._nodes.all()),
        )
        self._by_uid[uid] = Unplaced(subject, before.seen, (before.refused or now) if waits else None)
        if waits:
            self._waiting.add(uid)
        else:
            self._waiting.discard(uid)

    def _forget(self, subject: ConstrainedPod) -> None:
        del self._by_uid[subject.pod.uid]
        self._waiting.discard(subject.pod.uid)
