"""Calling waiting pods back, away from the requests."""

import math
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from loadgate_cluster import logs
from loadgate_cluster.api.client import PODS, ApiError, Cluster
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.watching import NOMINATED_PODS, Store, Watch, pod_key
from loadgate_policies.model.keys import RECALLED, annotation_of, field_manager
from loadgate_policies.model.readings import format_time
from loadgate_policies.waiting.recalls import MAX_WAITERS, Call
from loadgate_scheduler.extender.cache import Cache

STEP = 0.2
_ROUND = 1.0  # each waiting pod is looked at this often, at most
# Of one step: a tenth goes to planning, and there are as many writes as the scheduler allows itself.
_PLANNING = STEP / 10
_WRITES = 10
_AFTER_FAILURE = 2.0
_WITHOUT_RIGHT = 30.0
_BY_RBAC = re.compile(r"cannot \w+ resource")
_OBJECTIONS = (400, 403, 422)  # as from an admission webhook


class Recalling:
    def __init__(
        self, cache: Cache, cluster: Cluster, follow: Callable[[Watch[Any]], bool], registry: CollectorRegistry
    ) -> None:
        self._cache, self._cluster, self._follow = cache, cluster, follow
        self._nominated = Watch(cluster, PODS, decode_pod, Store(pod_key), fields=NOMINATED_PODS, name="nominated-pods")
        self._turns: deque[str] = deque(maxlen=MAX_WAITERS)
        self._round_began = self._paused_until = -math.inf
        self._once = logs.Once()
        self._serial = 0
        calls = Counter("loadgate_recalls_total", "Changes to waiting pods, by kind.", ["kind"], registry=registry)
        self._calls = {kind: calls.labels(kind) for kind in ("retry", "nomination", "withdrawal", "failure")}

    def step(self) -> None:
        """Call it every `STEP`."""
        cache = self._cache
        self._line_up()
        if not self._turns or time.monotonic() < self._paused_until:
            return
        if cache.recalls.may_nominate and not self._follow(self._nominated):
            return
        reserved, planning, writes = self._reserved(), 0.0, 0
        while self._turns and planning < _PLANNING and writes < _WRITES and time.monotonic() >= self._paused_until:
            began = time.thread_time()
            with cache.lock:
                call = cache.recalls.plan(self._turns.popleft(), cache.clock(), reserved)
            planning += time.thread_time() - began
            if call:
                writes += self._make(call)

    def _line_up(self) -> None:
        cache, now = self._cache, time.monotonic()
        with cache.lock:
            newcomers = cache.recalls.take_newcomers()
            self._turns.extendleft(reversed(newcomers))
            if len(self._turns) == len(newcomers) and now - self._round_began >= _ROUND:
                self._round_began = now
                self._turns.extend(cache.recalls.begin_round(cache.clock()))

    def _reserved(self) -> set[str]:
        """The nodes on which a preemption is making room for another pod."""
        with self._cache.lock:
            return {pod.nominated for pod in self._nominated.store.all() if not self._cache.recalls.is_ours(pod)}

    def _make(self, call: Call) -> bool:
        """Returns whether the pod was written."""
        try:
            return self._change(call)
        except ApiError as error:
            self._recover(call, error)
            return False

    def _change(self, call: Call) -> bool:
        """The patch names the version that was read, so it cannot overwrite a preemption that began since."""
        path = f"/api/v1/namespaces/{call.pod.namespace}/pods/{call.pod.name}"
        found = self._cluster.json("GET", path, timeout=5)
        metadata, nominated = found["metadata"], found.get("status", {}).get("nominatedNodeName", "")
        waits = metadata["uid"] == call.pod.uid and not found["spec"].get("nodeName")
        if not waits or nominated not in ("", call.earlier):
            self._forget(call)
            return False
        if not (call.retry or nominated):
            return False
        policy = self._cache.view.policy
        changes = {"resourceVersion": metadata["resourceVersion"]}
        if call.retry:
            # Before 1.32, a change of status alone retries nothing.
            self._serial += 1
            value = f"{self._serial},{format_time(self._cache.clock())}"
            changes["annotations"] = {annotation_of(policy.key(RECALLED)): value}
        patch = {"metadata": changes, "status": {"nominatedNodeName": call.nominate or None}}
        params = {"fieldManager": field_manager(policy.name)}
        self._cluster.request("PATCH", f"{path}/status", patch, params=params, timeout=5)
        self._calls["nomination" if call.nominate else "retry" if call.retry else "withdrawal"].inc()
        return True

    def _recover(self, call: Call, error: ApiError) -> None:
        if error.status == 404:
            self._forget(call)
            return
        if error.status == 409:
            self._call_off(call, pause=0)
            return
        self._calls["failure"].inc()
        if error.status == 403 and _BY_RBAC.search(error.detail):
            self._once.warning("cannot call waiting pods back, so they wait for the annotator's nudge", error=error)
            self._turns.clear()
            self._call_off(call, pause=_WITHOUT_RIGHT)
            return
        logs.recurring("calling a pod back failed", pod=f"{call.pod.namespace}/{call.pod.name}", error=error)
        # What objects to this pod alone would do so again, and must hold up no other.
        if error.status not in _OBJECTIONS:
            self._call_off(call, pause=_AFTER_FAILURE)

    def _call_off(self, call: Call, *, pause: float) -> None:
        self._paused_until = time.monotonic() + pause
        with self._cache.lock:
            self._cache.recalls.call_off(call)

    def _forget(self, call: Call) -> None:
        with self._cache.lock:
            self._cache.recalls.forget(call.pod.uid)
