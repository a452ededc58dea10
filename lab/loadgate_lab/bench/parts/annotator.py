"""The annotator's queries and patches, with the default preset."""

import random
import time
from itertools import pairwise
from statistics import mean

from loadgate_annotator.removal.cleanup import clean_up
from loadgate_lab.bench.rig import Rig, cpu_seconds, peak_memory
from loadgate_lab.host.processes import wait_for
from loadgate_lab.lab import Service

_STEADY_PERIODS = 8
_CHANGING_PERIODS = 3


def _patches(annotator: Service) -> float:
    return annotator.metric("loadgate_node_patches_total", result="success")


def run(rig: Rig) -> None:
    rig.grow(rig.settings.nodes)
    lab, nodes, period = rig.lab, rig.nodes, rig.settings.period
    clean_up(lab.cluster, "default", None)
    prometheus, extender = rig.start_prometheus(), lab.start_service("extender", "--policy", rig.paced_policy_file())
    annotator = rig.start_annotator(prometheus)
    began = time.monotonic()

    def patches() -> float:
        return _patches(annotator)

    def watch_until(periods: float) -> float:
        """The most readings that the extender held as stale at any look."""
        stale = 0.0
        while (left := began + periods * period - time.monotonic()) > 0:
            stale = max(stale, extender.metric("loadgate_readings", state="stale"))
            time.sleep(min(left, period / 30))
        return stale

    wait_for("every node's first annotation", lambda: patches() >= nodes, 600, every=0.5)
    rig.note(f"first annotation of {nodes:,} nodes", (time.monotonic() - began) / period, "periods")
    # Counting starts and ends just before a round, when the last one's writes are done.
    start = int((time.monotonic() - began) / period) + 0.95
    watch_until(start)
    totals, stale, queries = [patches()], 0.0, annotator.metric("loadgate_queries_total")
    for done in range(_STEADY_PERIODS):
        stale = max(stale, watch_until(start + done + 1))
        totals.append(patches())
    rounds = [(after - before) / nodes for before, after in pairwise(totals)]
    rig.note("steady load: patches per node in 60 periods", 60 * mean(rounds), "patches")
    rig.note("steady load: patches per node in the busiest period", max(rounds), "patches")
    rig.note(
        "queries per metric per period",
        (annotator.metric("loadgate_queries_total") - queries) / 2 / _STEADY_PERIODS,
        "queries",
    )

    before, chance = patches(), random.Random(0)
    for done in range(_CHANGING_PERIODS):
        for machine in lab.exporter.machines.values():
            machine.cpu, machine.memory = chance.uniform(0, 1), chance.uniform(0, 0.9)
        stale = max(stale, watch_until(start + _STEADY_PERIODS + done + 1))
        if not done:
            before = patches()  # that round still saw the steady load
    rig.note(
        "changing load: patches per node per period", (patches() - before) / nodes / (_CHANGING_PERIODS - 1), "patches"
    )
    rig.note("readings that expired", stale, "readings")
    rig.note(f"annotator peak memory, {nodes:,} nodes", peak_memory(annotator.process), "MiB")
    rig.note("annotator CPU", cpu_seconds(annotator.process) / (time.monotonic() - began), "cores")


def footprint(rig: Rig) -> None:
    """The first round at the cluster's present size."""
    clean_up(rig.lab.cluster, "default", None)
    prometheus = rig.start_prometheus()
    annotator = rig.start_annotator(prometheus)
    wait_for("the first round", lambda: _patches(annotator) >= rig.nodes, 600, every=0.5)
    rig.note(f"annotator CPU for the first round, {rig.nodes:,} nodes", cpu_seconds(annotator.process), "s")
    rig.note(f"annotator peak memory, {rig.nodes:,} nodes", peak_memory(annotator.process), "MiB")
    for service in (annotator, prometheus):
        service.process.stop()
