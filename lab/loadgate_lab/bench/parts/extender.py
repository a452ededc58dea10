"""The extender by itself: latency, memory, a relist, and a soak."""

import signal
import time
from statistics import median, quantiles

from loadgate_lab.bench.rig import Caller, Rig, cpu_seconds, peak_memory, private_memory
from loadgate_policies.errors import Failure
from loadgate_policies.policy.loading import load_policy

_CALLS = 300


def latency(rig: Rig) -> None:
    rig.grow(rig.settings.nodes, rig.settings.pods)
    services = rig.start_extender(), rig.start_baseline()
    with rig.churn():
        for candidates in (max(1, rig.nodes // 10), rig.nodes):
            callers = [Caller(service, candidates, rig.nodes) for service in services]
            rounds = []
            for _ in range(rig.settings.rounds):
                ours, theirs = zip(*([caller.call() for caller in callers] for _ in range(_CALLS)), strict=True)
                rounds.append([(median(times), quantiles(times, n=100)[98]) for times in (ours, theirs)])
            for index, figure in enumerate(("median", "p99")):
                name = f"{figure}, {candidates:,} candidates"
                rig.note(name, 1000 * median(one[0][index] for one in rounds), "ms")
                rig.note(f"{name} / do-nothing", median(one[0][index] / one[1][index] for one in rounds), "×")


def footprint(rig: Rig) -> None:
    """Start-up at the cluster's present size."""
    extender = rig.start_extender()
    size = f"{rig.nodes:,} nodes, {rig.pods:,} pods"
    rig.note(f"extender CPU until ready, {size}", cpu_seconds(extender.process), "s")
    rig.note(f"extender peak memory, {size}", peak_memory(extender.process), "MiB")
    caller = Caller(extender, rig.nodes, rig.nodes)
    rig.note(f"filter and prioritize of every node, {size}", 1000 * median(caller.call() for _ in range(100)), "ms")
    extender.process.stop()


def relist(rig: Rig) -> None:
    """The extender sleeps through two changes, which a restarted API server cannot replay, and must list again."""
    rig.grow(rig.settings.nodes, rig.settings.pods)
    extender, lab = rig.start_extender(), rig.lab
    rig.note("pods in the extender's memory as in flight", extender.metric("loadgate_pods_tracked"), "pods")
    extender.process.send(signal.SIGSTOP)
    lab.restart_apiserver()
    rig.grow(rig.nodes + 1, rig.pods + 1)
    lab.restart_apiserver()
    extender.process.send(signal.SIGCONT)
    caller, times, deadline = Caller(extender, max(1, rig.nodes // 10), rig.nodes), [], time.monotonic() + 600
    while time.monotonic() < deadline:
        for _ in range(100):
            times.append(caller.call())
            time.sleep(0.01)
        if all(extender.metric("loadgate_watch_lists_total", resource=kind) > 1 for kind in ("nodes", "pods")):
            break
    else:
        raise Failure("the extender did not list again within 10 minutes")
    rig.note("full lists", extender.metric("loadgate_watch_lists_total"), "lists")
    rig.note("answers during the relist", len(times), "answers")
    rig.note("slowest answer during the relist", 1000 * max(times), "ms")
    rig.note("extender peak memory, with list and relist", peak_memory(extender.process), "MiB")


def soak(rig: Rig) -> None:
    """Both services under churn. Memory is compared between the second quarter of the run and the last."""
    rig.grow(rig.settings.nodes)
    policy_file = rig.paced_policy_file()
    annotator = rig.start_annotator(rig.start_prometheus())
    extender = rig.lab.start_service("extender", "--policy", policy_file)
    caller = Caller(extender, max(1, rig.nodes // 10), rig.nodes)
    # The extender rightly grows until the first pods that left are forgotten, so the run is counted from then.
    begin = time.monotonic() + load_policy(str(policy_file)).policy.flight_time
    samples: list[list[float]] = []
    with rig.churn(replace_nodes=True):
        while time.monotonic() < begin + rig.settings.soak or len(samples) < 4:
            for _ in range(20):
                caller.call()
                time.sleep(0.02)
            if time.monotonic() >= begin:
                samples.append([private_memory(service.process) for service in (annotator, extender)])
    rig.note("pods that the extender tracks at the end", extender.metric("loadgate_pods_tracked"), "pods")
    quarter = len(samples) // 4
    for name, sizes in zip(("annotator", "extender"), zip(*samples, strict=True), strict=True):
        rig.note(f"{name} private memory at the end", median(sizes[-quarter:]), "MiB")
        rig.note(
            f"{name} memory, last / second quarter",
            median(sizes[-quarter:]) / median(sizes[quarter : 2 * quarter]),
            "×",
        )
