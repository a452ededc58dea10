"""The extender by itself: latency, memory, a relist, and a soak."""

import math
import random
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, median, quantiles

import yaml

from loadgate_annotator.uninstall import clean_up
from loadgate_cluster.api.client import WEBHOOKS
from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Caller, Rig, cpu_seconds, peak_memory, private_memory
from loadgate_lab.kubelet import Run
from loadgate_lab.lab import LOADGATE, Service
from loadgate_lab.processes import clean_environment, wait_for
from loadgate_lab.programs import program
from loadgate_lab.quick import paced_policy
from loadgate_policies.errors import Failure
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, ROUTING_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.policy.schema import MAX_METRICS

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


def extender_footprint(rig: Rig) -> None:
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


_STEADY_PERIODS = 8
_CHANGING_PERIODS = 3


def _patches(annotator: Service) -> float:
    return annotator.metric("loadgate_node_patches_total", result="success")


def annotator(rig: Rig) -> None:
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


def annotator_footprint(rig: Rig) -> None:
    """The first round at the cluster's present size."""
    clean_up(rig.lab.cluster, "default", None)
    prometheus = rig.start_prometheus()
    annotator = rig.start_annotator(prometheus)
    wait_for("the first round", lambda: _patches(annotator) >= rig.nodes, 600, every=0.5)
    rig.note(f"annotator CPU for the first round, {rig.nodes:,} nodes", cpu_seconds(annotator.process), "s")
    rig.note(f"annotator peak memory, {rig.nodes:,} nodes", peak_memory(annotator.process), "MiB")
    for service in (annotator, prometheus):
        service.process.stop()


_ROUNDS = 3
_LARGE_ANSWERS = 8
# Two series of every pod: about 29 MiB for 50,000 pods.
_UNAGGREGATED = f'label_replace({{container="main"}}, "id", "{"x" * 30}", "", "")'


def sizes(rig: Rig) -> None:
    lab, settings = rig.lab, rig.settings
    rig.grow(settings.nodes, settings.pods)
    runs = _start_pods(rig)
    workloads = math.ceil(len(runs) / population.REPLICAS)
    lab.exporter.runs = lambda: runs
    prometheus = rig.start_prometheus()
    extender = lab.start_service("extender", "--policy", rig.paced_policy_file())
    policy = rig.paced_policy_file()
    flags = ("--policy", policy, "--prometheus-url", prometheus.url, "--prometheus-timeout", "5m")
    annotator = lab.start_service("annotator", *flags)
    learned = {"kind": "learned", "resource": "cpu"}
    wait_for("every size", lambda: extender.metric("loadgate_workloads_sized", **learned) >= workloads, 900, every=1)
    rounds = partial(annotator.metric, "loadgate_size_queries_total", resource="memory", result="success")
    wait_for(f"{_ROUNDS} rounds of learning", lambda: rounds() >= _ROUNDS, 900, every=1)
    size = f"{len(runs):,} pods in {workloads:,} workloads"
    for name, service in (("annotator", annotator), ("extender", extender)):
        rig.note(f"{name} peak memory, {size}", peak_memory(service.process), "MiB")
    extender.process.stop()
    _at_the_limits(rig, annotator, policy)
    lab.exporter.runs = list


def _at_the_limits(rig: Rig, annotator: Service, file: Path) -> None:
    """The most metrics that a policy can have, of which some forget to aggregate."""
    policy = paced_policy("default", rig.settings.period)
    for index in range(MAX_METRICS - len(policy["metrics"])):
        query = _UNAGGREGATED if index < _LARGE_ANSWERS else "node_memory_MemAvailable_bytes"
        policy["metrics"][f"extra-{index}"] = {"query": query, "period": "1h"}
    file.write_text(yaml.safe_dump(policy))

    with_pods = {sizes.node for sizes in rig.lab.exporter.runs()}

    def written() -> bool:
        nodes = rig.lab.nodes()
        return all(len(nodes[name].annotations) == MAX_METRICS for name in with_pods)

    wait_for("every reading", written, 900, every=10)
    name = f"annotator peak memory, with {MAX_METRICS} metrics of which {_LARGE_ANSWERS} do not aggregate"
    rig.note(name, peak_memory(annotator.process), "MiB")


def _start_pods(rig: Rig) -> list[Run]:
    """They have run for an hour, and use twice their requests."""
    rig.say("Starting the pods")
    since, pods = time.time() - 3600, [pod for pod in rig.lab.pods().values() if pod.workload.kind == "Deployment"]

    def start(pod: Pod) -> Run:
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
        rig.lab.cluster.request("PATCH", path, manifests.running(since))
        return Run(pod.namespace, pod.name, pod.node, Resources(2 * pod.requests.cpu, 2 * pod.requests.memory), since)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(start, pods))


