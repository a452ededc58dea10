"""Makes kube-scheduler try refused pods again, by changing an annotation on a few Nodes."""

from collections.abc import Callable

from loadgate_annotator.controllers.pending import PendingPods
from loadgate_annotator.writing.patches import Patch, annotation_patch
from loadgate_annotator.writing.queue import NodeQueue, WriteKind
from loadgate_cluster.state import ClusterState
from loadgate_policies.model.keys import WAITING_PODS, gives_our_reason
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.waiting.nudges import NUDGE_EVERY, plan_nudge

_SEEN_BY_ALL = 1.0
_MOST_TRIES = 32  # in one step, to find nodes that accept the nudge


class NudgeController:
    def __init__(self, state: ClusterState, queue: NodeQueue, pods: PendingPods, leading: Callable[[], bool]) -> None:
        self._nodes, self._clock, self._queue, self._pods = state.nodes, state.cluster.clock, queue, pods
        self._writes = WriteKind("nudging", leading)
        self._last = self._clock.monotonic()
        self._turn = 0
        self._was_enforced = False

    def step(self, policy: Policy) -> None:
        if self._was_enforced and not policy.enforced:
            # Every waiting pod can be placed now, as soon as the extenders have seen the change too.
            self._last = self._clock.monotonic() - NUDGE_EVERY + _SEEN_BY_ALL
        self._was_enforced = policy.enforced
        for _ in range(_MOST_TRIES):
            if not self._nudge(policy):
                return

    def _nudge(self, policy: Policy) -> bool:
        """Nudge if that is due. Return whether a node rejected it for the first time, so that another must be tried."""
        refused = [pod for pod in self._pods.waiting_for_load() if gives_our_reason(policy.name, pod.pending_message)]
        key, failing, idle = policy.key(WAITING_PODS), set(self._writes.failed_at), self._clock.monotonic() - self._last
        nudge = plan_nudge(policy, self._nodes.all(), refused, idle=idle, turn=self._turn, failing=failing)
        if nudge is None:
            return False
        value = f"{len(refused)},{format_time(self._clock.now())}"

        def change(node: Node) -> Patch | None:
            if node.name in nudge.mark:
                return annotation_patch({key: value})
            return annotation_patch({key: None}) if key in node.annotations else None

        self._queue.run(self._writes, nudge.mark, change)
        if any(name in self._writes.failed_at and name not in failing for name in nudge.mark):
            return True
        # This comes after the search above, because each write to a node that has failed first waits for its back-off.
        self._queue.run(self._writes, nudge.unmark, change)
        self._last = self._clock.monotonic()
        self._turn += 1
        return False
