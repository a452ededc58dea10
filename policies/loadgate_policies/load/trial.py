"""Answers the question "what if this pod went there, or those pods were gone?" without changing the view."""

import math

from loadgate_policies.load.ledger import Departure, Movement, ProvisionalPlace
from loadgate_policies.load.projection import NodeLoad, assess
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod, Requested, sum_requests


class Trial:
    """An overlay on a view, with pods taken away or added.

    A node's load in the trial is what the view would say if those pods had just left or arrived. A pod whose size is
    only guessed therefore frees its requests, but does not take its node below the node's reading.
    """

    def __init__(self, view: LoadView, now: float) -> None:
        self.view, self._now = view, now
        self._removed: dict[str, dict[str, Pod]] = {}  # by node, and then by uid
        self._added: dict[str, list[Pod]] = {}  # by node

    def remove(self, uid: str) -> None:
        """Take a pod off its node. A pod that the view does not have is ignored."""
        if pod := self.view.pods.get(uid):
            self._removed.setdefault(pod.node, {})[uid] = pod

    def add(self, pod: Pod, node: str) -> None:
        """Put a pod on a node. The same pod may be added several times, to stand for several replicas."""
        self._added.setdefault(node, []).append(pod)

    def requested_on(self, node: str) -> Requested:
        if not self._differs_on(node):
            return self.view.pods.requested_on(node)
        removed = self._removed.get(node, {})
        staying = (pod for pod in self.view.pods.on(node) if pod.uid not in removed)
        return sum_requests((*staying, *self._added.get(node, ())))

    def load_of(self, node: str) -> NodeLoad:
        view = self.view
        if not self._differs_on(node):
            return view.loads[node]
        return assess(view.policy, view.loads[node].node, self._now, self._movements_on(node), view.sizing)

    def _differs_on(self, node: str) -> bool:
        return node in self._removed or node in self._added

    def _movements_on(self, node: str) -> list[Movement]:
        # The view already counts a terminating pod as having left.
        leaving = {uid: pod for uid, pod in self._removed.get(node, {}).items() if pod.ended is None}
        return [
            *(movement for movement in self.view.movements_on(node) if movement.pod.uid not in leaving),
            *(Departure(pod, pod.steady_since, math.inf) for pod in leaving.values()),
            *(ProvisionalPlace(pod, self._now, math.inf, math.inf) for pod in self._added.get(node, ())),
        ]
