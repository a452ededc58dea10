"""Carries out the recalls that `policies` plans, by changing the waiting pods. It runs apart from the requests."""

from collections import deque

from cachetools import LRUCache
from prometheus_client import CollectorRegistry, Counter

from loadgate_cluster import logs
from loadgate_cluster.api.client import PODS, ApiError
from loadgate_cluster.api.pods import decode_pod, decode_wire_pod, to_pod
from loadgate_cluster.api.watching import UNBOUND_PODS, UNFINISHED_PODS
from loadgate_policies.model.keys import RECALLED, REFUSED_AT, annotation_of, field_manager
from loadgate_policies.model.readings import format_time
from loadgate_policies.waiting.recalls import MAX_FOLLOWED, Recall
from loadgate_scheduler.extender.state import ExtenderState

RECALL_STEP = 0.2
ROUND = 1.0  # each waiting pod is planned for at most this often
# One step spends at most a tenth of its time planning, and writes as many pods as the scheduler would in that time.
_PLANNING = RECALL_STEP / 10
_WRITES = 10
_PAUSE_AFTER_FAILURE = 2.0
_FAILED = "cannot recall a waiting pod, so it waits for the scheduler's own retry"
_REJECTIONS = (400, 403, 422)  # from an admission webhook, or for lack of the permission


class RecallController:
    def __init__(self, extender: ExtenderState, registry: CollectorRegistry) -> None:
        self._extender, self._planner = extender, extender.cycle.recalls
        self._cluster, self._clock = extender.watched.cluster, extender.clock
        self._nominated = extender.watched.nominated_pods
        self._queue: deque[str] = deque(maxlen=MAX_FOLLOWED)  # the uids of the pods to plan for
        self._has_adopted = False
        self._serial = 0
        self._withdrawn = LRUCache[str, float](MAX_FOLLOWED)  # by pod uid, the time of the nomination
        recalls = Counter("loadgate_recalls_total", "Changes to waiting pods, by kind.", ["kind"], registry=registry)
        self._counters = {kind: recalls.labels(kind) for kind in ("retry", "nomination", "withdrawal", "failure")}

    def begin_round(self) -> None:
        """Queue every waiting pod for planning, if the last round is done. Call it every `ROUND`."""
        if not self._has_adopted:
            self._adopt_pending_pods()
        with self._extender.lock:
            if not self._queue:
                self._queue.extend(self._planner.begin_round(self._clock.now()))
            if self._planner.follows_a_claim():  # Most extenders never need the volumes, and save that memory.
                self._extender.watched.volumes.sync()

    def step(self) -> float | None:
        """Plan for the next few waiting pods, and change those that need it. Call it every `RECALL_STEP`."""
        if not self._nominated.sync() and self._planner.may_nominate:
            return None
        nominated = self._nominated.all()
        preempting_on = {pod.nominated for pod in nominated if not pod.has_our_nomination}
        with self._extender.lock:
            self._queue.extendleft(reversed(self._planner.take_newcomers()))
            preempting_on |= self._extender.cycle.preemptions.nodes()
            abandoned = self._planner.abandoned(nominated, self._clock.now())
        for withdrawal in abandoned:
            # Each is tried once, so that a pod whose patch is rejected does not hold up the others.
            if self._withdrawn.get(withdrawal.pod.uid) != withdrawal.pod.wait.recalled_at:
                if not self._carry_out(withdrawal):
                    return _PAUSE_AFTER_FAILURE
                self._withdrawn[withdrawal.pod.uid] = withdrawal.pod.wait.recalled_at
        planning, writes = 0.0, 0
        while self._queue and planning < _PLANNING and writes < _WRITES:
            began = self._clock.cpu_time()
            with self._extender.lock:
                recall = self._planner.plan(self._queue.popleft(), self._clock.now(), preempting_on)
            planning, writes = planning + self._clock.cpu_time() - began, writes + (recall is not None)
            if recall and not self._carry_out(recall):
                return _PAUSE_AFTER_FAILURE
        return None

    def _carry_out(self, recall: Recall) -> bool:
        """Change the pod. Return False if the API server is in trouble, so that other pods should wait."""
        try:
            self._write(recall)
        except ApiError as error:
            return self._recover(recall, error)
        return True

    def _adopt_pending_pods(self) -> None:
        """Follow the pods that an earlier extender refused. Otherwise their next try could take five minutes."""
        for raw in self._cluster.items(PODS, {"fieldSelector": f"{UNBOUND_PODS},{UNFINISHED_PODS}"}):
            pod = decode_pod(raw)
            with self._extender.lock:
                self._extender.cycle.adopt(pod, self._clock.now())
        self._has_adopted = True

    def _write(self, recall: Recall) -> None:
        path = f"/api/v1/namespaces/{recall.pod.namespace}/pods/{recall.pod.name}"
        wire = decode_wire_pod(self._cluster.request("GET", path, timeout=5))
        pod = to_pod(wire)
        if not wire.metadata or pod.uid != recall.pod.uid or pod.node or pod.nominated not in ("", recall.earlier):
            self._stop_following(recall)
            return
        if not (recall.retry or pod.nominated or recall.refused_at):
            return
        policy, self._serial = self._extender.cycle.view.policy, self._serial + 1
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

    def _recover(self, recall: Recall, error: ApiError) -> bool:
        """Handle a failed recall, and return whether its cause concerns only this pod."""
        if error.status == 404:
            self._stop_following(recall)
            return True
        if error.status != 409:
            self._counters["failure"].inc()
            logs.recurring(_FAILED, pod=f"{recall.pod.namespace}/{recall.pod.name}", error=error)
        # Whatever rejected this pod's patch would do so again, so the pod is left until the scheduler's next try.
        if error.status not in _REJECTIONS:
            with self._extender.lock:
                self._planner.cancel(recall)
        return error.status in (409, *_REJECTIONS)

    def _stop_following(self, recall: Recall) -> None:
        with self._extender.lock:
            self._planner.stop_following(recall.pod.uid)
