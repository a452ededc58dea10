"""Runs every scheduler on the same arrivals, and averages the results over several seeds."""

import os
import signal
from collections.abc import Sequence
from functools import partial
from itertools import product
from multiprocessing import Pool
from typing import Any

import msgspec
import numpy as np

from loadgate_lab.simulation.arrivals import STEP, WARM_UP, Demand, make_arrivals
from loadgate_lab.simulation.cluster import SimulatedCluster, is_modelled, node_sizes
from loadgate_lab.simulation.peers import Crane, Descheduler, Koordinator, Reference
from loadgate_lab.simulation.trace import Trace
from loadgate_policies.errors import BadInput
from loadgate_policies.load.columns import Floats
from loadgate_policies.placement.sample import STOCK_PERCENT
from loadgate_policies.policy.schema import Policy
from loadgate_policies.relief.bounds import settings_of
from loadgate_policies.replay.kube_scheduler import KubeScheduler
from loadgate_policies.replay.loop import replay
from loadgate_policies.replay.services import Loadgate

HOT = 0.8  # A node counts as hot above this share, whatever the policy's thresholds.
BINS = 50  # of the histogram
LABELS = {
    "stock": "stock",
    "crane": "crane (model)",
    "koordinator": "Koordinator (model)",
    "loadgate": "loadgate",
    "reference": "reference (true load)",
    "descheduler": "descheduler (model)",
    "relief": "loadgate with relief",
}
_PEERS = {"crane": Crane, "koordinator": Koordinator, "reference": Reference, "descheduler": Descheduler}
_Run = dict[str, Any]  # the measured fields of `Figures`, for one scheduler and one seed


class Figures(msgspec.Struct, rename="camel"):
    """One scheduler's results after the warm-up, as means over the seeds. Deviations are across the nodes."""

    scheduler: str
    model_of_peer: bool
    cpu_mean: float
    cpu_deviation: float
    cpu_hot_node_minutes: float
    memory_mean: float
    memory_deviation: float
    memory_hot_node_minutes: float
    waiting_pod_minutes: float
    beside_sibling: float  # the share of replicas whose node runs another of the same revision
    # The shares of the Deployments that would lose every replica with one node, and with one zone.
    on_one_node: float
    in_one_zone: float | None  # None if the nodes have no zones
    cpu_excess: float  # above the policy's threshold, in points times minutes, summed over the nodes
    evictions: float
    cpu_histogram: list[float]  # the share of node-time in each 2% of CPU


class Scenario(msgspec.Struct, rename="camel"):
    request_ratio: float
    schedulers: list[Figures]


class Settings(msgspec.Struct, rename="camel", kw_only=True):
    nodes: int
    load: float
    hours: int
    seeds: list[int]
    rolling_updates: bool = False
    short_jobs: bool = False
    unequal_nodes: bool = False
    zones: int = 0
    relief: bool = False
    sample_percent: int = STOCK_PERCENT  # of loadgate's scheduler; the others have the stock sample


class Comparison(msgspec.Struct, rename="camel"):
    settings: Settings
    notes: list[str]
    scenarios: list[Scenario]


def _thresholds(policy: Policy) -> Floats:
    """Return the policy's lowest thresholds for CPU and for memory, which the peers are given too."""
    return np.array(
        [
            min((m.threshold for m in policy.metrics.values() if m.resource == kind and m.threshold), default=np.inf)
            for kind in ("cpu", "memory")
        ]
    )


def _scheduler(name: str, cluster: SimulatedCluster, policy: Policy, settings: Settings, seed: int) -> KubeScheduler:
    if name == "stock":
        return KubeScheduler(cluster, seed)
    if name in _PEERS:
        return _PEERS[name](cluster, _thresholds(policy), seed)
    relief = settings_of(policy) if name == "relief" else None
    return Loadgate(cluster, policy.model_copy(update={"relief": relief}), seed, settings.sample_percent)


