"""Making kube-scheduler try refused pods again.

It retries on a cluster event, or else after five minutes. A reading that expires, a pod in flight that times
out, a policy edit and the end of `maxWait` are not events, and on a big cluster each try sees only a sample
of the nodes. A change of any Node annotation is an event, so while pods wait we keep changing one.
"""

import time
from itertools import islice
from typing import TypeVar

from loadgate_annotator.nodes import NodeStore, Patch, annotation_patch
from loadgate_annotator.waiting import WaitingPods
from loadgate_cluster.workloads import Workload
from loadgate_policies.decisions import exemption, is_overdue
from loadgate_policies.load import assess
from loadgate_policies.objects import Node, Pod
from loadgate_policies.policy import Policy
from loadgate_policies.readings import WAITING_PODS, format_time

_WITH_HOPE = 2.0
# Even when every node looks hot to us: the extender's clock or policy may differ from ours.
_WITHOUT_HOPE = 20.0
_MAX_NODES = 8

_T = TypeVar("_T")


class Retrying:
    def __init__(self, store: NodeStore, waiting: WaitingPods) -> None:
        self._store, self._waiting = store, waiting
        self._last = time.monotonic()
        self._turn = 0

    def step(self, policy: Policy) -> None:
        nodes, waiting, now = self._store.all(), self._waiting.refused(), time.time()
        marked = [node for node in nodes if WAITING_PODS in node.annotations]
        chosen: list[Node] = []
        if waiting:
            idle, pods = time.monotonic() - self._last, [workload.pod for workload in waiting]
            if idle < _WITH_HOPE or (idle < _WITHOUT_HOPE and not _hope(policy, nodes, pods, now)):
                return
            # Starting elsewhere each time gives every pod its turn, and gets past a node that refuses patches.
            self._turn += 1
            chosen = _cover(_rotated(waiting, self._turn), marked + _rotated(nodes, self._turn))
        self._last = time.monotonic()
        names, text = [node.name for node in chosen], f"{len(waiting)},{format_time(now)}"
        for name in names:
            self._store.update(name, lambda _: annotation_patch({WAITING_PODS: text}))
        for node in marked:
            if node.name not in names:
                self._store.update(node.name, _unmark)


def _unmark(node: Node) -> Patch | None:
    return annotation_patch({WAITING_PODS: None}) if WAITING_PODS in node.annotations else None


def _rotated(items: list[_T], turn: int) -> list[_T]:
    start = turn % max(1, len(items))
    return items[start:] + items[:start]


def _cover(waiting: list[Workload], nodes: list[Node]) -> list[Node]:
    """A few nodes, with one that suits each pod. In 1.30, a Node's change retries only the pods that it suits."""
    chosen: list[Node] = []
    uncovered = (workload for workload in waiting if not any(map(workload.suits, chosen)))
    for workload in islice(uncovered, _MAX_NODES):
        chosen += islice(filter(workload.suits, nodes), 1)
    return chosen


def _hope(policy: Policy, nodes: list[Node], pods: list[Pod], now: float) -> bool:
    return (
        policy.mode == "shadow"
        or any(exemption(policy, pod) or is_overdue(policy, pod, now) for pod in pods)
        or any(assess(policy, node, (), now).hot_metric is None for node in nodes)
    )
