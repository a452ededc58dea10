"""The load of every node. It is worked out when a node changes, so that a request only has to look it up."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from loadgate_policies.load.columns import Columns
from loadgate_policies.load.elapsed import Elapsed
from loadgate_policies.load.indexes import HotNodes, OverduePlacements, Timers, Zones
from loadgate_policies.load.ledger import (
    BIND_TIMEOUT,
    HOLD_TIME,
    Arrival,
    Departure,
    Ledger,
    Movement,
    ProvisionalPlace,
)
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import PodClass
from loadgate_policies.sizes.kinds import START_UP_FLOOR, Sizing
from loadgate_policies.sizes.table import Table


class Snapshot(NamedTuple):
    """A copy of a view that another thread can read while the view goes on changing."""

    policy: Policy
    loads: list[NodeLoad]
    pods: list[Pod]
    departures: list[Departure]
    largest: Resources


class LoadView:
    """The nodes and pods of a cluster under one policy. Call `advance` before reading it, on one thread at a time."""

    def __init__(self, policy: Policy, topology: Topology | None = None) -> None:
        self.policy, self.topology = policy, topology or Topology()
        self.elapsed = Elapsed()
        self.loads: dict[str, NodeLoad] = {}
        self.pods = PodIndex()
        self.sizing = Sizing(floor=_floor_of(policy), running_since=self.pods.running.since)
        self.zones, self.columns = Zones(), Columns(self.loads, self.pods, list(policy.metrics))
        self.overdue = OverduePlacements(self.elapsed)
        self.with_pods_in_flight: set[str] = set()  # the names of those nodes
        self.soft_tainted: set[str] = set()  # the nodes with a PreferNoSchedule taint
        self.opened_at: dict[str, float] = {}  # when each node last joined, lost a pod, or changed whom it takes
        self._hot = HotNodes()
        self._hot_by_class = _by_class(policy)
        self._ledger = Ledger(self.elapsed)
        self._timers = Timers()
        self._node_listeners: list[Callable[[str], None]] = []
        self._binding_listeners: list[Callable[[Pod, float], None]] = []

    @classmethod
    def of(
        cls, policy: Policy, nodes: Iterable[Node], pods: Iterable[Pod], now: float, learned: Table | None = None
    ) -> "LoadView":
        """Return the view of a cluster at one moment. It has no inferred sizes yet."""
        view = cls(policy)
        view.set_sizes(learned or {}, {})
        for pod in pods:
            view.set_pod(pod, now)
        for node in nodes:
            view.set_node(node, now)
        return view

    @property
    def pods_tracked(self) -> int:
        """The number of pods that have lately arrived or left, with the provisional places."""
        return len(self._ledger)

    @property
    def hot(self) -> Mapping[str, str]:
        """The nodes that are refused to a pod with no class, each with the metric that is over its threshold."""
        return self._hot.by_node

    def hot_for(self, pod_class: PodClass | None) -> HotNodes:
        return self._hot_by_class[pod_class.name] if pod_class and pod_class.thresholds else self._hot

    def movements_on(self, name: str) -> Collection[Movement]:
        return self._ledger.on(name)

    def movements(self) -> list[Movement]:
        return [movement for name in self._ledger.nodes() for movement in self._ledger.on(name)]

    def snapshot(self) -> Snapshot:
        departures = [movement for movement in self.movements() if isinstance(movement, Departure)]
        return Snapshot(self.policy, list(self.loads.values()), self.pods.staying(), departures, self.sizing.largest)

    def on_node_change(self, listener: Callable[[str], None]) -> None:
        """Call the listener with every node's name now, and again whenever a node's load changes or the node goes."""
        self._node_listeners.append(listener)
        for name in self.loads:
            listener(name)

    def on_binding(self, listener: Callable[[Pod, float], None]) -> None:
        """Call the listener with the pod and the time whenever a pod is reported to have a node, before it counts."""
        self._binding_listeners.append(listener)

    def advance(self, now: float) -> None:
        """Update the nodes whose load has changed only because time has passed."""
        self.elapsed.advance(now)
        self.overdue.expire()
        for name in self._timers.take_due(now):
            self.reassess(name, now)

    def set_policy(self, policy: Policy, now: float) -> None:
        self.policy, self._hot_by_class = policy, _by_class(policy)
        self.columns.start_over(list(policy.metrics))
        self.sizing = replace(self.sizing, floor=_floor_of(policy))
        for name in list(self.loads):
            self.reassess(name, now)

    def set_sizes(self, learned: Table, inferred: Table) -> list[str]:
        """Change the sizes, and return the nodes to `reassess`. The caller does that between its other work."""
        old, self.sizing = self.sizing, replace(self.sizing, learned=learned, inferred=inferred)
        return [] if self.sizing == old else self._ledger.nodes()

    def use_sizes(self, learned: Table, inferred: Table, now: float) -> None:
        """Change the sizes, and work out the loads again at once."""
        for name in self.set_sizes(learned, inferred):
            self.reassess(name, now)

    def set_node(self, node: Node, now: float) -> None:
        if node.name in self.loads and self.loads[node.name].node.uid != node.uid:
            self.drop_node(node.name)
        largest = Resources(*map(max, self.sizing.largest, node.capacity))
        if largest != self.sizing.largest:
            self.sizing = replace(self.sizing, largest=largest)
            for name in self._ledger.nodes():
                self.reassess(name, now)
        if node.name not in self.loads or not node.takes_the_same_pods(self.loads[node.name].node):
            self.opened_at[node.name] = now
        self.topology.set_node(node)
        self.zones.put(node)
        if node.soft_taints:
            self.soft_tainted.add(node.name)
        else:
            self.soft_tainted.discard(node.name)
        self.reassess(node.name, now, node)

    def drop_node(self, name: str) -> None:
        for movement in list(self._ledger.on(name)):
            if isinstance(movement, Departure):
                self._ledger.remove(movement.pod.uid)  # The next node of this name has never run the pod.
        self.zones.remove(name)
        self.soft_tainted.discard(name)
        self.opened_at.pop(name, None)
        self.topology.drop_node(name)
        self.loads.pop(name, None)
        for hot in (self._hot, *self._hot_by_class.values()):
            hot.put(name, None)
        self.with_pods_in_flight.discard(name)
        self._announce(name)

    def set_pod(self, pod: Pod, now: float) -> None:
        """Note the latest state of a pod. One that has no node is ignored."""
        if not pod.node:
            return
        for listener in self._binding_listeners:
            listener(pod, now)
        if pod.finished:
            self.drop_pod(pod, now)
            return
        self.pods.put(pod := self._with_plausible_start(pod, now))
        if pod.ended is not None:
            self._depart(pod, pod.ended, now)
        elif pod.stuck:
            self._drop_movement(pod.uid, now)
        else:
            self._record(pod.node, Arrival(pod, next(t for t in (pod.bound, pod.created, now) if t is not None)), now)

    def drop_pod(self, pod: Pod, now: float, *, witnessed: bool = True) -> None:
        """Note that the pod has finished or is gone. That may be reported several times, and the first end counts."""
        ends = [] if pod.ended is None else [min(pod.ended, now)]
        if isinstance(known := self._ledger.get(pod.uid), Departure):
            ends.append(min(known.ended, now))
            witnessed = known.witnessed
        elif self.pods.get(pod.uid):
            ends.append(now)
        pod = self._with_plausible_start(pod, now)
        if self.pods.get(pod.uid) and pod.node in self.loads:
            self.opened_at[pod.node] = now
        self.pods.remove(pod.uid)
        if ends:
            self._depart(pod, min(ends), now, witnessed)

    def add_departure(self, departure: Departure, now: float) -> None:
        """Note a pod's end that another process saw, unless this view knows of it too."""
        if not isinstance(self._ledger.get(departure.pod.uid), Departure):
            if departure.ended <= now:
                self.pods.remove(departure.pod.uid)
            self._record(departure.pod.node, departure, now)

    def hold(self, pod: Pod, name: str, now: float) -> None:
        """Count the pod on the node that it will probably get, until its binding is reported.

        A place that is held again and again soon stops counting towards a threshold.
        """
        self.release(pod, now)
        if name in self.loads and not (self.pods.get(pod.uid) or self._ledger.get(pod.uid)):
            placed = replace(pod, node=name)
            self.pods.put(placed)
            self._record(name, self._ledger.new_place(placed, now), now)

    def slow_bindings(self, now: float) -> list[Pod]:
        """Return the pods whose provisional place is past half its time. `keep_place` extends it."""
        return [place.pod for place in self._ledger.places() if place.until - now < HOLD_TIME / 2]

    def keep_place(self, pending: Pod, now: float) -> None:
        """Extend the place of a pod that still has no node, unless its status shows that the binding has failed."""
        place = self._ledger.get(pending.uid)
        if isinstance(place, ProvisionalPlace):
            if pending.terminating or pending.pending_message not in ("", place.pod.pending_message):
                self.forget_pod(pending, now)
            else:
                self._ledger.put(place.pod.node, replace(place, until=min(now + HOLD_TIME, place.held + BIND_TIMEOUT)))

    def release(self, pod: Pod, now: float) -> None:
        """Drop the pod's provisional place. A pod that is tried again did not get it, and must not block itself."""
        if isinstance(self._ledger.get(pod.uid), ProvisionalPlace):
            self.forget_pod(pod, now)

    def forget_pod(self, pod: Pod, now: float) -> None:
        """Remove every trace of the pod. Unlike `drop_pod`, this takes nothing off the node's reading."""
        self.pods.remove(pod.uid)
        self._drop_movement(pod.uid, now)

    def reassess(self, name: str, now: float, node: Node | None = None) -> None:
        """Work out the node's load again."""
        due = self._expire(name, now)
        if node is None and name in self.loads:
            node = self.loads[name].node
        if node is not None:
            load = assess(self.policy, node, now, self._ledger.on(name), self.sizing)
            self._publish(name, load)
            due = min(due, load.valid_until)
        self._timers.set(name, max(due, now))

    def _with_plausible_start(self, pod: Pod, now: float) -> Pod:
        """Correct for a kubelet's wrong clock. A pod starts after its binding, and before that is first reported."""
        movement = self._ledger.get(pod.uid)
        known = self.pods.get(pod.uid) or (movement.pod if movement else pod)
        bound, started = known.bound if pod.bound is None else pod.bound, pod.started
        if started is not None:
            if bound is not None and started < bound:
                started = bound
            if started > (latest := now if known.started is None or known is pod else known.started) + FUTURE_TOLERANCE:
                started = latest
        return pod if (bound, started) == (pod.bound, pod.started) else replace(pod, bound=bound, started=started)

    def _depart(self, pod: Pod, ended: float, now: float, witnessed: bool = True) -> None:
        """Note a pod's end. What it used before its last restart is not known, and earns no credit."""
        if pod.started is None or pod.crashing:
            self._drop_movement(pod.uid, now)
        else:
            self._record(pod.node, Departure(pod, pod.steady_since, ended, witnessed), now)

    def _drop_movement(self, uid: str, now: float) -> None:
        if (name := self._ledger.node_of(uid)) is not None:
            self._ledger.remove(uid)
            self.reassess(name, now)

    def _record(self, name: str, movement: Movement, now: float) -> None:
        uid, expired = movement.pod.uid, movement.expires(self.policy.flight_time) < now
        if expired or self._ledger.node_of(uid) != name:
            self._drop_movement(uid, now)
        if not expired and self._ledger.get(uid) != movement:
            self._ledger.put(name, movement)
            self.reassess(name, now)

    def _expire(self, name: str, now: float) -> float:
        """Drop the node's expired movements, and return when the next one expires or changes."""
        next_due, flight_time = math.inf, self.policy.flight_time
        for movement in list(self._ledger.on(name)):
            due = movement.expires(flight_time)
            if due < now:
                self._ledger.remove(movement.pod.uid)
                if isinstance(movement, ProvisionalPlace):
                    self.pods.remove(movement.pod.uid)
            elif isinstance(movement, ProvisionalPlace) and now <= movement.likely_until:
                next_due = min(next_due, due, movement.likely_until)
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
            self.with_pods_in_flight.add(name)
        else:
            self.with_pods_in_flight.discard(name)
        self._announce(name)

    def _announce(self, name: str) -> None:
        self.columns.changed.add(name)
        for listener in self._node_listeners:
            listener(name)


def _floor_of(policy: Policy) -> Resources:
    """Return the least that a pod of uncertain size counts for in the scores. A floor would undo packing."""
    return Resources() if policy.scoring.strategy == "pack" else START_UP_FLOOR


def _by_class(policy: Policy) -> dict[str, HotNodes]:
    return {pod_class.name: HotNodes() for pod_class in policy.classes if pod_class.thresholds}
