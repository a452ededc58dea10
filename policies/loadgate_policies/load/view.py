"""The cluster's load as last reported. A node is judged when it changes, so that a pod's question is a look-up."""

import math
from collections.abc import Callable, Iterable

from loadgate_policies.load.alarms import Alarms
from loadgate_policies.load.calibration import Settled
from loadgate_policies.load.flight import Arrival, Departure, Movement, ProvisionalPlace, expected_use
from loadgate_policies.load.ledger import Ledger
from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy

_CALIBRATE_EVERY = 15.0


class LoadView:
    """Not thread-safe. Call `advance` before reading its tables."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.loads: dict[str, NodeLoad] = {}
        self.hot: dict[str, str] = {}  # node → the metric that refuses it
        self.landing: set[str] = set()  # the nodes with pods in flight
        self.use_ratios: dict[str, float] = {}
        self._ledger = Ledger()
        self._alarms = Alarms()
        self._settled = Settled()
        self._calibrated = -math.inf
        self._listeners: list[Callable[[str], None]] = []

    @classmethod
    def of(cls, policy: Policy, nodes: Iterable[Node], pods: Iterable[Pod], now: float) -> "LoadView":
        view = cls(policy)
        for pod in pods:
            view.set_pod(pod, now)
        for node in nodes:
            view.set_node(node, now)
        view.advance(now)
        return view

    @property
    def pods_kept(self) -> int:
        return len(self._ledger)

    def subscribe(self, listener: Callable[[str], None]) -> None:
        """It is told the name of every node now, and again whenever the node's load changes or the node goes."""
        self._listeners.append(listener)
        for name in self.loads:
            listener(name)

    def advance(self, now: float) -> None:
        """Judge again the nodes that time alone has changed."""
        for name in self._alarms.take_due(now):
            self._judge(name, now)
        if abs(now - self._calibrated) >= _CALIBRATE_EVERY:
            self._calibrated = now
            self._calibrate()

    def set_policy(self, policy: Policy, now: float) -> None:
        self.policy = policy
        for name in list(self.loads):
            self._judge(name, now)

    def set_node(self, node: Node, now: float) -> None:
        self._judge(node.name, now, node)

    def drop_node(self, name: str) -> None:
        self.loads.pop(name, None)
        self.hot.pop(name, None)
        self.landing.discard(name)
        self._announce(name)

    def set_pod(self, pod: Pod, now: float) -> None:
        if pod.finished:
            self._forget(pod.uid, now)
        elif pod.node:
            bound = now if pod.bound is None else pod.bound
            self._record(pod.uid, pod.node, Arrival(expected_use(pod), bound, pod.started), now)

    def drop_pod(self, pod: Pod, now: float) -> None:
        """A pod in flight just drops out. A settled one is still in the readings, and is remembered as gone."""
        if pod.started is not None and pod.started + self.policy.flight_time < now:
            self._record(pod.uid, pod.node, Departure(expected_use(pod), now), now)
        else:
            self._forget(pod.uid, now)

    def hold(self, pod: Pod, name: str, now: float) -> None:
        """Count the pod on the node that it will probably get, until the truth is reported."""
        if name in self.loads and not isinstance(self._ledger.get(pod.uid), Arrival | Departure):
            self._record(pod.uid, name, ProvisionalPlace(expected_use(pod), now), now)

    def release(self, pod: Pod, now: float) -> None:
        """A pod that asks again did not get its place, and must not stand in its own way."""
        if isinstance(self._ledger.get(pod.uid), ProvisionalPlace):
            self._forget(pod.uid, now)

    def _forget(self, uid: str, now: float) -> None:
        self._settled.discard(uid)
        if (name := self._ledger.node_of(uid)) is not None:
            self._ledger.remove(uid)
            self._judge(name, now)

    def _record(self, uid: str, name: str, movement: Movement, now: float) -> None:
        over = movement.expires(self.policy.flight_time) < now
        if over or self._ledger.node_of(uid) != name:
            self._forget(uid, now)
        if over:
            self._settled.add(uid, name, movement)
        elif self._ledger.get(uid) != movement:
            self._ledger.put(uid, name, movement)
            self._judge(name, now)

    def _judge(self, name: str, now: float, node: Node | None = None) -> None:
        due = self._expire(name, now)
        if node is None and name in self.loads:
            node = self.loads[name].node
        if node is not None:
            load = assess(self.policy, node, self._ledger.on(name).values(), now)
            self._publish(name, load)
            due = min(due, load.valid_until)
        self._alarms.set(name, max(due, now))

    def _expire(self, name: str, now: float) -> float:
        """Returns when the node's next movement expires."""
        next_due, flight_time = math.inf, self.policy.flight_time
        for uid, movement in list(self._ledger.on(name).items()):
            due = movement.expires(flight_time)
            if due < now:
                self._ledger.remove(uid)
                self._settled.add(uid, name, movement)
            elif due < next_due:
                next_due = due
        return next_due

    def _publish(self, name: str, load: NodeLoad) -> None:
        self.loads[name] = load
        if load.hot_metric:
            self.hot[name] = load.hot_metric
        else:
            self.hot.pop(name, None)
        if load.pods_in_flight:
            self.landing.add(name)
        else:
            self.landing.discard(name)
        self._announce(name)

    def _calibrate(self) -> None:
        ratios = self._settled.use_ratios(self.policy, self.loads.values())
        if ratios != self.use_ratios:
            self.use_ratios = ratios
            for name, load in self.loads.items():
                # The ratios apply to nothing else.
                if any(metric.in_flight or metric.lingering for metric in load.metrics.values()):
                    self._announce(name)

    def _announce(self, name: str) -> None:
        for listener in self._listeners:
            listener(name)
