"""Every pod that is on a node or expected there, what they request there, and where their siblings are."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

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
