"""What the router adds to the creation of a pod."""

import time
from statistics import median, quantiles

from loadgate_cluster.api.client import WEBHOOKS
from loadgate_lab import manifests
from loadgate_lab.bench import population
from loadgate_lab.bench.rig import Rig, peak_memory
from loadgate_lab.host.processes import wait_for
from loadgate_policies.errors import Failure
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, ROUTING_LABEL
from loadgate_policies.model.readings import format_time

_NAME = "bench-router"
_SCHEDULERS = {"routed": population.NOBODY, "unrouted": DEFAULT_SCHEDULER}  # by namespace


def run(rig: Rig) -> None:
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
