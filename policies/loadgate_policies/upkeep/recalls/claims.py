"""The pods that were called to each node and have yet to come, so that no more are called than it can take."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.capacity import room_by_requests, room_under_ceilings, room_under_thresholds


class Claim(NamedTuple):
    pod: Pod
    kin: Hashable


class Claims:
    """They are no part of projected load: a call may come to nothing, and must not keep other pods off the node."""

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._by_node: dict[str, dict[str, Claim]] = {}
        self._node_of: dict[str, str] = {}

    def on(self, node: str) -> list[Claim]:
        return list(self._by_node[node].values()) if node in self._by_node else []

    def add(self, node: str, claim: Claim) -> None:
        self.drop(claim.pod.uid)
        self._by_node.setdefault(node, {})[claim.pod.uid] = claim
        self._node_of[claim.pod.uid] = node

    def drop(self, uid: str) -> None:
        if (node := self._node_of.pop(uid, None)) is not None:
            del self._by_node[node][uid]
            if not self._by_node[node]:
                del self._by_node[node]

    def leave_room(self, node: str, pod: Pod, ceilings: Sequence[str], now: float) -> bool:
        """Whether a node that passes the pod now still would once the others have come. `ceilings` are in force."""
        view, others = self._view, [claim.pod for claim in self.on(node)]
        load, requested = view.loads[node].seen_by(view.policy.class_of(pod)), view.requested_on(node, now)
        for other in others:
            requested.add(other)
        if not room_by_requests(load.node, requested, pod):
            return False
        return not others or (
            room_under_thresholds(view.policy, load, self._use(others)) >= 1
            and room_under_ceilings(view.policy, load, self._use([*others, pod]), ceilings) >= 1
        )

    def _use(self, pods: Sequence[Pod]) -> Resources:
        uses = [self._view.sizing.use(pod) for pod in pods]
        return Resources(sum(use.cpu for use in uses), sum(use.memory for use in uses))
