"""A cluster whose nodes are all hot, with the real scheduler, extender and annotator, and pods that wait."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import mean, median
from typing import Any

from loadgate_cluster.api.client import NODES
from loadgate_cluster.api.pods import decode_pod
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Rig, cpu_seconds, peak_memory
from loadgate_lab.lab import Lab
from loadgate_lab.manifests import Manifest
from loadgate_lab.processes import free_port, wait_for
from loadgate_lab.quick import lasting_policy
from loadgate_policies.model.keys import PREFIX
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.readings import Reading, format_reading
from loadgate_scheduler.configuration import scheduler_configuration

WRITES_A_SECOND = 20
_RESERVED = "example.com/reserved"
_GROUP = "example.com/group"
_POOL = {"example.com/pool": "main"}
_POOL_SHARE = 0.7
# The part of a pod's spec with which the scheduler itself turns down some nodes of every sample.
IN_THE_POOL = {"nodeSelector": _POOL}
# Pods of this group are overdue from their second try.
IMPATIENT = "impatient"
_PODS = "/api/v1/namespaces/default/pods"
_LONG_BACKOFF = {"podMaxBackoffSeconds": 120}


def _readings(cpu: float, memory: float) -> dict[str, str]:
    values = {"cpu": cpu, "memory": memory}
    return {PREFIX + name: format_reading(Reading(value, time.time())) for name, value in values.items()}


def _hot_readings(chance: random.Random) -> dict[str, str]:
    """Most are short of CPU, and some of memory."""
    load = chance.uniform(0.88, 0.92)
    return _readings(load, 0.5) if chance.random() < 0.8 else _readings(0.5, load)


def tolerating(reservation: str) -> dict[str, Any]:
    """The part of a pod's spec that lets it use a reserved node as well as the hot ones."""
    return {"tolerations": [{"key": _RESERVED, "value": reservation}]}


def only_on(reservation: str) -> dict[str, Any]:
    return tolerating(reservation) | {"nodeSelector": {_RESERVED: reservation}}


