"""Stands in for the kubelets: starts bound pods, ends them, and keeps the record of what each really used."""

import sched
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from prometheus_client import CollectorRegistry

from loadgate_cluster.api.client import PODS, ApiError, Cluster
from loadgate_cluster.api.decoding.pods import decode_pod
from loadgate_cluster.api.store import Store
from loadgate_cluster.api.watching import BOUND_PODS, Watch, Watching
from loadgate_lab import manifests
from loadgate_lab.exporter import Run
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources


class _Metadata(msgspec.Struct, rename="camel"):
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    deletion_timestamp: str | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Assigned(NamedTuple):
    pod: Pod
    metadata: _Metadata


def _decode(raw: msgspec.Raw) -> _Assigned:
    return _Assigned(decode_pod(raw), msgspec.json.decode(raw, type=_Object).metadata)


class Kubelet:
    """A pod uses its requests, or what its `lab.example/` annotations say, from the moment that it is started."""

    def __init__(self, cluster: Cluster, *, starting: float = 0.0, stopping: float = 0.0) -> None:
        """The delays are the seconds from a binding to the start, and from a deletion to the end."""
        self._cluster, self._starting, self._stopping = cluster, starting, stopping
        self._runs: dict[str, Run] = {}
        self._assigned: set[str] = set()
        self._deleted: set[str] = set()
        self._agenda = sched.scheduler(time.time)
        self._requests = ThreadPoolExecutor(4)
        self._stop = threading.Event()
        store = Store[_Assigned](lambda each: each.pod.uid, on_put=self._see, on_drop=lambda each: self._end(each.pod))
        Watching(CollectorRegistry(), self._stop).follow(Watch(cluster, PODS, _decode, store, fields=BOUND_PODS))
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def runs(self) -> list[Run]:
        return list(self._runs.copy().values())

    def _work(self) -> None:
        while not self._stop.wait(0.02):
            self._agenda.run(blocking=False)
        self._requests.shutdown(cancel_futures=True)

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        def attempt() -> None:
            with suppress(ApiError):  # the pod has gone meanwhile
                action()

        self._agenda.enter(seconds, 0, self._requests.submit, (attempt,))

    def _see(self, assigned: _Assigned) -> None:
        pod = assigned.pod
        if assigned.metadata.deletion_timestamp and pod.uid not in self._deleted:
            self._deleted.add(pod.uid)
            self._later(self._stopping, partial(self._remove, pod))
        elif pod.uid not in self._assigned:
            self._assigned.add(pod.uid)
            self._later(self._starting, partial(self._start, pod, assigned.metadata.annotations))

    def _start(self, pod: Pod, annotations: Mapping[str, str]) -> None:
        if pod.uid in self._deleted:
            return
        cpu = float(annotations.get(manifests.USE_ANNOTATION, pod.requests.cpu))
        memory = float(annotations.get(manifests.MEMORY_USE_ANNOTATION, pod.requests.memory))
        run = self._runs[pod.uid] = Run(pod.namespace, pod.name, pod.node, Resources(cpu, memory), time.time())
        if manifests.DURATION_ANNOTATION in annotations:
            self._later(float(annotations[manifests.DURATION_ANNOTATION]), partial(self._finish, pod))
        self._cluster.request("PATCH", f"{_path(pod)}/status", manifests.running(run.started))

    def _finish(self, pod: Pod) -> None:
        self._end(pod)
        run = self._runs[pod.uid]
        self._cluster.request("PATCH", f"{_path(pod)}/status", manifests.succeeded(run.started, run.ended))

    def _remove(self, pod: Pod) -> None:
        self._end(pod)
        self._cluster.request("DELETE", _path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}})

    def _end(self, pod: Pod) -> None:
        self._deleted.add(pod.uid)
        if run := self._runs.get(pod.uid):
            run.ended = min(run.ended, time.time())


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
