"""The indexes that let the view answer a question about thousands of nodes with a few look-ups."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested, Workload, sum_requests

_Key = TypeVar("_Key")


class PodIndex:
    """The pods that take up room on a node: those that are bound or about to be, and those that are terminating."""

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self._by_uid: dict[str, Pod] = {}
        self._by_node: dict[str, list[Pod]] = {}
        self._requested: dict[str, Requested] = {}  # by node; a sum is dropped when the node's pods change
        # For each workload and each value of `Pod.siblings`, the number of replicas on each node.
        self._revisions: dict[Workload, dict[str, dict[str, int]]] = {}
        for pod in pods:
            self.put(pod)

    def get(self, uid: str) -> Pod | None:
        return self._by_uid.get(uid)

    def staying(self) -> list[Pod]:
        """Return the pods that are not terminating."""
        return [pod for pod in self._by_uid.values() if pod.ended is None]

    def on(self, node: str) -> Collection[Pod]:
        return self._by_node.get(node, ())

    def requested_on(self, node: str) -> Requested:
        if node not in self._by_node:
            return Requested()
        if node not in self._requested:
            self._requested[node] = sum_requests(self._by_node[node])
        return self._requested[node]

    def siblings_by_node(self, pod: Pod) -> Mapping[str, int]:
        """Count the pod's siblings on each node. As in kube-scheduler, a terminating one does not count."""
        return self._revisions.get(pod.workload, {}).get(pod.siblings, {})

    def predecessors_by_node(self, pod: Pod) -> Mapping[str, int]:
        """Count the replicas of a Deployment's other revisions, which the pod's revision is replacing."""
        counts: Counter[str] = Counter()
        if pod.siblings and pod.workload.kind == "Deployment":
            for revision, by_node in self._revisions.get(pod.workload, {}).items():
                if revision != pod.siblings:
                    counts.update(by_node)
        return counts

    def put(self, pod: Pod) -> None:
        self.remove(pod.uid)
        self._by_uid[pod.uid] = pod
        self._by_node.setdefault(pod.node, []).append(pod)
        self._count(pod, 1)

    def remove(self, uid: str) -> None:
        if (pod := self._by_uid.pop(uid, None)) is None:
            return
        if others := [other for other in self._by_node.pop(pod.node) if other is not pod]:
            self._by_node[pod.node] = others
        self._count(pod, -1)

    def _count(self, pod: Pod, change: int) -> None:
        self._requested.pop(pod.node, None)
        if not pod.siblings or pod.ended is not None:
            return
        revisions = self._revisions.setdefault(pod.workload, {})
        counts = revisions.setdefault(pod.siblings, {})
        counts[pod.node] = counts.get(pod.node, 0) + change
        if not counts[pod.node]:
            del counts[pod.node]
        if not counts:
            del revisions[pod.siblings]
        if not revisions:
            del self._revisions[pod.workload]


class OverduePlacements:
    """Counts the pods that `maxWait` has lately let onto each hot node."""

    # A pod counts for this long. By then the node's readings show what it uses.
    _COUNTS_FOR = 600.0

    def __init__(self) -> None:
        self.by_node: Counter[str] = Counter()
        self._placements: OrderedDict[str, tuple[str, float]] = OrderedDict()  # by pod uid: its node and the time

    def add(self, uid: str, node: str, now: float) -> None:
        self.remove(uid)
        self._placements[uid] = node, now
        self.by_node[node] += 1

    def remove(self, uid: str) -> None:
        if uid in self._placements:
            _decrement(self.by_node, self._placements.pop(uid)[0])

    def expire(self, now: float) -> None:
        while self._placements and now - next(iter(self._placements.values()))[1] > self._COUNTS_FOR:
            self.remove(next(iter(self._placements)))


class HotNodes:
    """The nodes that are over a threshold, each with the metric that is over it."""

    def __init__(self) -> None:
        self.by_node: dict[str, str] = {}
        self._nodes_by_metric: Counter[str] = Counter()

    def put(self, name: str, metric: str | None) -> None:
        """Note a node's hot metric, which is None for a node that is cool or gone."""
        if (before := self.by_node.pop(name, None)) is not None:
            _decrement(self._nodes_by_metric, before)
        if metric:
            self.by_node[name] = metric
            self._nodes_by_metric[metric] += 1

    def metrics(self) -> list[str]:
        """Return the names of the metrics that make some node hot."""
        return sorted(self._nodes_by_metric)


class Zones:
    """The zone of each node, and the number of nodes in each zone."""

    def __init__(self) -> None:
        self.of: dict[str, str | None] = {}
        self.sizes: Counter[str | None] = Counter()

    def put(self, node: Node) -> None:
        self.remove(node.name)
        self.of[node.name] = node.zone
        self.sizes[node.zone] += 1

    def remove(self, name: str) -> None:
        if name in self.of:
            _decrement(self.sizes, self.of.pop(name))


class Timers:
    """For each node, the next time at which its load changes without any event, as when a reading expires."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._earliest: dict[str, float] = {}

    def set(self, name: str, due: float) -> None:
        """Set the node's timer, unless it has an earlier one. A timer that fires too soon does no harm."""
        if due < self._earliest.get(name, math.inf):
            self._earliest[name] = due
            heapq.heappush(self._heap, (due, name))

    def take_due(self, now: float) -> list[str]:
        names = []
        while self._heap and self._heap[0][0] < now:
            due, name = heapq.heappop(self._heap)
            if self._earliest.get(name) == due:
                del self._earliest[name]
                names.append(name)
        return names


def _decrement(counts: Counter[_Key], key: _Key) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