class HotCluster:
    def __init__(self, lab: Lab, nodes: int) -> None:
        self.lab, self._nodes, self._chance = lab, nodes, random.Random(0)
        lab.create(map(self._hot_node, range(nodes)))
        self._reserved: list[str] = []

    def _hot_node(self, index: int) -> Manifest:
        node = population.node(index, _hot_readings(self._chance))
        if random.Random(index).random() < _POOL_SHARE:
            node["metadata"]["labels"] |= _POOL
        return node

    def reserve(self, reservation: str, *, cool: bool) -> str:
        """Add a node that only the pods which tolerate it can use. Returns its name."""
        readings = _readings(0.1, 0.1) if cool else _hot_readings(self._chance)
        node = population.node(self._nodes + len(self._reserved), readings)
        node["metadata"]["labels"][_RESERVED] = reservation
        node["spec"]["taints"] = [{"key": _RESERVED, "value": reservation, "effect": "NoSchedule"}]
        self.lab.create([node])
        self._reserved.append(node["metadata"]["name"])
        return self._reserved[-1]

    def start_loadgate(self) -> None:
        """As the chart does. Prometheus is down, so the readings stand and the annotator only nudges."""
        lab, impatient = self.lab, {"name": IMPATIENT, "podSelector": {_GROUP: IMPATIENT}, "maxWait": "1s"}
        policy = lab.write("policy.yaml", lasting_policy(maxWait=None, classes=[impatient]))
        lab.start_service("annotator", "--policy", policy, "--prometheus-url", f"http://127.0.0.1:{free_port()}")
        self.extender = lab.start_service("extender", "--policy", policy)
        self._scheduler = lab.start_scheduler(scheduler_configuration(self.extender.url), flags=lab.backoff_flags())

    def put_new_pods_first(self) -> None:
        """Restart the scheduler with the settings under which it tries waiting pods only while it is idle."""
        self._scheduler.process.stop()
        self._scheduler = self.lab.start_scheduler(scheduler_configuration(self.extender.url) | _LONG_BACKOFF)

    def tries(self) -> float:
        return self.extender.metric("loadgate_extender_requests_total", verb="filter")

    def add_pods(self, group: str, count: int, *, cpu: str | None = None, **spec: Any) -> None:
        def made(index: int) -> Manifest:
            pod = population.pod(f"{group}-{index}", "default", size=index, **spec)
            pod["metadata"]["labels"][_GROUP] = group
            if cpu:
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu
            return pod

        self.lab.create(map(made, range(count)))

    def pods(self, group: str) -> list[Pod]:
        return list(map(decode_pod, self.lab.cluster.items(_PODS, {"labelSelector": f"{_GROUP}={group}"})))

    def delete_pods(self, group: str) -> None:
        for pod in self.pods(group):
            self._delete(pod.name)

    def wait_until_refused(self, group: str) -> None:
        wait_for(f"{group} to be refused", lambda: all(pod.pending_message for pod in self.pods(group)), 300, every=1)

    def wait_until_placed(self, group: str, timeout: float = 300) -> Sequence[str]:
        """Returns their nodes."""

        def nodes() -> list[str] | None:
            found = [pod.node for pod in self.pods(group)]
            return found if all(found) else None

        return wait_for(f"{group} to be placed", nodes, timeout, every=0.5)

    def time_to_place(self, name: str, **spec: Any) -> float:
        """Seconds from a new pod's creation until it has a node. It is then deleted, so that no node fills up."""
        self.lab.create([population.pod(name, "default", size=0, **spec)])
        began = time.monotonic()
        wait_for(name, lambda: decode_pod(self.lab.cluster.request("GET", f"{_PODS}/{name}")).node, 300, every=0.05)
        waited = time.monotonic() - began
        self._delete(name)
        return waited

    def cool(self, name: str) -> None:
        self._annotate(name, _readings(0.1, 0.1))

    def heat(self, name: str) -> None:
        self._annotate(name, _hot_readings(self._chance))

    @contextmanager
    def readings_being_written(self) -> Iterator[None]:
        """The hot nodes stay hot."""
        stop = threading.Event()

        def write() -> None:
            began, written = time.monotonic(), 0
            while not stop.wait(max(0.0, began + written / WRITES_A_SECOND - time.monotonic())):
                self.heat(population.node_name(self._chance.randrange(self._nodes)))
                written += 1

        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _delete(self, pod: str) -> None:
        self.lab.cluster.request("DELETE", f"{_PODS}/{pod}", {"gracePeriodSeconds": 0})

    def _annotate(self, name: str, annotations: dict[str, str]) -> None:
        self.lab.cluster.request("PATCH", f"{NODES}/{name}", {"metadata": {"annotations": annotations}})


_HOPEFUL = 40
# New pods to time, or fewer in a small run. Rare long waits need many; where every wait is long, a few take minutes.
_MANY, _SOME, _FEW = 100, 20, 5
_BETWEEN_NEW_PODS = 1 / 40  # of a period
_SOON = 2  # seconds
_TOO_MUCH_CPU = "1000"
_PICKY = "new pod that selects a cool node"


def run(rig: Rig) -> None:
    """Every node suits the pods that wait, but for its load."""
    minute = rig.settings.period
    cluster = HotCluster(rig.lab, rig.settings.nodes)
    spare, late = cluster.reserve("spare", cool=True), cluster.reserve("late", cool=False)
    _stock(rig, cluster)

    _start_waiting(rig, cluster)
    _note_tries(rig, cluster, "nothing changes", 2 * minute)
    with cluster.readings_being_written():
        time.sleep(minute / 6)  # the first event after a lull retries every waiting pod at once
        cpu = cpu_seconds(cluster.extender.process)
        _note_tries(rig, cluster, "readings are written", minute)
        rig.note("extender CPU meanwhile", (cpu_seconds(cluster.extender.process) - cpu) / minute, "cores")
        _note_new_pods(rig, cluster, _PICKY, _MANY, **only_on("spare"))
        _note_new_pods(rig, cluster, "new pod that fits any node, of which one is cool", _SOME, **tolerating("spare"))
        rig.note(f"until {_HOPEFUL} waiting pods reach the one node that cooled", _reach(rig, cluster, late), "s")

        cluster.add_pods(IMPATIENT, _HOPEFUL, **tolerating("spare"))
        on_hot = sum(node != spare for node in cluster.wait_until_placed(IMPATIENT))
        rig.note(f"of {_HOPEFUL} overdue pods that have a cool node, those on hot ones", on_hot, "pods")
    rig.note("extender peak memory", peak_memory(cluster.extender.process), "MiB")


