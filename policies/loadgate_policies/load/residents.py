"""Every pod that is on a node or expected there, and where its siblings are."""

from collections.abc import Mapping
from typing import NamedTuple

from loadgate_policies.model.pods import Pod


class Resident(NamedTuple):
    pod: Pod
    node: str


class Residents:
    def __init__(self) -> None:
        self._by_uid: dict[str, Resident] = {}
        self._siblings: dict[str, dict[str, int]] = {}  # a pod's `siblings` → node → how many

    def get(self, uid: str) -> Resident | None:
        return self._by_uid.get(uid)

    def all(self) -> list[Resident]:
        return list(self._by_uid.values())

    def siblings_by_node(self, pod: Pod) -> Mapping[str, int]:
        return self._siblings.get(pod.siblings, {})

    def put(self, pod: Pod, node: str) -> None:
        self.remove(pod.uid)
        self._by_uid[pod.uid] = Resident(pod, node)
        if pod.siblings:
            counts = self._siblings.setdefault(pod.siblings, {})
            counts[node] = counts.get(node, 0) + 1

    def remove(self, uid: str) -> None:
        resident = self._by_uid.pop(uid, None)
        if resident is None or not resident.pod.siblings:
            return
        counts = self._siblings[resident.pod.siblings]
        counts[resident.node] -= 1
        if not counts[resident.node]:
            del counts[resident.node]
        if not counts:
            del self._siblings[resident.pod.siblings]
