"""Stands in for the kubelets: starts bound pods, ends them, and keeps the record of what each really used."""

import math
import random
import sched
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import msgspec

from loadgate_cluster.api.client import PODS, ApiError, Cluster
from loadgate_cluster.api.objects import ObjectMeta, decode_metadata
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.watching import BOUND_PODS, Watch, Watching
from loadgate_lab import manifests
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources

# Of more machines than this, each reports only one core, which spares a small computer's Prometheus.
_FEW_MACHINES = 20


@dataclass
class Machine:
    """The hardware behind a Node. `cpu` and `memory` are the shares that are in use with no pod on it."""

    cpu: float
    memory: float = 0.3
    size: Resources = field(default_factory=lambda: Resources(16, 64 * 2**30))
    labels: dict[str, str] | None = None  # default: instance="<node>"
    noise: float = 0.0  # the standard deviation of CPU from scrape to scrape
    busy: float = 1e4
    idle: float = 1e4


@dataclass(slots=True)
class Run:
    """Records when a pod ran on a node, and what it really used."""

    namespace: str
    name: str
    node: str
    use: Resources
    started: float
    ended: float = math.inf
    sandboxed: bool = False
    state: str = ""  # its series of kube-state-metrics
    _correction: float = 0.0  # the core-seconds by which its earlier use differs from its present use

    def core_seconds(self, until: float) -> float:
        return self.use.cpu * max(0.0, min(until, self.ended) - self.started) + self._correction

    def change_use(self, use: Resources) -> None:
        """Use this much from now on. The pod's counter of CPU time does not jump."""
        self._correction, self.use = self._correction + (self.use.cpu - use.cpu) * (time.time() - self.started), use


class Exporter:
    """Serves the series that node-exporter, cAdvisor and kube-state-metrics would report."""

    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.extra = ""  # more series, in the text format
        self.has_state_metrics = False
        self.runs: Callable[[], Iterable[Run]] = list
        self._lock = threading.Lock()
        self._last, self._chance = time.time(), random.Random(0)
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = exporter.render().encode()
                with suppress(OSError):
                    self.send_response(200)
                    self.send_header("Content-Type", "text/plain; version=0.0.4")
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def render(self) -> str:
        with self._lock:
            now, runs = time.time(), self.runs()
            since, self._last = self._last, now
            core_seconds, memory = defaultdict[str, float](float), defaultdict[str, float](float)
            lines = []
            for run in runs:
                core_seconds[run.node] += run.core_seconds(now) - run.core_seconds(since)
                if run.ended > now:
                    memory[run.node] += run.use.memory
                    lines.append(_pod_series(run, now) + (run.state if self.has_state_metrics else ""))
            for name, machine in list(self.machines.items()):
                own = max(0.0, self._chance.gauss(machine.cpu, machine.noise)) * (now - since)
                busy = min(now - since, own + core_seconds[name] / machine.size.cpu)
                machine.busy += busy
                machine.idle += now - since - busy
                lines.append(_node_series(name, machine, memory[name], every_core=len(self.machines) <= _FEW_MACHINES))
            return "".join(lines) + self.extra


def _node_series(name: str, machine: Machine, pod_memory: float, *, every_core: bool) -> str:
    labels = ",".join(f'{key}="{value}"' for key, value in (machine.labels or {"instance": name}).items())
    available = machine.size.memory * (1 - min(1.0, machine.memory + pod_memory / machine.size.memory))
    cores = range(int(machine.size.cpu) if every_core else 1)
    return "".join(
        f'node_cpu_seconds_total{{{labels},cpu="{core}",mode="idle"}} {machine.idle}\n' for core in cores
    ) + (
        f'node_cpu_seconds_total{{{labels},cpu="0",mode="user"}} {machine.busy}\n'
        f"node_memory_MemTotal_bytes{{{labels}}} {machine.size.memory}\n"
        f"node_memory_MemAvailable_bytes{{{labels}}} {available}\n"
    )


def _pod_series(run: Run, now: float) -> str:
    pod, seen = f'namespace="{run.namespace}",pod="{run.name}",instance="{run.node}"', 0 if run.sandboxed else 1
    return "".join(
        f"container_cpu_usage_seconds_total{{{labels}}} {share * run.core_seconds(now)}\n"
        f"container_memory_working_set_bytes{{{labels}}} {share * run.use.memory}\n"
        for labels, share in ((pod, 1), (f'{pod},container="main",image="pause"', seen))
    )


