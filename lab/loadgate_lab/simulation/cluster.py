"""The simulated cluster, whose pods take their use from a trace, and whose Prometheus is modelled."""

import numpy as np

from loadgate_lab.simulation.arrivals import NO_SIBLINGS, NODE_SIZE, STEP, Arrivals
from loadgate_lab.simulation.trace import ROW_SECONDS
from loadgate_policies.load.columns import Floats, Indices
from loadgate_policies.model.constraints import Constraints
from loadgate_policies.model.nodes import ZONE_LABEL, Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Metric
from loadgate_policies.replay.cluster import Cluster, Measurements

_SCRAPE_INTERVAL = 60
_QUERY_DELAY = 30  # Queries run half an interval after a scrape, which is the average delay.
_DEVIATION_MINUTES = 15
_UNEQUAL_SIZES = (0.5, 0.5, 1, 2)  # as multiples of the usual node
_CONSTRAINTS = Constraints(resources=frozenset(RESOURCES))


def node_sizes(count: int, *, unequal: bool = False) -> Floats:
    """Return each node's cores and bytes."""
    sizes: Floats = np.resize(_UNEQUAL_SIZES if unequal else 1.0, count)[:, None] * NODE_SIZE
    return sizes


class SimulatedCluster(Cluster):
    """A cluster in which everything happens at whole steps. The last axis of an array is (cpu, memory)."""

    start_delay = STEP

    def __init__(
        self, arrivals: Arrivals, sizes: Floats, seconds: int, background: Floats | None = None, *, zones: int = 0
    ) -> None:
        """`background` is each node's load with no pod. The nodes are dealt to the zones, if there are any, in turn."""
        nodes = [
            Node(str(index), size, size, labels={ZONE_LABEL: str(index % zones)} if zones else {})
            for index, size in enumerate(map(Resources._make, sizes.tolist()))
        ]
        starts, ends = (np.ceil(times / STEP) * STEP for times in (arrivals.arrives, arrivals.leaves))
        super().__init__(nodes, np.arange(0.0, seconds, STEP), starts, ends)
        self.arrivals, self.sizes = arrivals, sizes
        self._background = np.zeros_like(sizes) if background is None else background
        # Unlike `loads`, this includes the pods that were bound in this step, and may be above 1.
        self.true_load = self._background.copy()

    def new_pod(self, pod: int) -> Pod:
        arrivals = self.arrivals
        is_job = bool(arrivals.siblings[pod] == NO_SIBLINGS)
        workload = Workload("default", "CronJob" if is_job else "Deployment", str(arrivals.workload[pod]))
        return Pod(
            uid=str(pod),
            name=str(pod),
            owner=workload,
            workload=workload,
            batch=is_job,
            siblings="" if is_job else str(arrivals.siblings[pod]),
            requests=Resources(*arrivals.requests[pod].tolist()),
            constraints=_CONSTRAINTS,
            created=float(arrivals.arrives[pod]),
        )

    def bind(self, pod: int, node: int, time: float) -> None:
        super().bind(pod, node, time)
        self.true_load[node] += self.use(pod) / self.sizes[node]

    def running(self) -> Indices:
        return np.fromiter(self.bound, np.intp, len(self.bound))

    def use(self, pods: Indices | int) -> Floats:
        """Return what the pods use now, in cores and bytes."""
        arrivals = self.arrivals
        row = arrivals.first[pods] + (arrivals.offset[pods] + int(self.now) // ROW_SECONDS) % arrivals.length[pods]
        use: Floats = arrivals.rows[row] * arrivals.size[pods]
        return use

    def measure(self) -> Floats:
        pods = self.running()
        by_node = [np.bincount(self.node_of[pods], amounts, len(self.nodes)) for amounts in self.use(pods).T]
        self.true_load = self._background + np.column_stack(by_node) / self.sizes
        return np.minimum(1, self.true_load)

    def is_due(self, period: float) -> bool:
        """Return whether a query with this period runs in this step."""
        every = max(1, round(period / STEP)) * STEP
        return self.now >= _QUERY_DELAY and (self.now - _QUERY_DELAY) % every == 0

    def average(self, window: float, *, ago: int = 0) -> Floats:
        """Return each node's mean load over `window`, up to the last scrape, as Prometheus would."""
        end = max(1, (int(self.now) - ago) // _SCRAPE_INTERVAL * _SCRAPE_INTERVAL // STEP)
        mean: Floats = self.loads[max(0, end - max(1, int(window // STEP))) : end].mean(axis=0)
        return mean

    def query(self, policy: Policy, *, has_open_moves: bool) -> Measurements:
        due = {name: metric for name, metric in policy.metrics.items() if self.is_due(metric.period)}
        readings = {name: self._readings(policy, each) for name, each in due.items() if is_modelled(each)}
        infers_sizes = self.is_due(policy.shortest_period)
        if not (policy.sizes and self.is_due(policy.sizes.period)):
            return Measurements(readings, infers_sizes=infers_sizes)
        names = [(pod.namespace, pod.name) for pod in self.bound.values()]
        amounts = dict(zip(RESOURCES, self.use(self.running()).T.tolist(), strict=True))
        use = {resource: dict(zip(names, amounts[resource], strict=True)) for resource in policy.sizes.resources}
        return Measurements(readings, list(self.bound.values()), use, infers_sizes)

    def _readings(self, policy: Policy, metric: Metric) -> Floats:
        if metric.deviation_of:
            resource = policy.metrics[metric.deviation_of].resource
            table = np.std([self.average(180, ago=60 * minute) for minute in range(_DEVIATION_MINUTES)], axis=0)
        else:
            resource, table = metric.resource, self.average(metric.window)
        readings: Floats = table[:, int(resource == "memory")].round(4)
        return readings

    def concentration(self) -> tuple[float, float, float]:
        """Return three shares that show how badly replicas are spread.

        The first is of the replicas whose node runs another of the same revision. The others are of the Deployments
        with several replicas that have them all on one node, and all in one zone.
        """
        pods = self.running()
        pods = pods[self.arrivals.siblings[pods] != NO_SIBLINGS]
        nodes = self.node_of[pods]
        together = np.unique(self.arrivals.siblings[pods] * len(self.nodes) + nodes, return_counts=True)[1]
        _, first, workload, replicas = np.unique(self.arrivals.workload[pods], True, True, True)

        def in_one(domains: Indices) -> float:
            elsewhere = np.bincount(workload, domains != domains[first][workload])[replicas > 1]
            return float((elsewhere == 0).sum() / max(1, len(elsewhere)))

        return float(together[together > 1].sum() / max(1, len(pods))), in_one(nodes), in_one(self.zone_of[nodes])


def is_modelled(metric: Metric) -> bool:
    return bool(metric.resource or metric.deviation_of)
