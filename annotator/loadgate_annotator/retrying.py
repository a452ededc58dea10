"""Making kube-scheduler try refused pods again.

It retries on a cluster event, or else after five minutes. A reading that expires, a pod in flight that times
out, a policy edit and the end of `maxWait` are not events, and on a big cluster each try sees only a sample
of the nodes. A change of any Node annotation is an event, so while pods wait we keep changing one.
"""

import time

from loadgate_annotator.nodes import NodeStore, annotation_patch
from loadgate_annotator.waiting import WaitingPods
from loadgate_policies.decisions import exemption, is_overdue
from loadgate_policies.load import assess
from loadgate_policies.objects import Node, Pod
from loadgate_policies.policy import Policy
from loadgate_policies.readings import WAITING_PODS, format_time

_WITH_HOPE = 2.0
# Even when every node looks hot to us: the extender's clock or policy may differ from ours.
_WITHOUT_HOPE = 20.0


class Retrying:
    def __init__(self, store: NodeStore, waiting: WaitingPods) -> None:
        self._store, self._waiting = store, waiting
        self._last = time.monotonic()
        self._turn = 0

    def step(self, policy: Policy) -> None:
        nodes, pods, now = self._store.all(), self._waiting.refused(), time.time()
        marked = [node for node in nodes if WAITING_PODS in node.annotations]
        for node in marked[1:] if pods else marked:
            self._store.update(
                node.name,
                lambda n: annotation_patch({WAITING_PODS: None}) if WAITING_PODS in n.annotations else None,
            )
        if not pods or not nodes:
            self._last = time.monotonic()
            return
        idle = time.monotonic() - self._last
        if idle >= _WITHOUT_HOPE or (idle >= _WITH_HOPE and _hope(policy, nodes, pods, now)):
            self._last = time.monotonic()
            # Until one write succeeds, try a different node each time.
            self._turn += 1
            node = marked[0] if marked else nodes[self._turn % len(nodes)]
            text = f"{len(pods)},{format_time(now)}"
            self._store.update(node.name, lambda _: annotation_patch({WAITING_PODS: text}))


def _hope(policy: Policy, nodes: list[Node], pods: list[Pod], now: float) -> bool:
    return (
        policy.mode == "shadow"
        or any(exemption(policy, pod) or is_overdue(policy, pod, now) for pod in pods)
        or any(assess(policy, node, (), now).hot_metric is None for node in nodes)
    )
