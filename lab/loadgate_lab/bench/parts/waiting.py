"""What pods that wait for load cost the others, and how soon they get a node."""

import time
from statistics import median
from typing import Any

from loadgate_lab.bench.hot_cluster import IMPATIENT, HotCluster, only_on, tolerating
from loadgate_lab.bench.rig import Rig, cpu_seconds, peak_memory

_HOPEFUL = 40
_NEW_PODS = 20  # or fewer, in a small run
_BETWEEN_NEW_PODS = 1 / 40  # of a period
_TOO_MUCH_CPU = "1000"


def run(rig: Rig) -> None:
    lab, count, minute = rig.lab, rig.settings.burst, rig.settings.period
    cluster = HotCluster(lab, rig.settings.nodes)
    spare, late = cluster.reserve("spare", cool=True), cluster.reserve("late", cool=False)
    _stock(rig, cluster)

    cluster.add_pods("hopeless", count)
    cluster.start_loadgate()
    cluster.wait_until_refused("hopeless")
    time.sleep(minute / 2)  # their back-off starts short
    rig.note("nothing changes: tries per pod per minute", _tries_a_minute(cluster, 2 * minute) / count, "tries")
    with cluster.readings_being_written():
        # After a lull, the first event retries every waiting pod at once.
        behind = cluster.time_to_place("behind", **only_on("spare"))
        rig.note("new pod that selects a cool node, at the end of a lull: wait", behind, "s")
        time.sleep(minute / 6)
        cpu = cpu_seconds(cluster.extender.process)
        rig.note("readings are written: tries per pod per minute", _tries_a_minute(cluster, minute) / count, "tries")
        rig.note("extender CPU meanwhile", (cpu_seconds(cluster.extender.process) - cpu) / minute, "cores")
        _new_pods(rig, cluster, "new pod that selects a cool node", "picky", **only_on("spare"))
        _new_pods(rig, cluster, "new pod that fits any node, of which one is cool", "easy", **tolerating("spare"))

        cluster.add_pods("hopeful", _HOPEFUL, **tolerating("late"))
        cluster.wait_until_refused("hopeful")
        time.sleep(minute / 2)
        cluster.cool(late)
        began = time.monotonic()
        cluster.wait_until_placed("hopeful")
        rig.note(f"until {_HOPEFUL} waiting pods reach the one node that cooled", time.monotonic() - began, "s")

        cluster.add_pods(IMPATIENT, _HOPEFUL, **tolerating("spare"))
        on_hot = sum(node != spare for node in cluster.wait_until_placed(IMPATIENT))
        rig.note(f"of {_HOPEFUL} overdue pods that have a cool node, those on hot ones", on_hot, "pods")
    rig.note("extender peak memory", peak_memory(cluster.extender.process), "MiB")


def _stock(rig: Rig, cluster: HotCluster) -> None:
    """Load holds no pod back there, so these wait because they request too much."""
    cluster.add_pods("huge", rig.settings.burst, cpu=_TOO_MUCH_CPU)
    scheduler = rig.lab.start_scheduler()
    cluster.wait_until_refused("huge")
    with cluster.readings_being_written():
        _new_pods(rig, cluster, "stock scheduler: new pod that selects a cool node", "stock", **only_on("spare"))
    scheduler.process.stop()
    rig.lab.delete_pods()


def _tries_a_minute(cluster: HotCluster, seconds: float) -> float:
    before, began = cluster.tries(), time.monotonic()
    time.sleep(seconds)
    return 60 * (cluster.tries() - before) / (time.monotonic() - began)


def _new_pods(rig: Rig, cluster: HotCluster, figure: str, prefix: str, **spec: Any) -> None:
    waits = []
    for index in range(min(_NEW_PODS, rig.settings.burst // 5)):
        waits.append(cluster.time_to_place(f"{prefix}-{index}", **spec))
        time.sleep(_BETWEEN_NEW_PODS * rig.settings.period)
    rig.note(f"{figure}: median wait", median(waits), "s")
    rig.note(f"{figure}: longest wait", max(waits), "s")
