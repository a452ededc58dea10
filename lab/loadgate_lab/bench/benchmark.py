"""Holds what the benchmarks share: a populated lab, background churn and the record of figures."""

import http.client
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from loadgate_cluster.api.client import NODES, ApiError
from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.kubelet import Machine
from loadgate_lab.lab import Lab, Service
from loadgate_lab.presets import lasting_policy, paced_policy
from loadgate_lab.processes import Process, free_port, local_session, wait_for
from loadgate_policies.errors import Failure
from loadgate_policies.model.keys import PREFIX
from loadgate_policies.model.quantities import format_duration
from loadgate_policies.model.readings import Reading, format_reading
from loadgate_policies.shortcuts import BURST_GAP

# The standard deviation of a node's CPU from one scrape to the next, under steady load.
NOISE = 0.02
_LARGE_PROGRAMS = ("etcd", "kube-apiserver", "prometheus")


class Figure(msgspec.Struct):
    part: str
    name: str
    value: float
    unit: str


class Settings(msgspec.Struct, rename="camel", kw_only=True):
    nodes: int
    pods: int
    rounds: int
    burst: int
    period: float
    soak: float


def load_annotations(index: int, drift: float = 0.0) -> dict[str, str]:
    """Return the readings that the node with this index usually has, with `drift` added to its CPU."""
    return readings(population.cpu_of(index) + drift, 0.2 + index % 40 / 100)


def readings(cpu: float, memory: float) -> dict[str, str]:
    """Return a node's annotations for these loads, as measured just now."""
    values = {"cpu": cpu, "memory": memory}
    return {PREFIX + name: format_reading(Reading(value, time.time())) for name, value in values.items()}


def peak_memory(process: Process) -> float:
    """Return the peak resident memory in MiB. Only Linux records a peak, so elsewhere this is the present size."""
    with suppress(OSError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return psutil.Process(process.pid).memory_info().rss / 2**20


def private_memory(process: Process) -> float:
    """Return the resident MiB without mapped files, whose pages the kernel may drop and so hide a leak."""
    memory = psutil.Process(process.pid).memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 2**20


def cpu_seconds(process: Process) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


@contextmanager
def repeated(step: Callable[[int], None], *, per_second: float) -> Iterator[None]:
    """Call `step` with 0, 1, 2 and so on in the background, at most at this rate, until the block ends."""
    stop = threading.Event()

    def run() -> None:
        serial, began = 0, time.monotonic()
        while not stop.wait(max(0.0, began + serial / per_second - time.monotonic())):
            step(serial)
            serial += 1

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Caller:
    """Calls filter and prioritize over one connection, as the scheduler does."""

    def __init__(self, service: Service, candidates: int, nodes: int) -> None:
        self._connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=60)
        self._bodies: list[dict[str, Any]] = []
        for turn in range(50):
            names = [population.node_name((turn * candidates + n) % nodes) for n in range(candidates)]
            pod = population.pod(f"asking-{turn}", "default", size=turn)
            self._bodies.append({"Pod": pod, "Nodes": None, "NodeNames": names})
        self._turn = 0

    def call(self) -> float:
        """Filter a pod's nodes, have those that are left scored, and return the seconds that both calls took."""
        self._turn += 1
        body, seconds = self._bodies[self._turn % len(self._bodies)], 0.0
        for verb in ("/filter", "/prioritize"):
            encoded, began = msgspec.json.encode(body), time.perf_counter()
            self._connection.request("POST", verb, encoded)
            reply = (response := self._connection.getresponse()).read()
            seconds += time.perf_counter() - began
            if response.status != 200:
                raise Failure(f"{verb} answered {response.status}")
            if verb == "/filter":
                body = body | {"NodeNames": msgspec.json.decode(reply)["NodeNames"]}
        return seconds

    def call_after_a_gap(self) -> float:
        """Do the same outside a burst, in which the extender would leave only one node to score."""
        time.sleep(1.1 * BURST_GAP)
        return self.call()


