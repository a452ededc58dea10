"""The schedulers that loadgate is compared with. The real ones are not run: these models follow their documentation."""

import numpy as np

from loadgate_lab.descheduler import INTERVAL_MINUTES, Sample, low_node_utilization
from loadgate_lab.simulation.arrivals import STEP
from loadgate_lab.simulation.cluster import SimulatedCluster
from loadgate_policies.load.columns import Floats, Indices
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.scores import EXTENDER_WEIGHT, MIN_SPAN
from loadgate_policies.replay.kube_scheduler import KubeScheduler

_WINDOW = 300  # Both crane and Koordinator average the load over this many seconds.


class _Peer(KubeScheduler):
    """The stock scheduler, with thresholds for CPU and memory that a subclass applies."""

    cluster: SimulatedCluster

    def __init__(self, cluster: SimulatedCluster, thresholds: Floats, seed: int = 0) -> None:
        super().__init__(cluster, seed)
        self.thresholds = thresholds


class Crane(_Peer):
    """crane-scheduler's Dynamic plugin. It has its default policy, but with the given thresholds."""

    PLUGIN_WEIGHT = 3
    # (period, weight) of the 5-minute average, and of its maximum over an hour and over a day.
    SERIES = ((180, 0.2), (900, 0.3), (10800, 0.5))
    # Its default limits are 0.65 on the average and 0.75 on the hour's maximum.
    HOUR_MARGIN = 0.10

    def __init__(self, cluster: SimulatedCluster, thresholds: Floats, seed: int = 0) -> None:
        super().__init__(cluster, thresholds, seed)
        self._averages: list[Floats] = []
        self._usage = np.zeros((len(self.SERIES), *cluster.sizes.shape))
        self._bindings: list[tuple[float, int]] = []  # the time and the node of each
        self._passes, self._points = np.ones(len(cluster.nodes), bool), np.zeros(len(cluster.nodes))

    def observe(self) -> None:
        cluster = self.cluster
        if cluster.is_due(60):
            self._averages.append(cluster.average(_WINDOW))
        if not cluster.is_due(self.SERIES[0][0]):
            return
        for index, ((period, _), minutes) in enumerate(zip(self.SERIES, (1, 60, 1440), strict=True)):
            if cluster.is_due(period):
                self._usage[index] = np.max(self._averages[-minutes:], axis=0)
        # crane counts recent bindings, its `hotValue`, only when it writes the annotations.
        self._bindings = [(time, node) for time, node in self._bindings if time > cluster.now - 300]
        in_5m, in_1m = (
            np.bincount([node for time, node in self._bindings if time > since], minlength=len(cluster.nodes))
            for since in (cluster.now - 300, cluster.now - 60)
        )
        weights = np.array([weight for _, weight in self.SERIES])
        free = ((1 - self._usage) * weights[:, None, None]).sum(axis=(0, 2)) / (2 * weights.sum())
        self._points = self.PLUGIN_WEIGHT * np.clip(np.floor(100 * free) - 10 * (in_5m // 5 + in_1m // 2), 0, 100)
        within = (self._usage[0] <= self.thresholds) & (self._usage[1] <= self.thresholds + self.HOUR_MARGIN)
        self._passes = np.asarray(within.all(axis=1))

    def filter_and_score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        nodes = nodes[self._passes[nodes]]
        return nodes, self._points[nodes]

    def on_binding(self, pod: int, node: int) -> None:
        self._bindings.append((self.cluster.now, node))


class Koordinator(_Peer):
    """Koordinator's LoadAware plugin, for pods whose limits are not above their requests."""

    REPORT_INTERVAL = 60
    ESTIMATE = np.array([0.85, 0.70])  # the shares of its requests that a new pod is expected to use

    def __init__(self, cluster: SimulatedCluster, thresholds: Floats, seed: int = 0) -> None:
        super().__init__(cluster, thresholds, seed)
        self._usage = np.zeros_like(cluster.sizes)
        self._added: dict[int, Floats] = {}  # what each new pod adds to its node's reported usage

    def observe(self) -> None:
        cluster = self.cluster
        if not cluster.is_due(self.REPORT_INTERVAL):
            return
        # Its own agent measures, so there is no scrape delay.
        end = cluster.step + 1
        self._usage, self._added = cluster.loads[max(0, end - _WINDOW // STEP) : end].mean(axis=0), {}
        for pod, bound in reversed(cluster.bound.items()):
            if (age := cluster.now - (bound.bound or 0)) > self.REPORT_INTERVAL:
                break
            node = cluster.node_of[pod]
            measured = cluster.use(pod) / cluster.sizes[node] * age / _WINDOW
            self._add(pod, node, np.maximum(0, self._estimate(pod, node) - measured))

    def filter_and_score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        usage = self._usage[nodes] + self._estimate(pod, nodes)
        passes = (usage <= self.thresholds).all(axis=1)
        return nodes[passes], np.floor(100 * np.maximum(0, 1 - usage[passes])).sum(axis=1) // 2

    def on_binding(self, pod: int, node: int) -> None:
        self._add(pod, node, self._estimate(pod, node))

    def on_deletion(self, pod: int, deleted: Pod) -> None:
        if pod in self._added:
            self._usage[self.cluster.node_of[pod]] -= self._added.pop(pod)

    def _estimate(self, pod: int, nodes: Indices | int) -> Floats:
        shares: Floats = self.ESTIMATE * self.cluster.arrivals.requests[pod] / self.cluster.sizes[nodes]
        return shares

    def _add(self, pod: int, node: int, shares: Floats) -> None:
        self._added[pod] = shares
        self._usage[node] += shares


class Descheduler(_Peer):
    """The stock scheduler, beside a descheduler that sees the true load of the moment."""

    def pods_to_evict(self) -> list[int]:
        cluster = self.cluster
        if not cluster.is_due(60 * INTERVAL_MINUTES):
            return []
        pods = [list[int]() for _ in cluster.nodes]
        for pod in np.sort(cluster.running()).tolist():
            pods[cluster.node_of[pod]].append(pod)
        sample = Sample(cluster.loads[cluster.step] * cluster.sizes, cluster.sizes)
        return list(low_node_utilization(sample, self.thresholds, pods))


class Reference(_Peer):
    """Sees every node's true load with no delay, and prefers the least CPU as strongly as loadgate's score can."""

    POINTS = 100 * EXTENDER_WEIGHT / MIN_SPAN  # for each percentage point of CPU

    def filter_and_score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        cluster = self.cluster
        nodes = nodes[(cluster.true_load[nodes] <= self.thresholds).all(axis=1)]
        cpu = (cluster.true_load[nodes] + cluster.use(pod) / cluster.sizes[nodes])[:, 0]
        return nodes, np.round(-100 * cpu * self.POINTS)

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        return self.spread_points(pod, nodes)
