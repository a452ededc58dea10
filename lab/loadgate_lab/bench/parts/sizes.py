"""Both services' memory while they size every workload of a big cluster, and the annotator's at its limits."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import yaml

from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Rig, peak_memory
from loadgate_lab.exporter import Run
from loadgate_lab.host.processes import wait_for
from loadgate_lab.lab import Service
from loadgate_lab.quick import paced_policy
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.policy.schema import MAX_METRICS

_ROUNDS = 3
_LARGE_ANSWERS = 8
# Two series of every pod: about 29 MiB for 50,000 pods.
_UNAGGREGATED = f'label_replace({{container="main"}}, "id", "{"x" * 30}", "", "")'


def run(rig: Rig) -> None:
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

    with_pods = {run.node for run in rig.lab.exporter.runs()}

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
