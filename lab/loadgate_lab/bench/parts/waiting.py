"""What pods that wait for load cost the others, and how soon they get a node."""

import time
from statistics import mean, median
from typing import Any

from loadgate_lab.bench.hot_cluster import IMPATIENT, IN_THE_POOL, HotCluster, only_on, tolerating
from loadgate_lab.bench.rig import Rig, cpu_seconds, peak_memory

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
