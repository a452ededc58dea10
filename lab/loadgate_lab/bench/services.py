"""Measures the extender, the annotator, the router and the reports, each without a kube-scheduler."""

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
from loadgate_lab.bench.benchmark import Benchmark, Caller, cpu_seconds, peak_memory, private_memory
from loadgate_lab.kubelet import Run
from loadgate_lab.lab import LOADGATE, Service
from loadgate_lab.presets import paced_policy
from loadgate_lab.processes import clean_environment, wait_for
from loadgate_lab.programs import program
from loadgate_policies.errors import Failure
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, ROUTING_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.loading import load_policy
from loadgate_policies.policy.schema import MAX_METRICS

_CALLS = 300


def latency(bench: Benchmark) -> None:
    """Time the extender's answers under churn, beside those of an extender that does nothing."""
    bench.grow(bench.settings.nodes, bench.settings.pods)
    services = bench.start_extender(), bench.start_baseline()
    with bench.churn():
        for candidates in (max(1, bench.nodes // 10), bench.nodes):
            callers = [Caller(service, candidates, bench.nodes) for service in services]
            rounds = []
            for _ in range(bench.settings.rounds):
                pairs = ([caller.call_after_a_gap() for caller in callers] for _ in range(_CALLS))
                loadgate, baseline = zip(*pairs, strict=True)
                rounds.append([(median(times), quantiles(times, n=100)[98]) for times in (loadgate, baseline)])
            for index, figure in enumerate(("median", "p99")):
                name = f"{figure}, {candidates:,} candidates"
                bench.record(name, 1000 * median(one[0][index] for one in rounds), "ms")
                bench.record(f"{name} / do-nothing", median(one[0][index] / one[1][index] for one in rounds), "×")


def extender_footprint(bench: Benchmark) -> None:
    """Measure the extender's start-up at the cluster's present size."""
    extender = bench.start_extender()
    size = f"{bench.nodes:,} nodes, {bench.pods:,} pods"
    bench.record(f"extender CPU until ready, {size}", cpu_seconds(extender.process), "s")
    bench.record(f"extender peak memory, {size}", peak_memory(extender.process), "MiB")
    caller = Caller(extender, bench.nodes, bench.nodes)
    bench.record(
        f"filter and prioritize of every node, {size}",
        1000 * median(caller.call_after_a_gap() for _ in range(100)),
        "ms",
    )
    extender.process.stop()


def relist(bench: Benchmark) -> None:
    """Freeze the extender during changes that a restarted API server cannot replay, so that it must list again."""
    bench.grow(bench.settings.nodes, bench.settings.pods)
    extender, lab = bench.start_extender(), bench.lab
    bench.record("pods in the extender's memory as in flight", extender.metric("loadgate_pods_tracked"), "pods")
    extender.process.send(signal.SIGSTOP)
    lab.restart_apiserver()
    bench.grow(bench.nodes + 1, bench.pods + 1)
    lab.restart_apiserver()
    extender.process.send(signal.SIGCONT)
    caller, times, deadline = Caller(extender, max(1, bench.nodes // 10), bench.nodes), [], time.monotonic() + 600
    while time.monotonic() < deadline:
        for _ in range(100):
            times.append(caller.call())
            time.sleep(0.01)
        if all(extender.metric("loadgate_watch_lists_total", resource=kind) > 1 for kind in ("nodes", "pods")):
            break
    else:
        raise Failure("the extender did not list again within 10 minutes")
    bench.record("full lists", extender.metric("loadgate_watch_lists_total"), "lists")
    bench.record("answers during the relist", len(times), "answers")
    bench.record("slowest answer during the relist", 1000 * max(times), "ms")
    bench.record("extender peak memory, with list and relist", peak_memory(extender.process), "MiB")


def soak(bench: Benchmark) -> None:
    """Run both services under churn, and compare their memory in the second quarter of the run and in the last."""
    bench.grow(bench.settings.nodes)
    policy_file = bench.paced_policy_file()
    annotator = bench.start_annotator(bench.start_prometheus())
    extender = bench.lab.start_service("extender", "--policy", policy_file)
    caller = Caller(extender, max(1, bench.nodes // 10), bench.nodes)
    # The extender's memory is expected to grow until it forgets the first deleted pods, so sampling starts then.
    begin = time.monotonic() + load_policy(str(policy_file)).policy.flight_time
    samples: list[list[float]] = []
    with bench.churn(replace_nodes=True):
        while time.monotonic() < begin + bench.settings.soak or len(samples) < 4:
            for _ in range(20):
                caller.call()
                time.sleep(0.02)
            if time.monotonic() >= begin:
                samples.append([private_memory(service.process) for service in (annotator, extender)])
    bench.record("pods that the extender tracks at the end", extender.metric("loadgate_pods_tracked"), "pods")
    quarter = len(samples) // 4
    for name, sizes in zip(("annotator", "extender"), zip(*samples, strict=True), strict=True):
        second, last = median(sizes[quarter : 2 * quarter]), median(sizes[-quarter:])
        bench.record(f"{name} private memory at the end", last, "MiB")
        bench.record(f"{name} memory, last / second quarter", last / second, "×")


_STEADY_PERIODS = 8
_CHANGING_PERIODS = 3


def _patches(annotator: Service) -> float:
    return annotator.metric("loadgate_node_patches_total", result="success")


def annotator(bench: Benchmark) -> None:
    """Count the annotator's queries and patches, under steady load and then under changing load."""
    bench.grow(bench.settings.nodes)
    lab, nodes, period = bench.lab, bench.nodes, bench.settings.period
    clean_up(lab.cluster, "default", None)
    prometheus, extender = bench.start_prometheus(), bench.start_paced_extender()
    annotator = bench.start_annotator(prometheus)
    began, patches = time.monotonic(), partial(_patches, annotator)

    def watch_until(periods: float) -> float:
        """Wait for that many periods to have passed, and return the most stale readings that the extender had."""
        stale = 0.0
        while (left := began + periods * period - time.monotonic()) > 0:
            stale = max(stale, extender.metric("loadgate_readings", state="stale"))
            time.sleep(min(left, period / 30))
        return stale

    wait_for("every node's first annotation", lambda: patches() >= nodes, 600, every=0.5)
    bench.record(f"first annotation of {nodes:,} nodes", (time.monotonic() - began) / period, "periods")
    # Counting starts and ends just before a round, when the last one's writes are done.
    start = int((time.monotonic() - began) / period) + 0.95
    watch_until(start)
    totals, stale, queries = [patches()], 0.0, annotator.metric("loadgate_queries_total")
    for done in range(_STEADY_PERIODS):
        stale = max(stale, watch_until(start + done + 1))
        totals.append(patches())
    rounds = [(after - before) / nodes for before, after in pairwise(totals)]
    bench.record("steady load: patches per node in 60 periods", 60 * mean(rounds), "patches")
    bench.record("steady load: patches per node in the busiest period", max(rounds), "patches")
    queries = annotator.metric("loadgate_queries_total") - queries
    bench.record("queries per metric per period", queries / 2 / _STEADY_PERIODS, "queries")

    before, chance = patches(), random.Random(0)
    for done in range(_CHANGING_PERIODS):
        for machine in lab.exporter.machines.values():
            machine.cpu, machine.memory = chance.uniform(0, 1), chance.uniform(0, 0.9)
        stale = max(stale, watch_until(start + _STEADY_PERIODS + done + 1))
        if not done:
            before = patches()  # that round still saw the steady load
    bench.record(
        "changing load: patches per node per period", (patches() - before) / nodes / (_CHANGING_PERIODS - 1), "patches"
    )
    bench.record("readings that expired", stale, "readings")
    bench.record(f"annotator peak memory, {nodes:,} nodes", peak_memory(annotator.process), "MiB")
    bench.record("annotator CPU", cpu_seconds(annotator.process) / (time.monotonic() - began), "cores")


def annotator_footprint(bench: Benchmark) -> None:
    """Measure the annotator's first round at the cluster's present size."""
    clean_up(bench.lab.cluster, "default", None)
    prometheus = bench.start_prometheus()
    annotator = bench.start_annotator(prometheus)
    wait_for("the first round", lambda: _patches(annotator) >= bench.nodes, 600, every=0.5)
    bench.record(f"annotator CPU for the first round, {bench.nodes:,} nodes", cpu_seconds(annotator.process), "s")
    bench.record(f"annotator peak memory, {bench.nodes:,} nodes", peak_memory(annotator.process), "MiB")
    for service in (annotator, prometheus):
        service.process.stop()


_ROUNDS = 3
_LARGE_ANSWERS = 8
# This query returns two series for every pod, which is about 29 MiB for 50,000 pods.
_UNAGGREGATED = f'label_replace({{container="main"}}, "id", "{"x" * 30}", "", "")'


def sizes(bench: Benchmark) -> None:
    """Measure the services' memory while the size of every workload is learned."""
    lab, settings = bench.lab, bench.settings
    bench.grow(settings.nodes, settings.pods)
    runs = _start_pods(bench)
    workloads = math.ceil(len(runs) / population.REPLICAS)
    lab.exporter.runs = lambda: runs
    prometheus = bench.start_prometheus()
    extender = bench.start_paced_extender()
    policy = bench.paced_policy_file()
    flags = ("--policy", policy, "--prometheus-url", prometheus.url, "--prometheus-timeout", "5m")
    annotator = lab.start_service("annotator", *flags)
    learned = {"kind": "learned", "resource": "cpu"}
    wait_for("every size", lambda: extender.metric("loadgate_workloads_sized", **learned) >= workloads, 900, every=1)
    rounds = partial(annotator.metric, "loadgate_size_queries_total", resource="memory", result="success")
    wait_for(f"{_ROUNDS} rounds of learning", lambda: rounds() >= _ROUNDS, 900, every=1)
    size = f"{len(runs):,} pods in {workloads:,} workloads"
    for name, service in (("annotator", annotator), ("extender", extender)):
        bench.record(f"{name} peak memory, {size}", peak_memory(service.process), "MiB")
    extender.process.stop()
    relief = lab.write("policy.yaml", paced_policy("default", settings.period, relief={"mode": "shadow"}))
    mover = lab.start_service("mover", "--policy", relief)
    for name, service in (("mover", mover), ("router", lab.start_router()[0])):
        bench.record(f"{name} peak memory, {size}", peak_memory(service.process), "MiB")
        service.process.stop()
    _at_the_limits(bench, annotator, policy)
    lab.exporter.runs = list


def _at_the_limits(bench: Benchmark, annotator: Service, file: Path) -> None:
    """Measure the annotator with the most metrics that a policy can have, some of which do not aggregate."""
    policy = paced_policy("default", bench.settings.period)
    for index in range(MAX_METRICS - len(policy["metrics"])):
        query = _UNAGGREGATED if index < _LARGE_ANSWERS else "node_memory_MemAvailable_bytes"
        policy["metrics"][f"extra-{index}"] = {"query": query, "period": "1h"}
    file.write_text(yaml.safe_dump(policy))

    with_pods = {run.node for run in bench.lab.exporter.runs()}

    def written() -> bool:
        nodes = bench.lab.nodes()
        return all(len(nodes[name].annotations) == MAX_METRICS for name in with_pods)

    wait_for("every reading", written, 900, every=10)
    name = f"annotator peak memory, with {MAX_METRICS} metrics of which {_LARGE_ANSWERS} do not aggregate"
    bench.record(name, peak_memory(annotator.process), "MiB")


def _start_pods(bench: Benchmark) -> list[Run]:
    """Mark the pods as running for an hour. They use twice their requests."""
    bench.say("Starting the pods")
    since, pods = time.time() - 3600, [pod for pod in bench.lab.pods().values() if pod.workload.kind == "Deployment"]

    def start(pod: Pod) -> Run:
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
        bench.lab.cluster.request("PATCH", path, manifests.running(since))
        return Run(pod.namespace, pod.name, pod.node, Resources(2 * pod.requests.cpu, 2 * pod.requests.memory), since)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(start, pods))


_NAME = "bench-router"
_SCHEDULERS = {"routed": population.NOBODY, "unrouted": DEFAULT_SCHEDULER}  # by namespace


def router(bench: Benchmark) -> None:
    """Measure what routing adds to a pod's creation. A Lease stands in for the scheduler, which would add noise."""
    lab, cluster = bench.lab, bench.lab.cluster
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
    wait_for("routing", lambda: _create(bench, trial, dryRun="All")[0] == population.NOBODY)
    rounds = [_round(bench) for _ in range(bench.settings.rounds)]
    for namespace in _SCHEDULERS:
        bench.record(f"creating a pod, {namespace}", 1000 * median(median(each[namespace]) for each in rounds), "ms")
    bench.record("routed / unrouted", median(median(each["routed"]) / median(each["unrouted"]) for each in rounds), "×")
    slowest = {name: quantiles([s for each in rounds for s in each[name]], n=100)[-1] for name in _SCHEDULERS}
    bench.record("routed / unrouted, p99", slowest["routed"] / slowest["unrouted"], "×")
    bench.record("router peak memory", peak_memory(router.process), "MiB")
    cluster.request("DELETE", f"{WEBHOOKS}/{_NAME}")


def _round(bench: Benchmark) -> dict[str, list[float]]:
    """Create pods in the two namespaces by turns, and return the seconds that each took."""
    seconds: dict[str, list[float]] = {namespace: [] for namespace in _SCHEDULERS}
    for index in range(bench.settings.burst // 2):
        for namespace, expected in _SCHEDULERS.items():
            scheduler, took = _create(bench, population.pod(f"web-{index}", namespace, size=index))
            if scheduler != expected:
                raise Failure(f"a pod in the namespace {namespace} got the scheduler {scheduler}")
            seconds[namespace].append(took)
    for namespace in _SCHEDULERS:
        bench.lab.delete_pods(namespace)
    return seconds


def _create(bench: Benchmark, pod: manifests.Manifest, **params: str) -> tuple[str, float]:
    began = time.perf_counter()
    made = bench.lab.cluster.json("POST", f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod, params=params)
    return made["spec"]["schedulerName"], time.perf_counter() - began


_BASELINE = "kubectl get pods -A"
_DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-public/deployments"


def reports(bench: Benchmark) -> None:
    """Time each report, as a multiple of the time that kubectl takes to list the pods."""
    lab, settings = bench.lab, bench.settings
    bench.grow(settings.nodes, max(1, settings.pods))
    lab.create([manifests.pod("asked", schedulerName=population.NOBODY)])
    labels = {"app": "app-0"}
    template = {"metadata": {"labels": labels}, "spec": manifests.pod("")["spec"]}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    lab.cluster.request("POST", _DEPLOYMENTS, {"metadata": {"name": "app-0"}, "spec": deployment})
    policy, file = bench.lasting_policy_file(), lab.write("pod.yaml", manifests.pod("web"))
    questions = {
        "status": ["status"],
        "top": ["top"],
        "top workloads": ["top", "workloads"],
        "explain POD": ["explain", "asked"],
        "explain node": ["explain", f"node/{population.node_name(0)}"],
        "explain deploy": ["explain", "deploy/app-0", "-n", "kube-public"],
        "capacity": ["capacity", str(file)],
        "moves": ["moves"],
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
    bench.record(_BASELINE, median(baseline), "s")
    for name, taken in seconds.items():
        bench.record(f"{name} / kubectl", median(a / b for a, b in zip(taken, baseline, strict=True)), "×")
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