def state_series(
    namespace: str, name: str, node: str, owner: tuple[str, str], requests: Resources, start: float
) -> str:
    pod = f'namespace="{namespace}",pod="{name}",uid="{name}"'
    return (
        f'kube_pod_info{{{pod},node="{node}",created_by_kind="{owner[0]}",created_by_name="{owner[1]}"}} 1\n'
        f"kube_pod_start_time{{{pod}}} {start:.0f}\n"
    ) + "".join(
        f'kube_pod_container_resource_requests{{{pod},container="main",resource="{resource}"}} {amount}\n'
        for resource, amount in requests._asdict().items()
    )


class _Assigned(NamedTuple):
    pod: Pod
    metadata: ObjectMeta


def _decode(raw: msgspec.Raw) -> _Assigned:
    return _Assigned(decode_pod(raw), decode_metadata(raw))


class Kubelet:
    """Runs every bound pod. From its start, a pod uses what its `lab.example/` annotations say, or its requests."""

    def __init__(self, cluster: Cluster, *, starting: float = 0.0, stopping: float = 0.0) -> None:
        """The delays are the seconds from a binding to the start, and from a deletion to the end."""
        self._cluster, self._starting, self._stopping = cluster, starting, stopping
        self.clock_lag: dict[str, float] = {}  # by node: the seconds by which its clock is behind
        self._runs: dict[str, Run] = {}
        self._factors: dict[tuple[str, str], float] = {}  # for CPU, by namespace and the start of the pods' names
        self._assigned: set[str] = set()
        self._deleted: set[str] = set()
        self._agenda = sched.scheduler(time.time)
        self._requests = ThreadPoolExecutor(4)
        self._stop = threading.Event()
        watching = Watching(stopped=self._stop)
        pods = Watch[_Assigned](cluster, watching, PODS, _decode, lambda each: each.pod.uid, fields=BOUND_PODS)
        pods.subscribe(self._see, lambda each: self._end(each.pod))
        pods.sync()
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def runs(self) -> list[Run]:
        return list(self._runs.copy().values())

    def multiply_cpu(self, namespace: str, prefix: str, factor: float) -> None:
        """Change the use of the pods whose names start with the prefix, and of those that will replace them."""
        self._factors[namespace, prefix] = factor * self._factors.get((namespace, prefix), 1)
        for run in self.runs():
            if run.namespace == namespace and run.name.startswith(prefix) and run.ended == math.inf:
                run.change_use(run.use._replace(cpu=factor * run.use.cpu))

    def crash(self, run: Run) -> None:
        """Put the pod into CrashLoopBackOff, in which it uses next to nothing."""
        run.change_use(Resources(0.05, 2**24))
        path = f"/api/v1/namespaces/{run.namespace}/pods/{run.name}/status"
        self._cluster.request("PATCH", path, manifests.crash_looping(run.started))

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
            self._later(self._starting, partial(self._start, pod, assigned.metadata.annotations or {}))

    def _start(self, pod: Pod, annotations: Mapping[str, str]) -> None:
        if pod.uid in self._deleted:
            return
        cpu = float(annotations.get(manifests.USE_ANNOTATION, pod.requests.cpu))
        factors = self._factors.copy().items()
        cpu *= math.prod(
            by for (space, prefix), by in factors if space == pod.namespace and pod.name.startswith(prefix)
        )
        memory = float(annotations.get(manifests.MEMORY_USE_ANNOTATION, pod.requests.memory))
        run = self._runs[pod.uid] = Run(pod.namespace, pod.name, pod.node, Resources(cpu, memory), time.time())
        _, kind, owner = (pod.siblings or "//").split("/", 2)
        run.state = state_series(pod.namespace, pod.name, pod.node, (kind, owner), pod.requests, run.started)
        run.sandboxed = manifests.SANDBOX_ANNOTATION in annotations
        if manifests.DURATION_ANNOTATION in annotations:
            self._later(float(annotations[manifests.DURATION_ANNOTATION]), partial(self._finish, pod))
        self._cluster.request(
            "PATCH", f"{_path(pod)}/status", manifests.running(run.started - self.clock_lag.get(pod.node, 0))
        )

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
