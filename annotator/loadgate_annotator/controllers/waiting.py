"""The pods that wait because of load, and since when."""

import time

from loadgate_cluster.api.store import Store, pod_key
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.nodes import Node
from loadgate_policies.upkeep.waiting import is_refused, waits_for_load


class WaitingPods:
    def __init__(self, nodes: Store[Node]) -> None:
        self._nodes = nodes
        self._since: dict[str, float] = {}
        self.store = Store[ConstrainedPod](
            lambda each: pod_key(each.pod), wants=self._waits, on_put=self._note, on_drop=self._forget
        )

    def since(self) -> float | None:
        """When the longest-waiting pod was first seen refused."""
        return min(self._since.copy().values(), default=None)

    def refused(self) -> list[ConstrainedPod]:
        return [each for each in self.store.all() if is_refused(each.pod)]

    def _waits(self, each: ConstrainedPod) -> bool:
        return waits_for_load(
            each.pod,
            waited_before=each.pod.uid in self._since,
            any_node_tainted=lambda: any(node.has_our_taint for node in self._nodes.all()),
        )

    def _note(self, each: ConstrainedPod) -> None:
        self._since.setdefault(each.pod.uid, time.time())

    def _forget(self, each: ConstrainedPod) -> None:
        del self._since[each.pod.uid]
