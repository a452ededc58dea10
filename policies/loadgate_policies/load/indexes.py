"""Every pod that is on a node or expected there, what they request there, and where their siblings are."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested, Workload


class Resident(NamedTuple):
    pod: Pod
    node: str


class Residents:
    def __init__(self) -> None:
        self._by_uid: dict[str, Resident] = {}
        self._requested: dict[str, Requested] = {}  # by node
        # Workload → a pod's `siblings` → node → how many. Several revisions mean that a rollout is under way.
        self._revisions: dict[Workload, dict[str, dict[str, int]]] = {}

    def get(self, uid: str) -> Resident | None:
        return self._by_uid.get(uid)

    def all(self) -> list[Resident]:
        return list(self._by_uid.values())

    def requested_on(self, node: str) -> Requested:
        """A copy."""
        total = self._requested.get(node)
        return Requested(total.cpu, total.memory, total.pods) if total else Requested()

    def siblings_by_node(self, pod: Pod) -> Mapping[str, int]:
        return self._revisions.get(pod.workload, {}).get(pod.siblings, {})

    def predecessors_by_node(self, pod: Pod) -> Mapping[str, int]:
        """The replicas of a Deployment's other revisions, which the pod's revision is replacing."""
        counts: Counter[str] = Counter()
        if pod.siblings and pod.workload.kind == "Deployment":
            for revision, by_node in self._revisions.get(pod.workload, {}).items():
                if revision != pod.siblings:
                    counts.update(by_node)
        return counts

    def put(self, pod: Pod, node: str) -> None:
        self.remove(pod.uid)
        self._by_uid[pod.uid] = Resident(pod, node)
        self._requested.setdefault(node, Requested()).add(pod)
        if pod.siblings:
            counts = self._revisions.setdefault(pod.workload, {}).setdefault(pod.siblings, {})
            counts[node] = counts.get(node, 0) + 1

    def remove(self, uid: str) -> None:
        resident = self._by_uid.pop(uid, None)
        if resident is None:
            return
        self._requested[resident.node].add(resident.pod, -1)
        if not self._requested[resident.node].pods:
            del self._requested[resident.node]
        if resident.pod.siblings:
            self._remove_sibling(resident)

    def _remove_sibling(self, resident: Resident) -> None:
        revisions = self._revisions[resident.pod.workload]
        counts = revisions[resident.pod.siblings]
        counts[resident.node] -= 1
        if not counts[resident.node]:
            del counts[resident.node]
        if not counts:
            del revisions[resident.pod.siblings]
        if not revisions:
            del self._revisions[resident.pod.workload]


# The scheduler retries a pod every five minutes at the latest, so one that has not asked for this long is gone.
_FORGET_AFTER = 3600.0
# An overdue pod counts against its node's share for this long, by when readings show what it does.
SHARE_TIME = 600.0
_EXAMPLES = 8


@dataclass(slots=True)
class Wait:
    since: float  # the first refusal
    last: float
    fits_on: tuple[str, ...] = ()  # some of the nodes that only we refused, the last time that the filter was asked
    # Until the scheduler asks again, and so perhaps still in the same try, when the filter refused them.
    filtered_at: float | None = None


class _Sent(NamedTuple):
    node: str
    time: float


class Waits:
    def __init__(self) -> None:
        self._waits: OrderedDict[str, Wait] = OrderedDict()  # by pod uid, in order of `last`
        self._sent: OrderedDict[str, _Sent] = OrderedDict()
        self.overdue_on: Counter[str] = Counter()  # by node, the overdue pods that it was given lately

    def get(self, uid: str) -> Wait | None:
        return self._waits.get(uid)

    def since(self, uid: str) -> float | None:
        return self._waits[uid].since if uid in self._waits else None

    def refuse(self, uid: str, now: float, fits_on: Iterable[str] | None = None) -> None:
        """`fits_on` are the filter's candidates, if it was the filter that refused."""
        wait = self._waits.setdefault(uid, Wait(now, now))
        self._waits.move_to_end(uid)
        wait.last = now
        if fits_on is not None:
            wait.fits_on, wait.filtered_at = tuple(islice(fits_on, _EXAMPLES)), now

    def asked_again(self, uid: str) -> None:
        if wait := self._waits.get(uid):
            wait.filtered_at = None

    def end(self, uid: str) -> None:
        self._waits.pop(uid, None)

    def send(self, uid: str, node: str, now: float) -> None:
        """An overdue pod was given a hot node."""
        self.take_back(uid)
        self._sent[uid] = _Sent(node, now)
        self.overdue_on[node] += 1

    def take_back(self, uid: str) -> None:
        if sent := self._sent.pop(uid, None):
            self.overdue_on[sent.node] -= 1
            if not self.overdue_on[sent.node]:
                del self.overdue_on[sent.node]

    def expire(self, now: float) -> None:
        while self._waits and now - next(iter(self._waits.values())).last > _FORGET_AFTER:
            self._waits.popitem(last=False)
        while self._sent and now - next(iter(self._sent.values())).time > SHARE_TIME:
            self.take_back(next(iter(self._sent)))


class HotNodes:
    def __init__(self) -> None:
        self.by_node: dict[str, str] = {}  # node → the metric that refuses it
        self._nodes_by_metric: Counter[str] = Counter()

    def put(self, name: str, metric: str | None) -> None:
        """`metric` is None for a node that is cool or gone."""
        if (before := self.by_node.pop(name, None)) is not None:
            self._nodes_by_metric[before] -= 1
            if not self._nodes_by_metric[before]:
                del self._nodes_by_metric[before]
        if metric:
            self.by_node[name] = metric
            self._nodes_by_metric[metric] += 1

    def metrics(self) -> list[str]:
        """Those that refuse some node, by name."""
        return sorted(self._nodes_by_metric)


class Zones:
    def __init__(self) -> None:
        self.of: dict[str, str | None] = {}
        self.sizes: Counter[str | None] = Counter()

    def put(self, node: Node) -> None:
        self.remove(node.name)
        self.of[node.name] = node.zone
        self.sizes[node.zone] += 1

    def remove(self, name: str) -> None:
        if name in self.of:
            zone = self.of.pop(name)
            self.sizes[zone] -= 1
            if not self.sizes[zone]:
                del self.sizes[zone]


class Alarms:
    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._earliest: dict[str, float] = {}

    def set(self, name: str, due: float) -> None:
        """An earlier alarm for the same node stands, since ringing too soon does no harm."""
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
