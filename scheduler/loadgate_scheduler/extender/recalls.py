"""Carries out the recalls that `policies` plans, by changing the waiting pods. It runs apart from the requests."""

import math
import re
from collections import deque

from prometheus_client import CollectorRegistry, Counter

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError
from loadgate_cluster.api.pods import decode_wire_pod, to_pod
from loadgate_policies.model.keys import RECALLED, REFUSED_AT, annotation_of, field_manager
from loadgate_policies.model.readings import format_time
from loadgate_policies.waiting.recalls import MAX_FOLLOWED, Recall
from loadgate_scheduler.extender.memory import Memory

RECALL_STEP = 0.2
_ROUND = 1.0  # each waiting pod is planned for at most this often
# One step spends at most a tenth of its time planning, and writes as many pods as the scheduler would in that time.
_PLANNING = RECALL_STEP / 10
_WRITES = 10
_PAUSE_AFTER_FAILURE = 2.0
_PAUSE_WITHOUT_PERMISSION = 30.0
_BY_RBAC = re.compile(r"cannot \w+ resource")
_REJECTIONS = (400, 403, 422)  # as from an admission webhook


class RecallController:
    def __init__(self, memory: Memory, registry: CollectorRegistry) -> None:
        self._memory, self._planner = memory, memory.cycle.recalls
        self._cluster, self._clock, self._nominated = memory.state.cluster, memory.clock, memory.state.nominated_pods
        self._queue: deque[str] = deque(maxlen=MAX_FOLLOWED)  # the uids of the pods to plan for
        self._round_began = self._paused_until = -math.inf
        self._once = logs.Once()
        self._serial = 0
        self._withdrawn: set[tuple[str, float]] = set()
        recalls = Counter("loadgate_recalls_total", "Changes to waiting pods, by kind.", ["kind"], registry=registry)
        self._counters = {kind: recalls.labels(kind) for kind in ("retry", "nomination", "withdrawal", "failure")}

    def step(self) -> None:
        """Plan for the next few waiting pods, and change those that need it. Call it every `RECALL_STEP`."""
        self._fill_queue()
        if self._is_paused() or (not self._nominated.sync() and self._planner.may_nominate):
            return
        nominated = self._nominated.all()
        preempting_on = {pod.nominated for pod in nominated if not pod.has_our_nomination}
        with self._memory.lock:
            abandoned = self._planner.abandoned(nominated, self._clock.now())
        # Each is tried once, so that a pod whose patch is rejected does not hold up the others.
        self._withdrawn &= {(each.pod.uid, each.pod.wait.recalled_at) for each in abandoned}
        for withdrawal in abandoned:
            key = withdrawal.pod.uid, withdrawal.pod.wait.recalled_at
            if key not in self._withdrawn and not self._is_paused():
                self.try_to_write(withdrawal)
                if not self._is_paused():
                    self._withdrawn.add(key)
        planning, writes = 0.0, 0
        while self._queue and planning < _PLANNING and writes < _WRITES and not self._is_paused():
            began = self._clock.cpu_time()
            with self._memory.lock:
                recall = self._planner.plan(self._queue.popleft(), self._clock.now(), preempting_on)
            planning += self._clock.cpu_time() - began
            if recall:
                writes += self.try_to_write(recall)

    def try_to_write(self, recall: Recall) -> bool:
        """Change the pod, and return whether that took a write."""
        try:
            return self._write(recall)
        except ApiError as error:
            self._recover(recall, error)
            return False

    def _is_paused(self) -> bool:
        return self._clock.monotonic() < self._paused_until

    def _fill_queue(self) -> None:
        """Put the pods that have just begun to wait first, and begin a new round if the last one is done."""
        now = self._clock.monotonic()
        with self._memory.lock:
            newcomers = self._planner.take_newcomers()
            self._queue.extendleft(reversed(newcomers))
            if len(self._queue) == len(newcomers) and now - self._round_began >= _ROUND:
                self._round_began = now
                self._queue.extend(self._planner.begin_round(self._clock.now()))

    def _write(self, recall: Recall) -> bool:
        path = f"/api/v1/namespaces/{recall.pod.namespace}/pods/{recall.pod.name}"
        wire = decode_wire_pod(self._cluster.request("GET", path, timeout=5))
        pod = to_pod(wire)
        if not wire.metadata or pod.uid != recall.pod.uid or pod.node or pod.nominated not in ("", recall.earlier):
            self._stop_following(recall)
            return False
        if not (recall.retry or pod.nominated or recall.refused_at):
            return False
        policy, self._serial = self._memory.cycle.view.policy, self._serial + 1
        # The annotation tells our nomination from the scheduler's. Before Kubernetes 1.32, it also causes the retry.
        value = ",".join(filter(None, (str(self._serial), format_time(self._clock.now()), recall.nominate)))
        notes = {RECALLED: value} if recall.retry or pod.nominated else {}
        notes |= {REFUSED_AT: format_time(recall.refused_at)} if recall.refused_at else {}
        annotations = {annotation_of(policy.key(name)): text for name, text in notes.items()}
        # The patch names the version that was read, so it cannot overwrite a preemption that has begun since.
        metadata = {"resourceVersion": wire.metadata.resource_version, "annotations": annotations}
        patch = {"metadata": metadata, "status": {"nominatedNodeName": recall.nominate or None}}
        params = {"fieldManager": field_manager(policy.name)}
        self._cluster.request("PATCH", f"{path}/status", patch, params=params, timeout=5)
        if RECALLED in notes:
            self._counters["nomination" if recall.nominate else "retry" if recall.retry else "withdrawal"].inc()
        return True

    def _recover(self, recall: Recall, error: ApiError) -> None:
        if error.status == 404:
            self._stop_following(recall)
            return
        if error.status == 409:
            self._cancel(recall, pause=0)
            return
        self._counters["failure"].inc()
        if error.status == 403 and _BY_RBAC.search(error.detail):
            self._once.warning("cannot recall waiting pods, so they wait for the annotator's nudge", error=error)
            self._queue.clear()
            self._cancel(recall, pause=_PAUSE_WITHOUT_PERMISSION)
            return
        logs.recurring("recalling a pod failed", pod=f"{recall.pod.namespace}/{recall.pod.name}", error=error)
        # Whatever rejected this one pod would do so again, and must not hold up the others.
        if error.status not in _REJECTIONS:
            self._cancel(recall, pause=_PAUSE_AFTER_FAILURE)

    def _cancel(self, recall: Recall, *, pause: float) -> None:
        self._paused_until = self._clock.monotonic() + pause
        with self._memory.lock:
            self._planner.cancel(recall)

    def _stop_following(self, recall: Recall) -> None:
        with self._memory.lock:
            self._planner.stop_following(recall.pod.uid)
