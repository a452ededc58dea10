"""The modelled cluster, and kube-scheduler's own part in every placement."""

import math
from dataclasses import dataclass

import numpy as np

from loadgate_lab.simulation.arrivals import NO_SIBLINGS, NODE_SIZE, STEP, Arrivals, Indices
from loadgate_lab.simulation.trace import ROW_SECONDS, Floats
from loadgate_policies.placement.sample import STOCK_PERCENT, sample_size
from loadgate_policies.replay.services import request_points

SCRAPE = 60
# Queries run half a scrape after it, which is the average delay.
QUERY_OFFSET = 30
MAX_PODS = 110
UNEQUAL = (0.5, 0.5, 1, 2)  # times the usual node, in turn
# kube-scheduler's default spreading over hosts and zones.
HOST_SKEW, ZONE_SKEW, SPREAD_WEIGHT = 3, 5, 2


def node_sizes(count: int, *, unequal: bool = False) -> Floats:
    sizes: Floats = np.resize(UNEQUAL if unequal else 1.0, count)[:, None] * NODE_SIZE
    return sizes


class World:
    """The true state of the cluster. Pairs are (cpu, memory). Loads and `requested` are shares of a node."""

    def __init__(
        self, arrivals: Arrivals, sizes: Floats, seconds: int, background: Floats | None = None, *, zones: int = 0
    ) -> None:
        """The nodes are dealt to the zones in turn. With 0 zones they have no zone label."""
        self.zones, self.zone_of = zones, np.arange(len(sizes)) % max(1, zones)
        self.arrivals, self.sizes, self.nodes = arrivals, sizes, len(sizes)
        self.background = np.zeros_like(sizes) if background is None else background
        self.now = 0
        self.node_of = np.full(len(arrivals.arrives), -1)
        self.bound_at = np.full(len(arrivals.arrives), -np.inf)
        self.requested, self.pod_count = np.zeros((self.nodes, 2)), np.zeros(self.nodes)
        self.replicas: dict[int, Indices] = {}  # a pod's `siblings` → how many are on each node
        self.load = self.background.copy()  # the truth, with the pods that were just bound
        self.history = np.zeros((seconds // STEP, self.nodes, 2))

    def running(self) -> Indices:
        return np.flatnonzero(self.node_of >= 0)

    def use(self, pods: Indices | int) -> Floats:
        """Return what the pods use now, in cores and bytes."""
        arrivals = self.arrivals
        row = arrivals.first[pods] + (arrivals.offset[pods] + self.now // ROW_SECONDS) % arrivals.length[pods]
        use: Floats = arrivals.rows[row] * arrivals.size[pods]
        return use

    def request(self, pod: int, nodes: Indices | int | slice) -> Floats:
        """Return the pod's requests as a share of each node."""
        shares: Floats = self.arrivals.requests[pod] / self.sizes[nodes]
        return shares

    def average(self, window: float, *, ago: int = 0) -> Floats:
        """Return what Prometheus would say: the mean over `window`, up to the last scrape."""
        end = max(1, (self.now - ago) // SCRAPE * SCRAPE // STEP)
        mean: Floats = self.history[max(0, end - max(1, int(window // STEP))) : end].mean(axis=0)
        return mean

    def due(self, period: float) -> bool:
        every = max(1, round(period / STEP)) * STEP
        return self.now >= QUERY_OFFSET and (self.now - QUERY_OFFSET) % every == 0

    def beside_sibling(self) -> float:
        """Return the share of replicas whose node runs another of the same revision."""
        counts = np.array(list(self.replicas.values()))
        return float(counts[counts > 1].sum() / counts.sum()) if self.replicas else 0.0

    def in_one_domain(self) -> tuple[float, float]:
        """Return the shares of the Deployments whose several replicas are all on one node, and all in one zone."""
        pods = self.running()
        pods = pods[self.arrivals.siblings[pods] != NO_SIBLINGS]
        _, first, workload, replicas = np.unique(self.arrivals.workload[pods], True, True, True)
        if not (several := replicas > 1).any():
            return 0.0, 0.0

        def share(domains: Indices) -> float:
            elsewhere = np.bincount(workload, domains != domains[first][workload])
            return float((elsewhere[several] == 0).mean())

        return share(self.node_of[pods]), share(self.zone_of[self.node_of[pods]])

    def bind(self, pod: int, node: int) -> None:
        self.node_of[pod], self.bound_at[pod] = node, self.now
        self.load[node] += self.use(pod) / self.sizes[node]
        self._count(pod, node, 1)

    def remove(self, pod: int) -> None:
        self._count(pod, self.node_of[pod], -1)
        self.node_of[pod] = -1

    def measure(self) -> None:
        running = self.running()
        self.load = self.background.copy()
        np.add.at(self.load, self.node_of[running], self.use(running) / self.sizes[self.node_of[running]])
        self.history[self.now // STEP] = np.minimum(1, self.load)

    def _count(self, pod: int, node: int, sign: int) -> None:
        self.requested[node] += sign * self.request(pod, node)
        self.pod_count[node] += sign
        if (siblings := self.arrivals.siblings[pod]) != NO_SIBLINGS:
            counts = self.replicas.setdefault(siblings, np.zeros(self.nodes, np.intp))
            counts[node] += sign
            if not counts.any():
                del self.replicas[siblings]


class Stock:
    """kube-scheduler alone. The other schedulers add to it."""

    sample_percent = STOCK_PERCENT

    def __init__(self, world: World) -> None:
        self.world = world

    def observe(self) -> None:
        """Look at the world. This is called once in each step, before any placement."""

    def evictions(self) -> list[int]:
        """Return the pods to evict. Each one's replacement is placed in the same step, and takes over its work."""
        return []

    def nominated(self, pod: int) -> int | None:
        """Return the node that the pod is nominated to, which kube-scheduler tries before any other."""
        return None

    def judge(self, pod: int, nodes: Indices) -> tuple[Indices, Floats | float]:
        """Return the nodes that pass, and the points that they get on top of those from the stock plugins."""
        return nodes, 0.0

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        return self.request_points(pod, nodes) + self.spread_points(pod, nodes)

    def request_points(self, pod: int, nodes: Indices) -> Floats:
        return request_points(self.world.requested[nodes] + self.world.request(pod, nodes))

    def spread_points(self, pod: int, nodes: Indices) -> Floats | float:
        """Return the points of PodTopologySpread's default constraints for replicas."""
        counts = self.world.replicas.get(self.world.arrivals.siblings[pod])
        if counts is None:
            return 0.0
        crowding = counts[nodes] * math.log(len(nodes) + 2) + HOST_SKEW - 1
        if self.world.zones:
            zones = self.world.zone_of[nodes]
            crowding += np.bincount(self.world.zone_of, counts)[zones] * math.log(len(set(zones)) + 2) + ZONE_SKEW - 1
        crowding = np.round(crowding)
        points: Floats = SPREAD_WEIGHT * (100 * (crowding.max() + crowding.min() - crowding) // crowding.max())
        return points

    def bound(self, pod: int, node: int) -> None:
        pass

    def left(self, pod: int) -> None:
        pass


@dataclass(frozen=True)
class Outcome:
    history: Floats  # step, node, (cpu, memory)
    waiting: Floats  # pods, at each step
    beside_sibling: Floats  # a share of the replicas, at each step
    in_one_domain: Floats  # step, (on one node, in one zone); a share of the Deployments
    evictions: Floats  # at each step


def play(scheduler: Stock, seed: int) -> Outcome:
    world, random = scheduler.world, np.random.default_rng(seed)
    arrivals, waiting, beside_sibling = world.arrivals, np.zeros(len(world.history)), np.zeros(len(world.history))
    in_one_domain, evictions = np.zeros((len(world.history), 2)), np.zeros(len(world.history))
    queue: list[int] = []
    arrived = start = 0
    sample = sample_size(world.nodes, scheduler.sample_percent)
    for step in range(len(world.history)):
        now = world.now = step * STEP
        for pod in np.flatnonzero((world.node_of >= 0) & (arrivals.leaves <= now)).tolist():
            world.remove(pod)
            scheduler.left(pod)
        # A pod that is bound in this step runs from the next.
        world.measure()
        scheduler.observe()
        for pod in scheduler.evictions():
            world.remove(pod)
            scheduler.left(pod)
            queue.append(pod)
            evictions[step] += 1
        new = int(np.searchsorted(arrivals.arrives, now, "right"))
        asking, queue, arrived = [p for p in (*queue, *range(arrived, new)) if arrivals.leaves[p] > now], [], new
        for pod in asking:
            has_room = (world.requested + world.request(pod, slice(None)) <= 1 + 1e-9).all(axis=1)
            feasible = np.flatnonzero(has_room & (world.pod_count < MAX_PODS))
            nodes = feasible[:0]
            if (nominated := scheduler.nominated(pod)) is not None and nominated in feasible:
                nodes, points = scheduler.judge(pod, np.array([nominated]))
            if not len(nodes):
                if len(feasible) > sample:
                    feasible = np.roll(feasible, -int(np.searchsorted(feasible, start)))[:sample]
                    start = (feasible[-1] + 1) % world.nodes
                nodes, points = scheduler.judge(pod, feasible)
            if not len(nodes):
                queue.append(pod)
                continue
            # Totals are whole numbers, so the fraction only breaks ties.
            node = int(nodes[np.argmax(points + scheduler.stock_points(pod, nodes) + random.random(len(nodes)) / 2)])
            world.bind(pod, node)
            scheduler.bound(pod, node)
        waiting[step], beside_sibling[step] = len(queue), world.beside_sibling()
        in_one_domain[step] = world.in_one_domain()
    return Outcome(world.history, waiting, beside_sibling, in_one_domain, evictions)
