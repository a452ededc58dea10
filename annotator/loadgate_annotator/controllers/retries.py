"""Making kube-scheduler try refused pods again, by changing an annotation on a few Nodes."""

import time

from loadgate_annotator.controllers.waiting import WaitingPods
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch
from loadgate_policies.model.keys import WAITING_PODS
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.nudges import plan_nudge


class Retrying:
    def __init__(self, patcher: Patcher, waiting: WaitingPods) -> None:
        self._patcher, self._waiting = patcher, waiting
        self._last = time.monotonic()
        self._turn = 0

    def step(self, policy: Policy) -> None:
        nodes, refused, now = self._patcher.nodes.all(), self._waiting.refused(), time.time()
        nudge = plan_nudge(policy, nodes, refused, idle=time.monotonic() - self._last, turn=self._turn, now=now)
        if nudge is None:
            return
        self._last = time.monotonic()
        self._turn += 1
        mark = annotation_patch({WAITING_PODS: f"{len(refused)},{format_time(now)}"})
        for name in nudge.mark:
            self._patcher.update(name, lambda _: mark)
        for name in nudge.unmark:
            self._patcher.update(name, _unmark)


def _unmark(node: Node) -> Patch | None:
    return annotation_patch({WAITING_PODS: None}) if WAITING_PODS in node.annotations else None