def _measure(cluster: SimulatedCluster, scheduler: KubeScheduler, threshold: float) -> _Run:
    """Replay the cluster, and return its figures for the time after the warm-up."""
    first, minutes = WARM_UP // STEP, STEP / 60
    by_step = [(len(cluster.pending), *cluster.concentration()) for step in replay(scheduler) if step >= first]
    waiting, beside_sibling, on_one_node, in_one_zone = np.array(by_step).T
    cpu, memory = cluster.loads[first:, :, 0], cluster.loads[first:, :, 1]
    return {
        "cpu_mean": cpu.mean(),
        "cpu_deviation": cpu.std(axis=1).mean(),
        "cpu_hot_node_minutes": (cpu > HOT).sum() * minutes,
        "memory_mean": memory.mean(),
        "memory_deviation": memory.std(axis=1).mean(),
        "memory_hot_node_minutes": (memory > HOT).sum() * minutes,
        "waiting_pod_minutes": waiting.sum() * minutes,
        "beside_sibling": beside_sibling.mean(),
        "on_one_node": on_one_node.mean(),
        "in_one_zone": in_one_zone.mean(),
        "cpu_excess": 100 * np.maximum(0, cpu - threshold).sum() * minutes,
        "evictions": sum(eviction.time >= WARM_UP for eviction in cluster.evictions),
        "cpu_histogram": np.histogram(cpu, BINS, (0, 1))[0] / cpu.size,
    }


def _mean(name: str, runs: list[_Run], settings: Settings) -> Figures:
    """Average one scheduler's runs over the seeds."""
    means = {field: np.mean([run[field] for run in runs], axis=0).round(5).tolist() for field in runs[0]}
    if not settings.zones:
        means["in_one_zone"] = None
    return Figures(name, model_of_peer=name in ("crane", "koordinator", "descheduler"), **means)


def _run(policy: Policy, trace: Trace, settings: Settings, case: tuple[float, int]) -> dict[str, _Run]:
    """Run every scheduler for one request ratio and one seed."""
    (ratio, seed), nodes, seconds = case, settings.nodes, WARM_UP + settings.hours * 3600
    demand = Demand(
        nodes=nodes,
        load=settings.load,
        seconds=seconds,
        request_ratio=ratio,
        rolling_updates=settings.rolling_updates,
        short_jobs=settings.short_jobs,
    )
    arrivals, sizes = make_arrivals(trace, demand, seed), node_sizes(nodes, unequal=settings.unequal_nodes)
    runs = {}
    for name in LABELS:
        if settings.relief or name not in ("descheduler", "relief"):
            cluster = SimulatedCluster(arrivals, sizes, seconds, zones=settings.zones)
            runs[name] = _measure(cluster, _scheduler(name, cluster, policy, settings, seed), _thresholds(policy)[0])
    return runs


def _leave_signals_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def compare(policy: Policy, trace: Trace, settings: Settings, request_ratios: Sequence[float]) -> Comparison:
    if not any(metric.resource for metric in policy.metrics.values()):
        raise BadInput("the simulator models only metrics with a resource, and this policy has none")
    cases = list(product(request_ratios, settings.seeds))
    with Pool(min(len(cases), os.cpu_count() or 1), _leave_signals_to_the_parent) as pool:
        runs = dict(zip(cases, pool.map(partial(_run, policy, trace, settings), cases, chunksize=1), strict=True))
    scenarios = []
    for ratio in request_ratios:
        by_seed = [runs[ratio, seed] for seed in settings.seeds]
        scenarios.append(
            Scenario(ratio, [_mean(name, [run[name] for run in by_seed], settings) for name in by_seed[0]])
        )
    return Comparison(settings, _notes(policy), scenarios)


def _notes(policy: Policy) -> list[str]:
    """Return what the simulator leaves out of the policy."""
    unmodelled = [name for name, metric in policy.metrics.items() if not is_modelled(metric)]
    notes = [f"{name} has no resource, so it is not modelled and stays unknown" for name in unmodelled]
    if not policy.enforced:
        notes.append("the policy is simulated as if its mode were enforce")
    if policy.pools or policy.autoscale:
        notes.append("pools and autoscale are not modelled")
    if policy.classes:
        notes.append(
            "pods are in the namespace default, with no labels or devices, and have the class that matches that"
        )
    notes += [
        f"{name} has a nodeSelector, and no node has labels" for name, m in policy.metrics.items() if m.node_selector
    ]
    return notes
