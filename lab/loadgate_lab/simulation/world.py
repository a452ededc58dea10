"""The modelled cluster, and kube-scheduler's own part in every placement."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loadgate_lab.simulation.arrivals import NODE_SIZE, STEP, Arrivals
from loadgate_lab.simulation.trace import ROW_SECONDS, Floats

Indices = NDArray[np.intp]

SCRAPE = 60
# Queries run half a scrape after it, which is the average delay.
QUERY_OFFSET = 30
MAX_PODS = 110


class World:
    """Loads are (cpu, memory) shares of a node."""

    def __init__(self, arrivals: Arrivals, background: Floats, seconds: int) -> None:
        self.arrivals, self.background, self.nodes = arrivals, background, len(background)
        self.requests = arrivals.requests / NODE_SIZE
        self.now = 0
        self.node_of = np.full(len(arrivals.arrives), -1)
        self.bound_at = np.full(len(arrivals.arrives), -np.inf)
        self.requested, self.pod_count = np.zeros((self.nodes, 2)), np.zeros(self.nodes)
        self.load = background.copy()  # the truth, with the pods that were just bound
        self.history = np.zeros((seconds // STEP, self.nodes, 2))

    def use(self, pods: Indices | int) -> Floats:
        arrivals = self.arrivals
        row = arrivals.first[pods] + (arrivals.offset[pods] + self.now // ROW_SECONDS) % arrivals.length[pods]
        use: Floats = arrivals.rows[row.astype(int)] * arrivals.size[pods] / NODE_SIZE
        return use

    def average(self, window: float, *, ago: int = 0) -> Floats:
        """What Prometheus would say: the mean over `window`, up to the last scrape."""
        end = max(1, (self.now - ago) // SCRAPE * SCRAPE // STEP)
        mean: Floats = self.history[max(0, end - max(1, int(window // STEP))) : end].mean(axis=0)
        return mean

    def due(self, period: float) -> bool:
        every = max(1, round(period / STEP)) * STEP
        return self.now >= QUERY_OFFSET and (self.now - QUERY_OFFSET) % every == 0


class Stock:
    """kube-scheduler alone. The other schedulers add to it."""

    def __init__(self, world: World) -> None:
        self.world = world

    def observe(self) -> None:
        """Once a step, before any placement."""

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats | float]:
        """The nodes that pass, and the points that they get on top of the stock plugins'."""
        return nodes, 0.0

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        """LeastAllocated and BalancedAllocation, 100 each."""
        cpu, memory = (self.world.requested[nodes] + self.world.requests[pod]).T
        least = (np.floor(100 * (1 - cpu)) + np.floor(100 * (1 - memory))) // 2
        points: Floats = least + np.floor(100 * (1 - abs(cpu - memory) / 2))
        return points

    def bound(self, pod: int, node: int) -> None:
        pass

    def left(self, pod: int) -> None:
        pass


@dataclass(frozen=True)
class Outcome:
    history: Floats  # step, node, (cpu, memory)
    waiting: Floats  # pods, at each step


def play(scheduler: Stock, seed: int) -> Outcome:
    world, random = scheduler.world, np.random.default_rng(seed)
    arrivals, waiting = world.arrivals, np.zeros(len(world.history))
    queue: list[int] = []
    arrived = start = 0
    # Above 100 nodes, kube-scheduler stops looking once it has found this many that fit.
    sample = max(100, world.nodes * max(5, 50 - world.nodes // 125) // 100)
    for step in range(len(world.history)):
        now = world.now = step * STEP
        for pod in np.flatnonzero((world.node_of >= 0) & (arrivals.leaves <= now)).tolist():
            world.requested[world.node_of[pod]] -= world.requests[pod]
            world.pod_count[world.node_of[pod]] -= 1
            world.node_of[pod] = -1
            scheduler.left(pod)
        running = np.flatnonzero(world.node_of >= 0)
        world.load = world.background.copy()
        np.add.at(world.load, world.node_of[running], world.use(running))
        # A pod that is bound in this step runs from the next.
        world.history[step] = np.minimum(1, world.load)
        scheduler.observe()
        new = int(np.searchsorted(arrivals.arrives, now, "right"))
        asking, queue, arrived = [p for p in (*queue, *range(arrived, new)) if arrivals.leaves[p] > now], [], new
        for pod in asking:
            room = (world.requested + world.requests[pod] <= 1 + 1e-9).all(axis=1) & (world.pod_count < MAX_PODS)
            nodes = np.flatnonzero(room)
            if len(nodes) > sample:
                nodes = np.roll(nodes, -int(np.searchsorted(nodes, start)))[:sample]
                start = (nodes[-1] + 1) % world.nodes
            nodes, points = scheduler.judge(pod, nodes)
            if not len(nodes):
                queue.append(pod)
                continue
            # Totals are whole numbers, so the fraction only breaks ties.
            node = int(nodes[np.argmax(points + scheduler.stock_points(pod, nodes) + random.random(len(nodes)) / 2)])
            world.node_of[pod], world.bound_at[pod] = node, now
            world.requested[node] += world.requests[pod]
            world.pod_count[node] += 1
            world.load[node] += world.use(pod)
            scheduler.bound(pod, node)
        waiting[step] = len(queue)
    return Outcome(world.history, waiting)
