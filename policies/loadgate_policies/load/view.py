"""The cluster's load as last reported. A node is judged when it changes, so that a pod's question is a look-up."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from loadgate_policies.load.indexes import Alarms, HotNodes, Residents, Waits, Zones
from loadgate_policies.load.inference import Census, Inference
from loadgate_policies.load.ledger import Arrival, Departure, Ledger, Movement, ProvisionalPlace
from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod, Requested
from loadgate_policies.model.quantities import Resources
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import PodClass
from loadgate_policies.sizes.kinds import NO_AMOUNTS, Amounts, Sizing


class LoadView:
    """Not thread-safe. Call `advance` before reading its tables."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.sizing = Sizing()
        self.residents = Residents()
        self.zones = Zones()
        self.waits = Waits()
        self.loads: dict[str, NodeLoad] = {}
        self._hot = HotNodes()
        self._hot_by_class = _by_class(policy)
        self.landing: set[str] = set()  # the nodes with pods in flight
        self.tainted: set[str] = set()  # the nodes with our taint
        self._ledger = Ledger()
        self._alarms = Alarms()
        self._listeners: list[Callable[[str], None]] = []

    @classmethod
    def of(
        cls, policy: Policy, nodes: Iterable[Node], pods: Iterable[Pod], now: float, learned: Amounts = NO_AMOUNTS
    ) -> "LoadView":
        """The cluster at one moment."""
        view = cls(policy)
        for pod in pods:
            view.set_pod(pod, now)
        for node in nodes:
            view.set_node(node, now)
        for name in view.set_sizes(learned, Inference().update(view.census(), learned, now)):
            view.judge(name, now)
        return view

    @property
    def pods_kept(self) -> int:
        return len(self._ledger)

    @property
    def hot(self) -> Mapping[str, str]:
        """By node, the metric that refuses it to a pod with no class."""
        return self._hot.by_node

    def hot_for(self, pod_class: PodClass | None) -> HotNodes:
        return self._hot_by_class[pod_class.name] if pod_class and pod_class.thresholds else self._hot

    def movements_on(self, name: str) -> Collection[Movement]:
        return self._ledger.on(name)

    def requested_on(self, name: str, now: float) -> Requested:
        """As the scheduler counts: with the pods that it has just placed, and those that are still stopping."""
        requested = self.residents.requested_on(name)
        for movement in self._ledger.on(name):
            if isinstance(movement, Departure) and movement.ended > now:
                requested.add(movement.pod)
        return requested

    def census(self) -> Census:
        """A copy that is quick to take, and that nothing changes afterwards."""
        movements = (movement for name in self._ledger.nodes() for movement in self._ledger.on(name))
        departures = [movement for movement in movements if isinstance(movement, Departure)]
        return Census(self.policy, list(self.loads.values()), self.residents.all(), departures, self.sizing.largest)

    def subscribe(self, listener: Callable[[str], None]) -> None:
        """It is told the name of every node now, and again whenever the node's load changes or the node goes."""
        self._listeners.append(listener)
        for name in self.loads:
            listener(name)

    def advance(self, now: float) -> None:
        """Judge again the nodes that time alone has changed."""
        self.waits.expire(now)
        for name in self._alarms.take_due(now):
            self.judge(name, now)

    def set_policy(self, policy: Policy, now: float) -> None:
        self.policy, self._hot_by_class = policy, _by_class(policy)
        for name in list(self.loads):
            self.judge(name, now)

    def set_sizes(self, learned: Amounts, inferred: Amounts) -> list[str]:
        """Returns the nodes to `judge` again. That is left to the caller, who may have requests to answer meanwhile."""
        old, self.sizing = self.sizing, replace(self.sizing, learned=learned, inferred=inferred)
        return [] if self.sizing == old else self._ledger.nodes()

    def set_node(self, node: Node, now: float) -> None:
        largest = Resources(*map(max, self.sizing.largest, node.capacity))
        if largest != self.sizing.largest:
            self.sizing = replace(self.sizing, largest=largest)
            for name in self._ledger.nodes():
                self.judge(name, now)
        self.zones.put(node)
        if node.has_our_taint:
            self.tainted.add(node.name)
        else:
            self.tainted.discard(node.name)
        self.judge(node.name, now, node)

    def drop_node(self, name: str) -> None:
        self.zones.remove(name)
        self.tainted.discard(name)
        self.loads.pop(name, None)
        for hot in (self._hot, *self._hot_by_class.values()):
            hot.put(name, None)
        self.landing.discard(name)
        self._announce(name)

    def set_pod(self, pod: Pod, now: float) -> None:
        if pod.node:
            self.waits.end(pod.uid)
        if pod.finished:
            self.drop_pod(pod, now)
        elif pod.ended is not None:
            self._depart(pod, pod.ended, now)
        elif pod.node:
            self.residents.put(pod, pod.node)
            if pod.stuck:
                self._strike(pod.uid, now)
            else:
                self._record(pod.node, Arrival(pod, now if pod.bound is None else pod.bound), now)

    def drop_pod(self, pod: Pod, now: float, *, witnessed: bool = True) -> None:
        """The pod has finished or is gone. That may be reported several times, and the earliest end counts."""
        ends = [] if pod.ended is None else [min(pod.ended, now)]
        if isinstance(known := self._ledger.get(pod.uid), Departure):
            ends.append(min(known.ended, now))
            witnessed = known.witnessed
        elif self.residents.get(pod.uid):
            ends.append(now)
        if ends:
            self._depart(pod, min(ends), now, witnessed)

    def hold(self, pod: Pod, name: str, now: float) -> None:
        """Count the pod on the node that it will probably get, until the truth is reported."""
        self.release(pod, now)
        if name in self.loads and not (self.residents.get(pod.uid) or self._ledger.get(pod.uid)):
            self.residents.put(pod, name)
            self._record(name, ProvisionalPlace(pod, now), now)

    def release(self, pod: Pod, now: float) -> None:
        """A pod that asks again did not get its place, and must not stand in its own way."""
        if isinstance(self._ledger.get(pod.uid), ProvisionalPlace):
            self.leave_out(pod, now)

    def leave_out(self, pod: Pod, now: float) -> None:
        """As if we had never heard of the pod."""
        self.residents.remove(pod.uid)
        self._strike(pod.uid, now)

    def judge(self, name: str, now: float, node: Node | None = None) -> None:
        due = self._expire(name, now)
        if node is None and name in self.loads:
            node = self.loads[name].node
        if node is not None:
            load = assess(self.policy, node, now, self._ledger.on(name), self.sizing)
            self._publish(name, load)
            due = min(due, load.valid_until)
        self._alarms.set(name, max(due, now))

    def _depart(self, pod: Pod, ended: float, now: float, witnessed: bool = True) -> None:
        self.residents.remove(pod.uid)
        if pod.started is None:
            self._strike(pod.uid, now)
        else:
            self._record(pod.node, Departure(pod, pod.started, ended, witnessed), now)

    def _strike(self, uid: str, now: float) -> None:
        if (name := self._ledger.node_of(uid)) is not None:
            self._ledger.remove(uid)
            self.judge(name, now)

    def _record(self, name: str, movement: Movement, now: float) -> None:
        uid, over = movement.pod.uid, movement.expires(self.policy.flight_time) < now
        if over or self._ledger.node_of(uid) != name:
            self._strike(uid, now)
        if not over and self._ledger.get(uid) != movement:
            self._ledger.put(name, movement)
            if name in self.loads:
                self.judge(name, now)
            else:
                self._alarms.set(name, movement.expires(self.policy.flight_time))

    def _expire(self, name: str, now: float) -> float:
        """Returns when the node's next movement expires."""
        next_due, flight_time = math.inf, self.policy.flight_time
        for movement in list(self._ledger.on(name)):
            due = movement.expires(flight_time)
            if due < now:
                self._ledger.remove(movement.pod.uid)
                if isinstance(movement, ProvisionalPlace):
                    self.residents.remove(movement.pod.uid)
            elif due < next_due:
                next_due = due
        return next_due

    def _publish(self, name: str, load: NodeLoad) -> None:
        self.loads[name] = load
        self._hot.put(name, load.hot_metric)
        for pod_class in self.policy.classes:
            if pod_class.thresholds:
                self._hot_by_class[pod_class.name].put(name, load.hot_metric_for(pod_class))
        if load.pods_in_flight:
            self.landing.add(name)
        else:
            self.landing.discard(name)
        self._announce(name)

    def _announce(self, name: str) -> None:
        for listener in self._listeners:
            listener(name)


def _by_class(policy: Policy) -> dict[str, HotNodes]:
    return {pod_class.name: HotNodes() for pod_class in policy.classes if pod_class.thresholds}