_NAME = "bench-router"
_SCHEDULERS = {"routed": population.NOBODY, "unrouted": DEFAULT_SCHEDULER}  # by namespace


def router(rig: Rig) -> None:
    """No scheduler runs, as it would only add noise. Its Lease is made to outlast the benchmark."""
    lab, cluster = rig.lab, rig.lab.cluster
    for namespace, labels in (("routed", {ROUTING_LABEL: "enabled"}), ("unrouted", {})):
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
    renewed = format_time(time.time()).replace("Z", ".000000Z")
    lease = {"holderIdentity": "bench", "leaseDurationSeconds": 86400, "renewTime": renewed}
    leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
    cluster.request("POST", leases, {"metadata": {"name": _NAME}, "spec": lease})
    router, url = lab.start_router(
        "--scheduler-name", population.NOBODY, "--lease-name", _NAME, "--webhook-name", _NAME
    )
    cluster.request("POST", WEBHOOKS, manifests.webhook(_NAME, url))
    trial = population.pod("trial", "routed", size=0)
    wait_for("routing", lambda: _create(rig, trial, dryRun="All")[0] == population.NOBODY)
    rounds = [_round(rig) for _ in range(rig.settings.rounds)]
    for namespace in _SCHEDULERS:
        rig.note(f"creating a pod, {namespace}", 1000 * median(median(each[namespace]) for each in rounds), "ms")
    rig.note("routed / unrouted", median(median(each["routed"]) / median(each["unrouted"]) for each in rounds), "×")
    slowest = {name: quantiles([s for each in rounds for s in each[name]], n=100)[-1] for name in _SCHEDULERS}
    rig.note("routed / unrouted, p99", slowest["routed"] / slowest["unrouted"], "×")
    rig.note("router peak memory", peak_memory(router.process), "MiB")
    cluster.request("DELETE", f"{WEBHOOKS}/{_NAME}")


def _round(rig: Rig) -> dict[str, list[float]]:
    """The seconds for each pod, created in the two namespaces by turns."""
    seconds: dict[str, list[float]] = {namespace: [] for namespace in _SCHEDULERS}
    for index in range(rig.settings.burst // 2):
        for namespace, expected in _SCHEDULERS.items():
            scheduler, took = _create(rig, population.pod(f"web-{index}", namespace, size=index))
            if scheduler != expected:
                raise Failure(f"a pod in the namespace {namespace} got the scheduler {scheduler}")
            seconds[namespace].append(took)
    for namespace in _SCHEDULERS:
        rig.lab.delete_pods(namespace)
    return seconds


def _create(rig: Rig, pod: manifests.Manifest, **params: str) -> tuple[str, float]:
    began = time.perf_counter()
    made = rig.lab.cluster.json("POST", f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod, params=params)
    return made["spec"]["schedulerName"], time.perf_counter() - began


_BASELINE = "kubectl get pods -A"


def reports(rig: Rig) -> None:
    lab, settings = rig.lab, rig.settings
    rig.grow(settings.nodes, max(1, settings.pods))
    lab.create([manifests.pod("asked", schedulerName=population.NOBODY)])
    policy, file = rig.lasting_policy_file(), lab.write("pod.yaml", manifests.pod("web"))
    questions = {
        "status": ["status"],
        "top": ["top"],
        "top workloads": ["top", "workloads"],
        "explain POD": ["explain", "asked"],
        "explain node": ["explain", f"node/{population.node_name(0)}"],
        "explain deploy": ["explain", "deploy/app-0", "-n", "kube-public"],
        "capacity": ["capacity", str(file)],
    }
    kubectl = [program("kubectl", lab.kubernetes), "get", "pods", "-A", f"--cache-dir={lab.processes.path('kubectl')}"]
    commands = {_BASELINE: kubectl} | {
        name: [*LOADGATE, *words, "--policy", policy] for name, words in questions.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(settings.rounds):
        for name, command in commands.items():
            seconds[name].append(_time([*command, "--kubeconfig", lab.kubeconfig]))
    baseline = seconds.pop(_BASELINE)
    rig.note(_BASELINE, median(baseline), "s")
    for name, taken in seconds.items():
        rig.note(f"{name} / kubectl", median(a / b for a, b in zip(taken, baseline, strict=True)), "×")
    lab.delete_pods()


def _time(command: Sequence[object]) -> float:
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=clean_environment()
    )
    # A finding, such as stale readings, gives 1 and says nothing on stderr.
    if done.returncode and done.stderr:
        raise Failure(f"a report failed: {done.stderr.decode(errors='replace')}")
    return time.perf_counter() - began
