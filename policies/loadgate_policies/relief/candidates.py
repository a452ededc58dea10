"""Decides which pods relief may move, and which nodes it must leave alone."""

import math
from collections.abc import Iterable
from functools import cached_property

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, RELIEF_LABEL
from loadgate_policies.model.moves import Move, MoveLog
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources, format_duration
from loadgate_policies.model.workloads import Workload
from loadgate_policies.placement.fit import unknown_rules
from loadgate_policies.relief.bounds import Timing, settings_of
from loadgate_policies.relief.heat import HotSince, turned_hot_after

_SYSTEM_CRITICAL = 2_000_000_000
# Half of a workload's replicas may be moved within `Timing.history`, and at least this many.
_MIN_MOVES_OF_WORKLOAD = 2


def starts_first(pod: Pod) -> bool:
    """Return whether the pod's replacement starts before the pod is evicted. Only a Deployment allows that."""
    return pod.owner.kind == "Deployment"


def why_left_alone(node: Node) -> str | None:
    """Return why no pod may be moved off the node, or None."""
    if reason := node.why_draining:
        return reason
    if node.labels.get(RELIEF_LABEL) == "disabled":
        return f"it is labelled {RELIEF_LABEL}=disabled"
    return "it is annotated karpenter.sh/do-not-disrupt" if node.do_not_disrupt else None


class Candidates:
    """Tells which pods may be moved at one moment, and why the others may not."""

    def __init__(
        self,
        view: LoadView,
        log: MoveLog,
        scheduler: str,
        pending: Iterable[Pod],
        now: float,
        hot_since: HotSince,
    ) -> None:
        self._hot_since = hot_since
        self._view, self._scheduler, self._pending, self._now = view, scheduler, pending, now
        self._settings = settings_of(view.policy)
        self._moves: dict[str, list[Move]] = {}  # by workload
        self._sibling_reasons: dict[Workload, str | None] = {}  # a cache, by owner
        for move in log.moves:
            self.add_move(move)

    def add_move(self, move: Move) -> None:
        """Count a move against its workload."""
        if move.state != "shadow":
            self._moves.setdefault(move.workload, []).append(move)

    @cached_property
    def replicas(self) -> dict[Workload, list[Pod]]:
        """The pods of every owner, including those that are pending or terminating."""
        found: dict[Workload, list[Pod]] = {}
        for pods in (*map(self._view.pods.on, self._view.pods.nodes()), self._pending):
            for pod in pods:
                found.setdefault(pod.owner, []).append(pod)
        return found

    def use_of(self, pod: Pod) -> Resources:
        sizing = self._view.sizing
        return Resources(sizing.measured(pod, "cpu").amount, sizing.measured(pod, "memory").amount)

    def moves_left(self, pod: Pod) -> int:
        """Return how many more of its workload's pods may be moved, one after the other."""
        most = max(_MIN_MOVES_OF_WORKLOAD, math.ceil(len(self.replicas[pod.owner]) / 2))
        return most - sum(move.state != "undone" for move in self._moves.get(str(pod.owner), ()))

    def why_it_stays(self, pod: Pod, resources: Iterable[Resource] = RESOURCES) -> str | None:
        """Return why the pod may not be moved to free these resources, or None if it may."""
        if reason := self._reason_in_pod(pod):
            return reason
        for size in (self._view.sizing.measured(pod, resource) for resource in resources):
            if size.kind not in ("learned", "declared") or size.trust != "current":
                return "its use has not been measured"
        if pod.owner not in self._sibling_reasons:
            self._sibling_reasons[pod.owner] = self._reason_in_siblings(pod)
        return self._reason_in_earlier_moves(pod) or self._sibling_reasons[pod.owner]

    def _reason_in_pod(self, pod: Pod) -> str | None:
        settings, age = self._settings, self._now - pod.steady_since
        if pod.of_daemon_set or pod.batch:
            return "it belongs to a DaemonSet" if pod.of_daemon_set else "it is batch work"
        if not pod.siblings:
            return "it is being moved" if pod.release else "it has no controller"
        if pod.owner.kind not in settings.kinds:
            return f"its kind, {pod.owner.kind}, is not in relief.kinds"
        if pod.labels.get(RELIEF_LABEL) == "disabled":
            return f"it is labelled {RELIEF_LABEL}=disabled"
        if pod.priority >= _SYSTEM_CRITICAL:
            return "it is system-critical"
        if pod.eviction.protection and not age >= pod.eviction.protected_for:
            return pod.eviction.protection
        for volume in (name for name in pod.eviction.empty_dirs if name not in settings.disposable_volumes):
            return f"its emptyDir {volume} would be lost, and is not in relief.disposableVolumes"
        if exemption := self._view.policy.exemption_of(pod):
            return exemption
        if pod.scheduler not in (self._scheduler, DEFAULT_SCHEDULER):
            return f"its scheduler is {pod.scheduler}"
        if unknown := unknown_rules(self._view.topology, pod):
            return f"loadgate cannot evaluate its {' or '.join(unknown)}"
        if claim := self._claim_that_stays_attached(pod):
            return f"the volume of its claim {claim} can be attached to only one node, and would still be in use there"
        if pod.terminating or not pod.ready:
            return "it is not ready"
        return None if age >= settings.min_pod_age else f"it has run for under {format_duration(settings.min_pod_age)}"

    def _claim_that_stays_attached(self, pod: Pod) -> str | None:
        """Return a claim whose volume would stay attached to the pod's node, so that its replacement cannot start."""
        exclusive = {name for name, volume in self._view.topology.volumes_of(pod).items() if not volume.is_shareable}
        on_node = self._view.pods.on(pod.node) if exclusive else ()
        others = (each for each in on_node if each.uid != pod.uid or starts_first(pod))
        claims = (name for each in others if each.namespace == pod.namespace for name in each.claims)
        return next(filter(exclusive.__contains__, claims), None)

    def _reason_in_earlier_moves(self, pod: Pod) -> str | None:
        moves = self._moves.get(str(pod.owner), [])
        if any(move.is_under_way for move in moves):
            return "another replica is being moved"
        if any(move.is_open and turned_hot_after(self._hot_since, pod.node, move.time) for move in moves):
            return "its node turned hot when another replica was moved, so it may have taken over that one's work"
        for move in (move for move in moves if move.state in ("failed", "undone")):
            if self._now - move.changed < self._rest_after(move):
                ended = "failed" if move.state == "failed" else "was undone"
                return f"an earlier move of its workload {ended}: {move.note}"
        if any(move.replacement == pod.uid and move.state != "undone" for move in moves):
            return "it has been moved before"
        return None if self.moves_left(pod) > 0 else "too many of its workload's pods have been moved lately"

    def _rest_after(self, move: Move) -> float:
        """Return for how long a workload is left alone after a move that did not help."""
        if move.state == "undone":
            return self._settings.after
        # If a node was to blame, another may do. Each further attempt still counts in `moves_left`.
        is_nodes_fault = move.blamed not in ("", move.workload)
        return Timing.of(self._view.policy).ready_timeout if is_nodes_fault else math.inf

    def _reason_in_siblings(self, pod: Pod) -> str | None:
        replicas = [each for each in self.replicas[pod.owner] if not (each.release and each.terminating)]
        if len({each.siblings for each in replicas}) > 1:
            return "its workload is rolling out"
        if not all(each.ready and not each.terminating for each in replicas):
            return "not all of its siblings are ready"
        if len(replicas) < self._settings.min_replicas:
            return f"its workload has fewer replicas than relief.minReplicas, {self._settings.min_replicas}"
        return None if len(replicas) > 1 or starts_first(pod) else "it is the only replica"
