"""Both services' memory while they size every workload of a big cluster."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Rig, peak_memory
from loadgate_lab.exporter import Run
from loadgate_lab.host.processes import wait_for
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources

_ROUNDS = 3


def run(rig: Rig) -> None:
    lab, settings = rig.lab, rig.settings
    rig.grow(settings.nodes, settings.pods)
    runs = _start_pods(rig)
    workloads = math.ceil(len(runs) / population.REPLICAS)
    lab.exporter.runs = lambda: runs
    prometheus = rig.start_prometheus()
    extender = lab.start_service("extender", "--policy", rig.paced_policy_file())
    annotator = rig.start_annotator(prometheus)
    learned = {"kind": "learned", "resource": "cpu"}
    wait_for("every size", lambda: extender.metric("loadgate_workloads_sized", **learned) >= workloads, 900, every=1)
    rounds = partial(annotator.metric, "loadgate_size_queries_total", resource="memory", result="success")
    wait_for(f"{_ROUNDS} rounds of learning", lambda: rounds() >= _ROUNDS, 900, every=1)
    size = f"{len(runs):,} pods in {workloads:,} workloads"
    for name, service in (("annotator", annotator), ("extender", extender)):
        rig.note(f"{name} peak memory, {size}", peak_memory(service.process), "MiB")
    lab.exporter.runs = list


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
