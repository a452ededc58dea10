"""loadgate in the modelled cluster. Only Prometheus is modelled: what is written and decided is the product's code."""

import math
from dataclasses import replace

import numpy as np

from loadgate_lab.simulation.arrivals import NO_SIBLINGS, STEP, Indices
from loadgate_lab.simulation.trace import Floats
from loadgate_lab.simulation.world import Stock, World
from loadgate_policies.load.inference.evidence import Inference
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Traits, Workload
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.model.readings import Reading
from loadgate_policies.placement.entry import Placement
from loadgate_policies.placement.ranking import STEP_POINTS
from loadgate_policies.placement.sample import OUR_PERCENT
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections.measurements import Metric, Sizes
from loadgate_policies.upkeep.learning import Table, in_force, learn
from loadgate_policies.upkeep.writes import plan_write

_DEVIATION_MINUTES = 15
_TRAITS = Traits(resources=frozenset(RESOURCES), indifferent=True)


class Loadgate(Stock):
    def __init__(self, world: World, policy: Policy, sample_percent: int = OUR_PERCENT) -> None:
        super().__init__(world)
        self.sample_percent = sample_percent
        self._policy = policy
        self._names = [str(index) for index in range(world.nodes)]
        nodes = (Node(name, Resources(*size)) for name, size in zip(self._names, world.sizes.tolist(), strict=True))
        self._view = LoadView.of(policy, nodes, (), 0)
        self._table: Table = {}
        self._inference = Inference()
        self._placement = Placement(self._view)
        self._bound: dict[int, Pod] = {}
        self._refused: set[int] = set()
        self._last_placed_at = -math.inf

    def observe(self) -> None:
        self._annotate()
        if self._policy.sizes and self.world.due(self._policy.sizes.period):
            self._learn(self._policy.sizes)
        if self.world.due(self._policy.shortest_period):
            self._resize()

    def _learn(self, settings: Sizes) -> None:
        keys = [(pod.namespace, pod.name) for pod in self._bound.values()]
        measured = self.world.use(np.array(list(self._bound), np.intp))
        use = {
            resource: dict(zip(keys, measured[:, RESOURCES.index(resource)].tolist(), strict=True))
            for resource in settings.resources
        }
        self._table = learn(settings, self._table, self._bound.values(), use, self.world.now)

    def _resize(self) -> None:
        view, now = self._view, self.world.now
        learned = in_force(self._policy, self._table, now)
        for name in view.set_sizes(learned, self._inference.update(view.census(), learned, now)):
            view.judge(name, now)

    def _annotate(self) -> None:
        world, policy, now = self.world, self._policy, self.world.now
        due = {name: metric for name, metric in policy.metrics.items() if world.due(metric.period)}
        values = {name: found for name, metric in due.items() if (found := self._query(metric)) is not None}
        for index, name in enumerate(self._names if values else ()):
            node = self._view.loads[name].node
            measured = {metric: Reading(column[index], now) for metric, column in values.items()}
            if write := plan_write(policy, node, measured, now=now, pods_waiting=bool(self._refused)):
                written = {key: text for key, text in write.annotations.items() if text is not None}
                self._view.set_node(replace(node, annotations={**node.annotations, **written}), now)
        self._refused.clear()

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
        return Pod(
            uid=str(pod),
            name=str(pod),
            workload=Workload("default", "CronJob" if is_job else "Deployment", str(arrivals.workload[pod])),
            siblings="" if is_job else str(arrivals.siblings[pod]),
            requests=Resources(*arrivals.requests[pod].tolist()),
            traits=_TRAITS,
            created=float(arrivals.arrives[pod]),
        )

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        self._view.advance(self.world.now)
        arriving, candidates = self._pod(pod), [self._names[node] for node in nodes.tolist()]
        in_burst = self._last_placed_at == self.world.now
        decision = self._placement.decide(arriving, candidates, self.world.now, in_burst=in_burst)
        self._placement.remember(arriving, decision, self.world.now)
        if decision.refused and not decision.passed:
            self._refused.add(pod)
        names = decision.offered
        points = np.array([decision.scores.get(name, 0) for name in names], float) * STEP_POINTS
        return np.array(list(map(int, names)), int), points

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        # The scheduler configuration for pack turns all of them off.
        return 0.0 if strategy_of(self._policy).packs else super().stock_points(pod, nodes)

    def bound(self, pod: int, node: int) -> None:
        now = self._last_placed_at = self.world.now
        self._bound[pod] = replace(self._pod(pod), node=self._names[node], bound=now, started=now + STEP)
        self._view.set_pod(self._bound[pod], now)

    def left(self, pod: int) -> None:
        self._view.drop_pod(self._bound.pop(pod), self.world.now)
