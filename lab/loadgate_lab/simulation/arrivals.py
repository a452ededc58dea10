"""Generates workloads that keep a cluster near a mean load. They depend only on the seed, never on a scheduler."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np

from loadgate_lab.simulation.trace import Trace
from loadgate_policies.errors import BadInput
from loadgate_policies.load.columns import Floats, Indices

NODE_SIZE = np.array([16.0, 64.0 * 2**30])  # cores and bytes; with unequal nodes, this is their mean
STEP = 15  # seconds
RAMP = 3600  # the cluster fills from empty over this long
WARM_UP = 4 * 3600  # measuring starts once the first pods have all been replaced

REPLICAS = (10, 60)
SIZES = (1, 2, 4)  # cores, each with 4 GiB
LIFETIME = (1800, 4 * 3600)
REQUEST_SCATTER = 0.5  # σ of the logarithm of a factor whose mean is 1
# As with a quota, no Deployment is made that would take the cluster's requests past this. Otherwise runs would
# measure a cluster that is too small rather than its scheduler.
QUOTA = 0.9

BETWEEN_UPDATES = (600, 3600)
BATCHES, BATCH_SECONDS = 4, 2 * STEP  # a rolling update replaces a quarter at a time, new before old
JOB_SHARE = 0.15  # of the load
JOB_SECONDS = (30, 180)
CRON_JOBS = 10
NO_SIBLINGS = -1
_MAX_PODS = 500_000


class Template(NamedTuple):
    """What the pods of a workload have in common. `requests` and `size` are (cores, bytes)."""

    workload: int
    requests: Floats
    size: Floats
    # The pods replay rows [first, first + length) of the trace in a loop, each from its own offset.
    first: int
    length: int
    mean_cores: float = 0.0


class Planned(NamedTuple):
    """One pod, with the seconds at which it is created and deleted."""

    template: Template
    arrives: float
    leaves: float
    offset: int = 0
    siblings: int = NO_SIBLINGS  # shared by the replicas of one revision; a Job's pod has none


class Arrivals:
    """The pods as arrays, in order of arrival."""

    def __init__(self, pods: Iterable[Planned], rows: Floats) -> None:
        ordered = sorted(pods, key=lambda pod: pod.arrives)
        self.rows = rows
        self.arrives: Floats = np.array([pod.arrives for pod in ordered])
        self.leaves: Floats = np.array([pod.leaves for pod in ordered])
        self.offset: Indices = np.array([pod.offset for pod in ordered])
        self.siblings: Indices = np.array([pod.siblings for pod in ordered])
        self.workload: Indices = np.array([pod.template.workload for pod in ordered])
        self.requests: Floats = np.array([pod.template.requests for pod in ordered])
        self.size: Floats = np.array([pod.template.size for pod in ordered])
        self.first: Indices = np.array([pod.template.first for pod in ordered])
        self.length: Indices = np.array([pod.template.length for pod in ordered])


class _Deployment(NamedTuple):
    leaves: float
    cores: float
    requests: Floats


@dataclass(frozen=True, kw_only=True)
class Demand:
    """The settings from which workloads are generated."""

    nodes: int
    load: float
    seconds: int
    request_ratio: float
    rolling_updates: bool = False
    short_jobs: bool = False


def make_arrivals(trace: Trace, demand: Demand, seed: int) -> Arrivals:
    plan = _Plan(trace, demand)
    # Each has its own generator, so that turning on rolling updates does not change which Deployments there are.
    deployments, updates, jobs = np.random.default_rng(seed), *(np.random.default_rng([seed, n]) for n in (1, 2))
    for replicas in plan.deployments(deployments, 1 - JOB_SHARE if demand.short_jobs else 1):
        plan.add(plan.rolled(replicas, updates) if demand.rolling_updates else replicas)
    if not plan.pods:
        raise BadInput("no Deployment fits in the cluster by its requests; lower --request-ratio or add --nodes")
    if demand.short_jobs:
        plan.add(plan.jobs(jobs))
    return Arrivals(plan.pods, np.vstack(trace))


class _Plan:
    """Collects the pods of one run."""

    def __init__(self, trace: Trace, demand: Demand) -> None:
        self._trace, self._demand = trace, demand
        self._firsts = np.cumsum([0, *map(len, trace)])
        self._serial = count()
        self.pods: list[Planned] = []

    def add(self, pods: Iterable[Planned]) -> None:
        for pod in pods:
            self.pods.append(pod)
            if len(self.pods) > _MAX_PODS:
                raise BadInput(f"the run would take over {_MAX_PODS:,} pods; use fewer --nodes or --hours")

    def deployments(self, random: np.random.Generator, share: float) -> Iterator[list[Planned]]:
        """Add a Deployment whenever the mean use of the existing ones falls short of their share of the load."""
        demand, alive = self._demand, list[_Deployment]()
        most = min(REPLICAS[1], max(2, demand.nodes))  # on a small cluster, one Deployment must not be the whole load
        quota = share * QUOTA * demand.nodes * NODE_SIZE
        for now in range(0, demand.seconds, STEP):
            alive = [each for each in alive if each.leaves > now]
            while sum(each.cores for each in alive) < share * self._cores_wanted(now):
                series, cores = int(random.integers(len(self._trace))), random.choice(SIZES)
                replicas = int(random.integers(min(REPLICAS[0], most // 2), most + 1))
                leaves = now + random.uniform(*LIFETIME)
                template = self._template(series, cores, random)
                if (sum(each.requests for each in alive) + template.requests * replicas > quota).any():
                    break
                alive.append(_Deployment(leaves, template.mean_cores * replicas, template.requests * replicas))
                offsets = (int(random.integers(template.length)) for _ in range(replicas))
                yield [Planned(template, now, leaves, offset, template.workload) for offset in offsets]

    def rolled(self, replicas: list[Planned], random: np.random.Generator) -> Iterator[Planned]:
        """Make the pods of every revision of a Deployment. A new pod takes over the work of the one it replaces."""
        moment, end = replicas[0].arrives, replicas[0].leaves
        while (moment := moment + random.uniform(*BETWEEN_UPDATES)) + BATCHES * BATCH_SECONDS < end:
            revision = next(self._serial)
            for index, old in enumerate(replicas):
                replaced = moment + index % BATCHES * BATCH_SECONDS
                yield old._replace(leaves=replaced + BATCH_SECONDS)
                replicas[index] = old._replace(arrives=replaced, siblings=revision)
        yield from replicas

    def jobs(self, random: np.random.Generator) -> Iterator[Planned]:
        """Make the pods of a few CronJobs, at random times."""
        templates = [
            self._template(int(random.integers(len(self._trace))), SIZES[-1], random) for _ in range(CRON_JOBS)
        ]
        core_seconds = fmean(template.mean_cores for template in templates) * fmean(JOB_SECONDS)
        for now in range(0, self._demand.seconds, STEP):
            for _ in range(random.poisson(JOB_SHARE * self._cores_wanted(now) * STEP / core_seconds)):
                template = templates[random.integers(CRON_JOBS)]
                yield Planned(template, now, now + random.uniform(*JOB_SECONDS), int(random.integers(template.length)))

    def _cores_wanted(self, now: int) -> float:
        return float(self._demand.load * self._demand.nodes * NODE_SIZE[0] * min(1, now / RAMP))

    def _template(self, series: int, cores: float, random: np.random.Generator) -> Template:
        size = NODE_SIZE * cores / NODE_SIZE[0]
        use = size * self._trace[series].mean(axis=0)
        scatter = random.lognormal(-(REQUEST_SCATTER**2) / 2, REQUEST_SCATTER, 2)
        requests = np.clip(use * self._demand.request_ratio * scatter, (0.01, 2**24), NODE_SIZE / 2)
        return Template(next(self._serial), requests, size, self._firsts[series], len(self._trace[series]), use[0])
