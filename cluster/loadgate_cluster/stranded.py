"""Pods that wait for a scheduler which is not running. They cannot be moved, so their owners must be told."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Gauge

from loadgate_cluster.api.client import Cluster
from loadgate_cluster.api.events import ObjectRef, warn_about
from loadgate_cluster.runtime.leases import POLL_SECONDS, SchedulerLease
from loadgate_cluster.runtime.service import Tasks
from loadgate_policies.routing import Liveness

# A standby scheduler has taken over by then.
_DEAD_FOR = 8.0
_EVERY = 2.0
_REPEAT_AFTER = 1800  # Events last an hour


class Stranded:
    """The routers and the leading annotator all run this, so that it works while any one does."""

    def __init__(
        self,
        cluster: Cluster,
        lease: SchedulerLease,
        waiting: Callable[[], Iterable[ObjectRef]],
        registry: CollectorRegistry,
    ) -> None:
        """`waiting` gives the scheduler's pods that have no node."""
        self._cluster, self._lease, self._waiting = cluster, lease, waiting
        self._message = (
            f"This pod's scheduler, {lease.name}, is not running, and a pod's schedulerName cannot be changed. "
            "Bring loadgate's scheduler back, or delete the pod: while loadgate's router runs, its replacement goes "
            "to the default scheduler. A Job counts a deleted pod against its backoffLimit."
        )
        self._told: set[tuple[str, int]] = set()
        self._count = Gauge("loadgate_pods_stranded", "Pods that wait for our dead scheduler.", registry=registry)
        live = Gauge("loadgate_scheduler_live", "1 while our scheduler's Lease is being renewed.", registry=registry)
        live.set_function(lambda: lease.liveness() is Liveness.LIVE)

    def start(self, tasks: Tasks) -> None:
        tasks.every(POLL_SECONDS, "reading the scheduler's Lease", self._lease.step)
        tasks.every(_EVERY, "telling stranded pods", self._step)

    def _step(self) -> None:
        pods = list(self._waiting()) if self._lease.has_been(Liveness.DEAD, _DEAD_FOR) else []
        self._count.set(len(pods))
        # All who run this name the Event alike, so the pod gets it once.
        turn = int(self._cluster.now() // _REPEAT_AFTER)
        self._told &= {(pod.uid, turn) for pod in pods}
        for pod in pods:
            if (pod.uid, turn) not in self._told and warn_about(
                self._cluster, pod, reason="SchedulerNotRunning", message=self._message, serial=turn
            ):
                self._told.add((pod.uid, turn))
