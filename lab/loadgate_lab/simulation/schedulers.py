"""The simulator's schedulers. loadgate runs its real rules. Its peers are models, built from their documentation."""

from dataclasses import replace

import numpy as np

from loadgate_lab.descheduler import INTERVAL_MINUTES, Sample, low_node_utilization
from loadgate_lab.simulation.arrivals import NO_SIBLINGS, STEP, Indices
from loadgate_lab.simulation.trace import Floats
from loadgate_lab.simulation.world import MAX_PODS, Stock, World
from loadgate_policies.model.constraints import Constraints
from loadgate_policies.model.nodes import ZONE_LABEL, Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.model.readings import Reading
from loadgate_policies.model.workloads import Workload
from loadgate_policies.placement.sample import STOCK_PERCENT
from loadgate_policies.placement.scores import EXTENDER_WEIGHT, MIN_SPAN, STEP_POINTS
from loadgate_policies.placement.strategies import strategy_of
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Metric, Sizes
from loadgate_policies.replay.services import Replay

_WINDOW = 300


class _WithThresholds(Stock):
    def __init__(self, world: World, thresholds: Floats) -> None:
        super().__init__(world)
        self.thresholds = thresholds


class Crane(_WithThresholds):
    """crane-scheduler's Dynamic plugin, with its default policy moved to the common thresholds."""

    PLUGIN_WEIGHT = 3
    # (period, weight) of the 5-minute average, and of its maximum over an hour and over a day.
    SERIES = ((180, 0.2), (900, 0.3), (10800, 0.5))
    # Its default limits are 0.65 on the average and 0.75 on the hour's maximum.
    HOUR_MARGIN = 0.10

    def __init__(self, world: World, thresholds: Floats) -> None:
        super().__init__(world, thresholds)
        self._averages: list[Floats] = []
        self._usage = np.zeros((3, world.nodes, 2))
        self._binds: list[tuple[int, int]] = []
        self._passes, self._points = np.ones(world.nodes, bool), np.zeros(world.nodes)

    def observe(self) -> None:
        world = self.world
        if world.due(60):
            self._averages.append(world.average(_WINDOW))
        if not world.due(self.SERIES[0][0]):
            return
        for index, ((period, _), minutes) in enumerate(zip(self.SERIES, (1, 60, 1440), strict=True)):
            if world.due(period):
                self._usage[index] = np.max(self._averages[-minutes:], axis=0)
        # Recent bindings are counted only here, at a sync.
        self._binds = [(when, node) for when, node in self._binds if when > world.now - 300]
        in_5m, in_1m = (
            np.bincount([node for when, node in self._binds if when > world.now - span], minlength=world.nodes)
            for span in (300, 60)
        )
        weights = np.array([weight for _, weight in self.SERIES])
        free = ((1 - self._usage) * weights[:, None, None]).sum(axis=(0, 2)) / (2 * weights.sum())
        self._points = self.PLUGIN_WEIGHT * np.clip(np.floor(100 * free) - 10 * (in_5m // 5 + in_1m // 2), 0, 100)
        within = (self._usage[0] <= self.thresholds) & (self._usage[1] <= self.thresholds + self.HOUR_MARGIN)
        self._passes = np.asarray(within.all(axis=1))

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        nodes = nodes[self._passes[nodes]]
        return nodes, self._points[nodes]

    def bound(self, pod: int, node: int) -> None:
        self._binds.append((self.world.now, node))


class Koordinator(_WithThresholds):
    """Koordinator's LoadAware plugin, for pods whose limits are not above their requests."""

    REPORT = 60
    ESTIMATE = np.array([0.85, 0.70])

    def __init__(self, world: World, thresholds: Floats) -> None:
        super().__init__(world, thresholds)
        self._usage = np.zeros((world.nodes, 2))
        self._added: dict[int, tuple[int, Floats]] = {}

    def observe(self) -> None:
        world = self.world
        if not world.due(self.REPORT):
            return
        # Its own agent measures, so there is no scrape delay.
        step = world.now // STEP + 1
        self._usage, self._added = world.history[max(0, step - _WINDOW // STEP) : step].mean(axis=0), {}
        for pod in np.flatnonzero((world.node_of >= 0) & (world.bound_at >= world.now - self.REPORT)).tolist():
            node = world.node_of[pod]
            measured = world.use(pod) / world.sizes[node] * (world.now - world.bound_at[pod]) / _WINDOW
            self._add(pod, node, np.maximum(0, self.ESTIMATE * world.request(pod, node) - measured))

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        usage = self._usage[nodes] + self.ESTIMATE * self.world.request(pod, nodes)
        passes = (usage <= self.thresholds).all(axis=1)
        return nodes[passes], np.floor(100 * np.maximum(0, 1 - usage[passes])).sum(axis=1) // 2

    def bound(self, pod: int, node: int) -> None:
        self._add(pod, node, self.ESTIMATE * self.world.request(pod, node))

    def left(self, pod: int) -> None:
        if pod in self._added:
            node, amount = self._added.pop(pod)
            self._usage[node] -= amount

    def _add(self, pod: int, node: int, amount: Floats) -> None:
        self._added[pod] = node, amount
        self._usage[node] += amount


class Descheduled(_WithThresholds):
    """The stock scheduler, beside a descheduler that goes by the true load of the moment."""

    def evictions(self) -> list[int]:
        world = self.world
        if not world.due(60 * INTERVAL_MINUTES):
            return []
        running, pods = world.running(), [list[tuple[int, Floats]]() for _ in range(world.nodes)]
        for pod, use in zip(running.tolist(), world.use(running), strict=True):
            pods[world.node_of[pod]].append((pod, use))
        sample = Sample(np.minimum(1, world.load) * world.sizes, world.sizes)
        return list(low_node_utilization(sample, self.thresholds, pods))


class Reference(_WithThresholds):
    """Sees every node's true load at once, and prefers the least CPU as strongly as loadgate ever does."""

    POINTS = 100 * EXTENDER_WEIGHT / MIN_SPAN  # for each point of CPU

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        world = self.world
        nodes = nodes[(world.load[nodes] <= self.thresholds).all(axis=1)]
        cpu = (world.load[nodes] + world.use(pod) / world.sizes[nodes])[:, 0]
        return nodes, np.round(-100 * cpu * self.POINTS)

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        return self.spread_points(pod, nodes)


_DEVIATION_MINUTES = 15
_CONSTRAINTS = Constraints(resources=frozenset(RESOURCES))


class Loadgate(Stock):
    """Runs the services' own rules, with the world in the place of Prometheus."""

    def __init__(self, world: World, policy: Policy, sample_percent: int = STOCK_PERCENT) -> None:
        super().__init__(world)
        self.sample_percent, self._policy = sample_percent, policy
        self._names = [str(index) for index in range(world.nodes)]
        sizes = (Resources(*size) for size in world.sizes.tolist())
        nodes = (
            Node(name, size, size, MAX_PODS, labels={ZONE_LABEL: str(zone)} if world.zones else {})
            for name, size, zone in zip(self._names, sizes, world.zone_of.tolist(), strict=True)
        )
        self._replay = Replay(policy, nodes, 0)
        self._bound: dict[int, Pod] = {}
        self._nominated: dict[str, str] = {}  # by pod uid
        self._evicted_at: dict[int, int] = {}  # when each pod was last evicted; its replacement has another uid
        self._pods_waiting = False

    def observe(self) -> None:
        self._annotate()
        if self._policy.sizes and self.world.due(self._policy.sizes.period):
            self._learn(self._policy.sizes)
        if self.world.due(self._policy.shortest_period):
            self._replay.apply_sizes(self.world.now)
        self._nominated |= self._replay.nominations(self.world.now)

    def evictions(self) -> list[int]:
        pods = [int(move.uid.partition("@")[0]) for move in self._replay.relieve((), self.world.now)]
        self._evicted_at |= dict.fromkeys(pods, self.world.now)
        return pods

    def _uid(self, pod: int) -> str:
        return f"{pod}@{self._evicted_at[pod]}" if pod in self._evicted_at else str(pod)

    def _learn(self, settings: Sizes) -> None:
        keys = [(pod.namespace, pod.name) for pod in self._bound.values()]
        measured = self.world.use(np.array(list(self._bound), np.intp))
        use = {
            resource: dict(zip(keys, measured[:, RESOURCES.index(resource)].tolist(), strict=True))
            for resource in settings.resources
        }
        self._replay.learn_sizes(use, self.world.now)

    def _annotate(self) -> None:
        due = {name: metric for name, metric in self._policy.metrics.items() if self.world.due(metric.period)}
        values = {name: found for name, metric in due.items() if (found := self._query(metric)) is not None}
        for index, name in enumerate(self._names if values else ()):
            measured = {metric: Reading(column[index], self.world.now) for metric, column in values.items()}
            self._replay.annotate(name, measured, self.world.now, pods_waiting=self._pods_waiting)
        self._pods_waiting = False

    def _query(self, metric: Metric) -> list[float] | None:
        if metric.deviation_of:
            resource = self._policy.metrics[metric.deviation_of].resource
            table = np.std([self.world.average(180, ago=60 * n) for n in range(_DEVIATION_MINUTES)], axis=0)
        elif metric.resource:
            resource, table = metric.resource, self.world.average(metric.window)
        else:
            return None
        values: list[float] = table[:, int(resource == "memory")].round(4).tolist()
        return values

    def _pod(self, pod: int) -> Pod:
        arrivals = self.world.arrivals
        is_job = arrivals.siblings[pod] == NO_SIBLINGS
        workload = Workload("default", "CronJob" if is_job else "Deployment", str(arrivals.workload[pod]))
        return Pod(
            uid=self._uid(pod),
            name=self._uid(pod),
            owner=workload,
            workload=workload,
            batch=bool(is_job),
            siblings="" if is_job else str(arrivals.siblings[pod]),
            requests=Resources(*arrivals.requests[pod].tolist()),
            constraints=_CONSTRAINTS,
            nominated=self._nominated.get(self._uid(pod), ""),
            created=float(self._evicted_at.get(pod, arrivals.arrives[pod])),
        )

    def nominated(self, pod: int) -> int | None:
        return int(name) if (name := self._nominated.get(self._uid(pod))) else None

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        names = [self._names[node] for node in nodes.tolist()]
        scores = self._replay.schedule(self._pod(pod), names, self.world.now) if names else {}
        self._pods_waiting |= bool(names) and not scores
        return np.array(list(map(int, scores)), int), np.array(list(scores.values()), float) * STEP_POINTS

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        # The scheduler configuration for pack turns all of them off.
        return 0.0 if strategy_of(self._policy).packs else super().stock_points(pod, nodes)

    def bound(self, pod: int, node: int) -> None:
        now = self.world.now
        self._nominated.pop(self._uid(pod), None)
        self._bound[pod] = replace(self._pod(pod), node=self._names[node], bound=now, started=now + STEP, ready=True)
        self._replay.view.set_pod(self._bound[pod], now)

    def left(self, pod: int) -> None:
        self._replay.view.drop_pod(self._bound.pop(pod), self.world.now)
