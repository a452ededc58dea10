"""Models of other schedulers, from their documented rules and defaults. They are not the real programs."""

import numpy as np

from loadgate_lab.simulation.arrivals import STEP, Indices
from loadgate_lab.simulation.trace import Floats
from loadgate_lab.simulation.world import Stock, World
from loadgate_policies.placement.ranking import EXTENDER_WEIGHT, MIN_SPAN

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