class Benchmark:
    """One run of benchmarks in one lab. It grows the cluster, starts the services and records the figures."""

    def __init__(self, lab: Lab, settings: Settings, say: Callable[[str], None]) -> None:
        self.lab, self.settings, self.say = lab, settings, say
        self.figures: list[Figure] = []
        self.nodes = self.pods = 0
        self.part = ""

    def record(self, name: str, value: float, unit: str) -> None:
        self.figures.append(Figure(self.part, name, round(value, 3), unit))
        self.say(f"  {name}: {value:.4g} {unit}")

    def say_what_the_lab_takes(self) -> None:
        """On a big cluster these programs need far more memory than loadgate does, and may exhaust the machine's."""
        running = (each for each in self.lab.processes.started if each.exit_code() is None)
        peaks = (f"{each.name} {peak_memory(each):,.0f}" for each in running if each.name in _LARGE_PROGRAMS)
        self.say(f"  Peak memory in MiB: {', '.join(peaks)}")

    def another_lab(self) -> Lab:
        return Lab(self.lab.kubernetes)

    def grow(self, nodes: int, pods: int = 0) -> None:
        """Add nodes and bound pods until the cluster has at least this many."""
        if nodes > self.nodes or pods > self.pods:
            self.say(f"Growing the cluster to {max(nodes, self.nodes):,} nodes and {max(pods, self.pods):,} pods")
        self.lab.create(population.node(index, load_annotations(index)) for index in range(self.nodes, nodes))
        self.nodes = max(nodes, self.nodes)
        self.lab.create(population.bound_pods(range(self.pods, pods), self.nodes))
        self.pods = max(pods, self.pods)

    def start_extender(self, **overrides: Any) -> Service:
        return self.lab.start_service("extender", "--policy", self.lasting_policy_file(**overrides))

    def lasting_policy_file(self, **overrides: Any) -> Path:
        """Write a policy under which readings stay fresh with no annotator."""
        return self.lab.write("policy.yaml", lasting_policy(**overrides))

    def paced_policy_file(self) -> Path:
        """Write the default preset, scaled so that one of its minutes lasts `period`."""
        return self.lab.write("policy.yaml", paced_policy("default", self.settings.period))

    def start_prometheus(self) -> Service:
        """Start Prometheus, and wait until it has scraped every node often enough to compute a rate."""
        self.lab.exporter.machines = {
            population.node_name(index): Machine(population.cpu_of(index), noise=NOISE) for index in range(self.nodes)
        }
        prometheus = self.lab.start_prometheus(interval=format_duration(max(1, self.settings.period // 4)))
        url, params = f"{prometheus.url}/api/v1/query", {"query": "count_over_time(up[1h]) > 2"}
        wait_for("scrapes", lambda: local_session().get(url, params=params).json()["data"]["result"], 600, every=1)
        return prometheus

    def start_paced_extender(self) -> Service:
        return self.lab.start_service("extender", "--policy", self.paced_policy_file())

    def start_annotator(self, prometheus: Service) -> Service:
        policy = self.paced_policy_file()
        return self.lab.start_service("annotator", "--policy", policy, "--prometheus-url", prometheus.url)

    def start_baseline(self) -> Service:
        port = free_port()
        process = self.lab.processes.start("baseline", [sys.executable, "-m", "loadgate_lab.bench.baseline", port])
        process.wait_until_serving(f"http://127.0.0.1:{port}/readyz")
        return Service(process, f"http://127.0.0.1:{port}")

    def churn(self, *, replace_nodes: bool = False) -> AbstractContextManager[None]:
        """Change a node's readings, start a bound pod and delete an old one, up to 20 times a second."""
        chance, cluster, tag = random.Random(0), self.lab.cluster, time.time_ns()
        pods = "/api/v1/namespaces/kube-node-lease/pods"

        def step(serial: int) -> None:
            index = chance.randrange(self.nodes)
            name, annotations = population.node_name(index), load_annotations(index, chance.uniform(-0.03, 0.03))
            if replace_nodes and serial % 10 == 0:
                cluster.request("DELETE", f"{NODES}/{name}")
                cluster.request("POST", NODES, population.node(index, annotations))
            else:
                cluster.request("PATCH", f"{NODES}/{name}", {"metadata": {"annotations": annotations}})
            spec = {"nodeName": name, "schedulerName": population.NOBODY}
            cluster.request(
                "POST", pods, population.pod(f"c{tag}-{serial}", "kube-node-lease", size=serial, volumes=(), **spec)
            )
            cluster.request("PATCH", f"{pods}/c{tag}-{serial}/status", manifests.running())
            if serial >= 100:
                cluster.request("DELETE", f"{pods}/c{tag}-{serial - 100}")

        def attempt(serial: int) -> None:
            with suppress(ApiError):
                step(serial)

        return repeated(attempt, per_second=20)
