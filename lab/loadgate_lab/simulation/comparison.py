"""Runs every scheduler on the same arrivals, and averages the results over several seeds."""

import os
import signal
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from multiprocessing import Pool

import msgspec
import numpy as np

from loadgate_lab.simulation.arrivals import STEP, WARM_UP, Demand, make_arrivals
from loadgate_lab.simulation.schedulers import Crane, Descheduled, Koordinator, Loadgate, Reference
from loadgate_lab.simulation.trace import Floats, Trace
from loadgate_lab.simulation.world import Outcome, Stock, World, node_sizes, play
from loadgate_policies.errors import BadInput
from loadgate_policies.placement.sample import STOCK_PERCENT
from loadgate_policies.policy.schema import Policy
from loadgate_policies.relief.bounds import settings_of

HOT = 0.8
BINS = 50
LABELS = {
    "stock": "stock",
    "crane": "crane (model)",
    "koordinator": "Koordinator (model)",
    "loadgate": "loadgate",
    "reference": "reference (true load)",
    "descheduler": "descheduler (model)",
    "relief": "loadgate with relief",
}


class Figures(msgspec.Struct, rename="camel"):
    """Means over the seeds, after the warm-up. Deviations are across nodes, averaged over time."""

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
    return np.array(
        [
            min((m.threshold for m in policy.metrics.values() if m.resource == kind and m.threshold), default=np.inf)
            for kind in ("cpu", "memory")
        ]
    )


def _schedulers(policy: Policy, settings: Settings) -> list[Callable[[World], Stock]]:
    """Return the schedulers in the order of LABELS. The peers get the policy's thresholds."""
    peers = Crane, Koordinator, Reference, Descheduled
    crane, koordinator, reference, descheduled = (partial(peer, thresholds=_thresholds(policy)) for peer in peers)
    plain, relieved = (
        partial(Loadgate, policy=policy.model_copy(update={"relief": relief}), sample_percent=settings.sample_percent)
        for relief in (None, settings_of(policy))
    )
    return [Stock, crane, koordinator, plain, reference, *([descheduled, relieved] if settings.relief else [])]


def _measure(outcome: Outcome, threshold: float) -> Floats:
    history, minutes = outcome.history[WARM_UP // STEP :], STEP / 60
    figures = [
        figure
        for load in (history[..., 0], history[..., 1])
        for figure in (load.mean(), load.std(axis=1).mean(), (load > HOT).sum() * minutes)
    ]
    counts = np.histogram(history[..., 0], BINS, (0, 1))[0]
    waiting, beside_sibling = outcome.waiting[WARM_UP // STEP :], outcome.beside_sibling[WARM_UP // STEP :]
    in_one_domain = outcome.in_one_domain[WARM_UP // STEP :].mean(axis=0)
    figures += [waiting.sum() * minutes, beside_sibling.mean(), *in_one_domain]
    figures += [
        100 * np.maximum(0, history[..., 0] - threshold).sum() * minutes,
        outcome.evictions[WARM_UP // STEP :].sum(),
    ]
    return np.array([*figures, *counts / counts.sum()])


def _figures(scheduler: str, row: list[float], settings: Settings) -> Figures:
    """Name the figures in a row that `_measure` returned."""
    cpu, cpu_sd, cpu_hot, memory, memory_sd, memory_hot, waiting, beside, one_node, one_zone, *rest = row
    (excess, evictions, *histogram), is_model = rest, scheduler in ("crane", "koordinator", "descheduler")
    load, domains = (
        (cpu, cpu_sd, cpu_hot, memory, memory_sd, memory_hot),
        (one_node, one_zone if settings.zones else None),
    )
    return Figures(scheduler, is_model, *load, waiting, beside, *domains, excess, evictions, histogram)


def _run(policy: Policy, trace: Trace, settings: Settings, case: tuple[float, int]) -> list[Floats]:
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
    schedulers = (make(World(arrivals, sizes, seconds, zones=settings.zones)) for make in _schedulers(policy, settings))
    return [_measure(play(scheduler, seed), _thresholds(policy)[0]) for scheduler in schedulers]


def _leave_signals_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def compare(policy: Policy, trace: Trace, settings: Settings, request_ratios: Sequence[float]) -> Comparison:
    if not any(metric.resource for metric in policy.metrics.values()):
        raise BadInput("the simulator models only metrics with a resource, and this policy has none")
    cases = list(product(request_ratios, settings.seeds))
    with Pool(min(len(cases), os.cpu_count() or 1), _leave_signals_to_the_parent) as pool:
        runs = np.array(pool.map(partial(_run, policy, trace, settings), cases, chunksize=1))
    means = runs.reshape(len(request_ratios), len(settings.seeds), *runs.shape[1:]).mean(axis=1).round(5).tolist()
    scenarios = [
        Scenario(ratio, [_figures(name, row, settings) for name, row in zip(LABELS, rows, strict=False)])
        for ratio, rows in zip(request_ratios, means, strict=True)
    ]
    unmodelled = [name for name, metric in policy.metrics.items() if not (metric.resource or metric.deviation_of)]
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
    return Comparison(settings, notes, scenarios)
