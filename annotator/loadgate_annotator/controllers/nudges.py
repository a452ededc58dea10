"""Making kube-scheduler try refused pods again, by changing an annotation on a few Nodes."""

import time

from loadgate_annotator.controllers.pods import UnplacedPods
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch
from loadgate_annotator.writing.queue import Sweep
from loadgate_policies.model.keys import WAITING_PODS, gives_our_reason
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.waiting.nudges import plan_nudge

_MOST_TRIES = 32  # in one step, for nodes that take the nudge


class Retrying:
    def __init__(self, patcher: Patcher, pods: UnplacedPods) -> None:
        self._nodes, self._pods = patcher.nodes, pods
        self._sweep = Sweep(patcher, "nudging failed")
        self._last = time.monotonic()
        self._turn = 0

    def step(self, policy: Policy) -> None:
        for _ in range(_MOST_TRIES):
            if not self._nudge(policy):
                return

    def _nudge(self, policy: Policy) -> bool:
        """Returns whether a node refused for the first time, so that another must take its place."""
        unplaced = (each.subject for each in self._pods.all())
        refused = [each for each in unplaced if gives_our_reason(policy.name, each.pod.pending_message)]
        now, key, failing = time.time(), policy.key(WAITING_PODS), set(self._sweep.failing)
        idle = time.monotonic() - self._last
        nudge = plan_nudge(policy, self._nodes.all(), refused, idle=idle, turn=self._turn, failing=failing)
        if nudge is None:
            return False

        def change(node: Node) -> Patch | None:
            if node.name in nudge.mark:
                return annotation_patch({key: f"{len(refused)},{format_time(now)}"})
            return annotation_patch({key: None}) if key in node.annotations else None

        self._sweep.run([*nudge.mark, *nudge.unmark], change)
        if any(name in self._sweep.failing and name not in failing for name in nudge.mark):
            return True
        self._last = time.monotonic()
        self._turn += 1
        return False
