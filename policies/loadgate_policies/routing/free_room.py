"""Tells the router whether a pod would have to preempt, which only the cluster's own scheduler can do safely.

Each scheduler ignores the other's nominations. If ours evicted a pod of the default scheduler, that one would put the
victim's replacement straight back into the room, again and again.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import count

from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import Fit, hard_rules_key

# A pod that was admitted shows up in the watch within this time, unless a later step of its admission has refused it.
_CREATION_TAKES = 2.0
# One of our pods may give way for 4 s and then be in back-off for 10 s. The default scheduler binds fewer pods than
# this in that time: a burst of 100, and then 50 a second.
ROOM_TO_SPARE = 1000


class FreeRoom:
    """Follows the pods on each node. A routed pod that has no node yet counts on the first one that has room for it."""

    def __init__(self) -> None:
        self.topology, self._pods = Topology(), PodIndex()
        self._priorities = Counter[int]()  # of the bound pods
        self._admitted: dict[str, tuple[Pod, float]] = {}  # the routed pods that the watch has yet to show, since when
        self._serial = count()
        # The routed pods that have no node, by uid. They are given one only when an answer depends on it.
        self._expected: dict[str, Pod] = {}
        self._unplaced: dict[str, Pod] = {}
        self._next_node = 0

    def set_bound(self, pod: Pod) -> None:
        self.drop_bound(pod)
        if not pod.finished:
            self._pods.put(pod)
            self._count_priority(pod, 1)

    def drop_bound(self, pod: Pod) -> None:
        self.drop_pending(pod)
        if known := self._pods.get(pod.uid):
            self._pods.remove(pod.uid)
            self._count_priority(known, -1)

    def note_admitted(self, pod: Pod, now: float) -> None:
        """Count a pod that has just been routed. It has no uid yet, and perhaps no name."""
        self._expire(now)
        pod = replace(pod, uid=f"admitted-{next(self._serial)}")
        self._admitted[pod.uid] = pod, now
        self._expected[pod.uid] = self._unplaced[pod.uid] = pod

    def note_created(self, pod: Pod) -> None:
        """Stop counting the pod as admitted, because `set_pending` counts it from now on."""
        alike = (each for each, _ in self._admitted.values() if _identity(each) == _identity(pod))
        if admitted := next(alike, None):
            self.drop_pending(admitted)

    def set_pending(self, pod: Pod) -> None:
        """Note the latest state of a pod of ours that has no node. One that was turned down takes no room."""
        if pod.pending_message or pod.gated or pod.terminating:
            self.drop_pending(pod)
        elif pod.uid not in self._expected and not self._pods.get(pod.uid):
            self._expected[pod.uid] = self._unplaced[pod.uid] = pod

    def drop_pending(self, pod: Pod) -> None:
        self._admitted.pop(pod.uid, None)
        self._unplaced.pop(pod.uid, None)
        if self._expected.pop(pod.uid, None):
            self._pods.remove(pod.uid)

    def may_preempt(self, pod: Pod) -> bool:
        """Return whether any running pod could be this one's victim."""
        return not pod.never_preempts and pod.priority > min(self._priorities, default=math.inf)

    def would_preempt(self, pod: Pod, now: float) -> bool:
        """Return whether the pod may preempt, and has room on no node.

        One that cannot be handed back needs room to spare, because the default scheduler may take its room first.
        """
        if not self.may_preempt(pod):
            return False
        self._expire(now)
        without_room: set[Hashable] = set()
        while self._unplaced:
            _, other = self._unplaced.popitem()
            kind = hard_rules_key(self.topology, other), other.requests
            if kind not in without_room and (node := self._node_with_room(other, 1)):
                self._pods.put(replace(other, node=node))
            else:
                without_room.add(kind)
        return self._node_with_room(pod, 1 if pod.can_be_handed_back else ROOM_TO_SPARE) is None

    def has_lost_its_room(self, pod: Pod) -> bool:
        """Return whether a nominated pod will not fit on its node even when its victims have stopped."""
        if pod.nominated not in self.topology.nodes:
            return False
        fit = Fit(self.topology, self._pods, pod)
        for other in self._pods.on(pod.nominated):
            if other.uid != pod.uid and (other.terminating or other.uid in self._expected):
                fit.remove(other)
        return fit.obstacle(pod.nominated) is not None

    def _node_with_room(self, pod: Pod, replicas: int) -> str | None:
        """Return a node that the pod fits on, if the nodes together have room for so many replicas.

        The search starts where the last one ended, to pass few full nodes.
        """
        fit, names = Fit(self.topology, self._pods, pod), list(self.topology.nodes)
        for index in range(self._next_node, self._next_node + len(names)):
            if (room := fit.room_by_requests(name := names[index % len(names)])) and not fit.obstacle(name):
                replicas -= room
                if replicas <= 0:
                    self._next_node = index % len(names)
                    return name
        return None

    def _count_priority(self, pod: Pod, change: int) -> None:
        # Evicting a pod that requests nothing, such as a placeholder for an autoscaler, would hardly ever make room.
        if any(pod.requests) or pod.constraints.other_requests:
            self._priorities[pod.priority] += change
            if not self._priorities[pod.priority]:
                del self._priorities[pod.priority]

    def _expire(self, now: float) -> None:
        for pod in [pod for pod, since in self._admitted.values() if now - since > _CREATION_TAKES]:
            self.drop_pending(pod)


def _identity(pod: Pod) -> tuple[str, str]:
    """Return what a pod has in common before and after its creation. A generated name comes only afterwards."""
    return pod.namespace, pod.siblings or pod.name