def in_a_pool(rig: Rig) -> None:
    """The pods that wait select a pool. The scheduler's counts then vary, so it writes a pod's status at every try."""
    cluster = HotCluster(rig.lab, rig.settings.nodes)
    cluster.reserve("spare", cool=True)
    late = cluster.reserve("late", cool=False)
    _stock(rig, cluster, **IN_THE_POOL)

    _start_waiting(rig, cluster, **IN_THE_POOL)
    _note_tries(rig, cluster, "defaults: nothing changes", rig.settings.period)
    with cluster.readings_being_written():
        _measure_setting(rig, cluster, "defaults", _FEW, late)
        if not rig.lab.backoff_flags():
            return  # this scheduler is too old for the other setting
        cluster.heat(late)
        cluster.put_new_pods_first()
        time.sleep(3 * rig.settings.period)  # until their back-off outlasts a round of tries
        _measure_setting(rig, cluster, "new pods first", _SOME, late)


def _measure_setting(rig: Rig, cluster: HotCluster, setting: str, new_pods: int, late: str) -> None:
    _note_tries(rig, cluster, f"{setting}: readings are written", rig.settings.period)
    _note_new_pods(rig, cluster, f"{setting}: {_PICKY}", new_pods, **only_on("spare"))
    rig.note(
        f"{setting}: until {_HOPEFUL} waiting pods reach the one node that cooled", _reach(rig, cluster, late), "s"
    )


def _stock(rig: Rig, cluster: HotCluster, **spec: Any) -> None:
    """Load holds no pod back there, so these wait because they request too much."""
    cluster.add_pods("huge", rig.settings.burst, cpu=_TOO_MUCH_CPU, **spec)
    scheduler = rig.lab.start_scheduler()
    cluster.wait_until_refused("huge")
    with cluster.readings_being_written():
        _note_new_pods(rig, cluster, f"stock scheduler: {_PICKY}", _SOME, **only_on("spare"))
    scheduler.process.stop()
    rig.lab.delete_pods()


def _start_waiting(rig: Rig, cluster: HotCluster, **spec: Any) -> None:
    cluster.add_pods("hopeless", rig.settings.burst, **spec)
    cluster.start_loadgate()
    cluster.wait_until_refused("hopeless")
    time.sleep(rig.settings.period / 2)  # their back-off starts short


def _reach(rig: Rig, cluster: HotCluster, late: str) -> float:
    """Seconds from when the node cools until the pods that waited for it are there. They are then deleted."""
    cluster.add_pods("hopeful", _HOPEFUL, **tolerating("late"))
    cluster.wait_until_refused("hopeful")
    time.sleep(rig.settings.period / 2)
    cluster.cool(late)
    began = time.monotonic()
    cluster.wait_until_placed("hopeful")
    waited = time.monotonic() - began
    cluster.delete_pods("hopeful")
    return waited


def _note_tries(rig: Rig, cluster: HotCluster, figure: str, seconds: float) -> None:
    before, began = cluster.tries(), time.monotonic()
    time.sleep(seconds)
    a_minute = 60 * (cluster.tries() - before) / (time.monotonic() - began)
    rig.note(f"{figure}: tries per pod per minute", a_minute / rig.settings.burst, "tries")


def _note_new_pods(rig: Rig, cluster: HotCluster, figure: str, count: int, **spec: Any) -> None:
    waits = []
    for index in range(min(count, rig.settings.burst // 5)):
        waits.append(cluster.time_to_place(f"new-{index}", **spec))
        time.sleep(_BETWEEN_NEW_PODS * rig.settings.period)
    rig.note(f"{figure}: median wait", median(waits), "s")
    rig.note(f"{figure}: longest wait", max(waits), "s")
    rig.note(f"{figure}: of {len(waits)}, placed within {_SOON} s", 100 * mean(wait <= _SOON for wait in waits), "%")
