"""The cluster's load as last reported. A node is judged when it changes, so that a pod's question is a look-up."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable

from loadgate_policies.calibration import Settled
from loadgate_policies.flight import Arrival, expected_use
from loadgate_policies.load import NodeLoad, assess
from loadgate_policies.objects import ZONE_LABEL, Node, Pod, Resources
from loadgate_policies.policy import Policy
from loadgate_policies.scoring import Row, raw_scores, row_of

_CALIBRATE_EVERY = 15.0


class LoadView:
    """Not thread-safe. Call `advance` before reading its tables."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.loads: dict[str, NodeLoad] = {}
        self.hot: dict[str, str] = {}  # node → the metric that refuses it
        self.rows: dict[str, Row | None] = {}
        self.standing: dict[str, float] = {}  # the raw score before any pod arrives; known nodes only
        self.zones: dict[str, str | None] = {}
        self.zone_sizes: Counter[str | None] = Counter()
        self._arrivals: dict[str, dict[str, Arrival]] = {}  # node → pod uid → arrival
        self._node_of: dict[str, str] = {}  # pod uid → node
        self._settled = Settled()
        self._use_ratios: dict[str, float] = {}
        self._calibrated = -math.inf
        self._timers: list[tuple[float, str]] = []
        self._next_timer: dict[str, float] = {}

    @classmethod
    def of(cls, policy: Policy, nodes: Iterable[Node], pods: Iterable[Pod], now: float) -> "LoadView":
        view = cls(policy)
        for pod in pods:
            view.set_pod(pod, now)
        for node in nodes:
            view.set_node(node, now)
        return view

    @property
    def pods_kept(self) -> int:
        return len(self._node_of)

    def any_in_flight(self, names: Iterable[str]) -> bool:
        with_pods = filter(self._arrivals.__contains__, names)
        return any(self.loads[name].pods_in_flight for name in with_pods if name in self.loads)

    def advance(self, now: float) -> None:
        """Judge again the nodes that time alone has changed."""
        while self._timers and self._timers[0][0] < now:
            due, name = heapq.heappop(self._timers)
            if self._next_timer.get(name) == due:
                del self._next_timer[name]
                self._judge(name, now)
        if abs(now - self._calibrated) >= _CALIBRATE_EVERY and self.policy.scoring.strategy == "spread":
            self._calibrated, ratios = now, self._settled.use_ratios(self.policy, self.loads.values())
            if ratios != self._use_ratios:
                self._use_ratios = ratios
                for name, load in self.loads.items():
                    # The ratios apply to nothing else.
                    if any(metric.in_flight or metric.lingering for metric in load.metrics.values()):
                        self._score(name, load)

    def set_policy(self, policy: Policy, now: float) -> None:
        self.policy = policy
        for name in list(self.loads):
            self._judge(name, now)

    def set_node(self, node: Node, now: float) -> None:
        self._leave_zone(node.name)
        zone = self.zones[node.name] = node.labels.get(ZONE_LABEL)
        self.zone_sizes[zone] += 1
        self._judge(node.name, now, node)

    def drop_node(self, name: str) -> None:
        self._leave_zone(name)
        for table in (self.loads, self.hot, self.rows, self.standing):
            table.pop(name, None)

    def set_pod(self, pod: Pod, now: float) -> None:
        if pod.finished:
            self._remove(pod.uid, now)
        elif pod.node:
            bound = now if pod.bound is None else pod.bound
            self._place(pod.uid, pod.node, Arrival(expected_use(pod), bound, pod.started), now)

    def drop_pod(self, pod: Pod, now: float) -> None:
        """A pod in flight just drops out. A settled one is still in the readings, and is remembered as gone."""
        if pod.started is not None and pod.started + self.policy.flight_time < now:
            self._place(pod.uid, pod.node, Arrival(expected_use(pod), now, now, left=True), now)
        else:
            self._remove(pod.uid, now)

    def keep_pods(self, uids: Collection[str], now: float) -> None:
        """After a fresh list: forget the bound pods that it lacks."""
        gone = [uid for uid in self._node_of if uid not in uids and not self._is_held(uid)]
        for uid in gone + [uid for uid in self._settled.pods if uid not in uids]:
            self._remove(uid, now)
        self._calibrated = -math.inf

    def hold(self, pod: Pod, name: str, now: float) -> None:
        """Count the pod on the node that it will probably get, until the truth is reported."""
        if name in self.loads and (pod.uid not in self._node_of or self._is_held(pod.uid)):
            self._place(pod.uid, name, Arrival(expected_use(pod), now, provisional=True), now)

    def release(self, pod: Pod, now: float) -> None:
        """A pod that asks again did not get its place, and must not stand in its own way."""
        if pod.uid in self._node_of and self._is_held(pod.uid):
            self._remove(pod.uid, now)

    def _leave_zone(self, name: str) -> None:
        if name in self.zones:
            zone = self.zones.pop(name)
            self.zone_sizes[zone] -= 1
            if not self.zone_sizes[zone]:
                del self.zone_sizes[zone]

    def _remove(self, uid: str, now: float) -> None:
        self._settled.discard(uid)
        if (name := self._node_of.pop(uid, None)) is not None:
            del self._arrivals[name][uid]
            self._judge(name, now)

    def _is_held(self, uid: str) -> bool:
        return self._arrivals[self._node_of[uid]][uid].provisional

    def _place(self, uid: str, name: str, arrival: Arrival, now: float) -> None:
        over = arrival.ends(self.policy.flight_time) < now
        if over or self._node_of.get(uid) != name:
            self._remove(uid, now)
        if over:
            self._settle(uid, name, arrival)
        elif self._arrivals.setdefault(name, {}).get(uid) != arrival:
            self._arrivals[name][uid] = arrival
            self._node_of[uid] = name
            self._judge(name, now)

    def _settle(self, uid: str, name: str, arrival: Arrival) -> None:
        if arrival.started is not None and not arrival.left:
            self._settled.add(uid, name, arrival.use)

    def _score(self, name: str, load: NodeLoad) -> None:
        row = self.rows[name] = row_of(self.policy, load, self._use_ratios)
        if row:
            self.standing[name] = raw_scores(self.policy, [row], Resources())[0]
        else:
            self.standing.pop(name, None)

    def _judge(self, name: str, now: float, node: Node | None = None) -> None:
        arrivals, due, flight_time = self._arrivals.get(name, {}), math.inf, self.policy.flight_time
        for uid, arrival in list(arrivals.items()):
            if (ends := arrival.ends(flight_time)) < now:
                del arrivals[uid], self._node_of[uid]
                self._settle(uid, name, arrival)
            elif ends < due:
                due = ends
        if not arrivals:
            self._arrivals.pop(name, None)
        if node is None and name in self.loads:
            node = self.loads[name].node
        if node is not None:
            load = self.loads[name] = assess(self.policy, node, arrivals.values(), now)
            self._score(name, load)
            if load.hot_metric:
                self.hot[name] = load.hot_metric
            else:
                self.hot.pop(name, None)
            due = min(due, load.valid_until)
        due = max(due, now)
        if due < self._next_timer.get(name, math.inf):
            self._next_timer[name] = due
            heapq.heappush(self._timers, (due, name))
