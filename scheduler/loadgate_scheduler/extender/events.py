"""Puts an Event on each pod that waits for load or gets a hot node. An ordinary placement has none."""

from collections import deque
from itertools import islice

from loadgate_cluster.api.events import ObjectRef, record_event
from loadgate_policies.cycle import PlacedOnHotNode
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.readings import format_time
from loadgate_policies.model.waiting import WaitingPod
from loadgate_policies.placement.refusals import HotPlacement
from loadgate_policies.policy.schema import Policy
from loadgate_scheduler.extender.memory import Memory
from loadgate_scheduler.extender.metrics import Metrics

EVENT_STEP = 0.5
_EVENTS_A_STEP = 3
_MOST_QUEUED = 1000
_WORTH_TELLING = 1.0  # seconds of waiting
# A pod gets each Event once, even from several replicas or after a restart, because the Event's name is fixed.
_WAITING_SERIAL, _HOT_NODE_SERIAL = 1, 2
_WHY_HOT: dict[HotPlacement, str] = {
    "does_not_wait": "No node open to the pod was cool, and services and pods of priority above 0 do not wait.",
    "max_wait": "No node open to the pod was cool, and its maxWait had run out.",
    "preempted": "The pod had evicted others there.",
}


class PodEvents:
    def __init__(self, memory: Memory, metrics: Metrics) -> None:
        self._memory, self._metrics, self._cycle = memory, metrics, memory.cycle
        self._on_hot_nodes: deque[tuple[ObjectRef, str]] = deque(maxlen=_MOST_QUEUED)

    def step(self) -> None:
        cycle, cluster, now = self._cycle, self._memory.state.cluster, self._memory.clock.now()
        while cycle.placed_on_hot_nodes:
            placed = cycle.placed_on_hot_nodes.popleft()
            self._metrics.count_hot_placement(placed.reason)
            self._on_hot_nodes.append((ObjectRef.of_pod(placed.pod), _hot_node_message(cycle.view.policy, placed)))
        with self._memory.lock:
            untold = (
                each for each in cycle.waiting.all() if each.waits_for_load and each.pod.created and not each.has_event
            )
            due = (each for each in untold if now - each.since >= _WORTH_TELLING and cycle.view.policy.enforced)
            # Each kind leaves the other at least one Event a step.
            waiting = list(islice(due, max(1, _EVENTS_A_STEP - len(self._on_hot_nodes))))
            messages = [_waiting_message(cycle.view, each) for each in waiting]
        for each, message in zip(waiting, messages, strict=True):
            each.has_event = True
            record_event(cluster, ObjectRef.of_pod(each.pod), "WaitingForLoad", message, serial=_WAITING_SERIAL)
        for _ in range(min(len(self._on_hot_nodes), _EVENTS_A_STEP - len(waiting))):
            pod, message = self._on_hot_nodes.popleft()
            record_event(cluster, pod, "PlacedOnHotNode", message, serial=_HOT_NODE_SERIAL)


def _hot_node_message(policy: Policy, placed: PlacedOnHotNode) -> str:
    return f"Placed on the hot node {placed.node}: {placed.load.heat_in_words(policy)}. {_WHY_HOT[placed.reason]}"


def _waiting_message(view: LoadView, waiting: WaitingPod) -> str:
    policy, pod_class = view.policy, view.policy.class_of(waiting.pod)
    loads: list[NodeLoad] = [view.loads[n].seen_by(pod_class) for n in waiting.refused_nodes if n in view.loads]
    if hot := next((load for load in loads if load.hot_metric), None):
        cause = f"every node open to it is too loaded. On {hot.node.name}, {hot.heat_in_words(policy)}"
    else:
        cause = "every node open to it is over a threshold, or would pass a ceiling with the pod"
    why = policy.why_it_waits(waiting.pod)
    deadline = policy.deadline_of(waiting) if hot else None
    until = f"until a node cools, or maxWait ends at {format_time(deadline)}" if deadline else "until a node has room"
    return f"The pod waits for load: {cause}. It waits {until}{f', because {why}' if why and hot else ''}."
