"""Putting the autoscale taint on Nodes and taking it off, from their state alone."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from prometheus_client import CollectorRegistry, Counter

from loadgate_annotator.controllers.pods import BoundPods, UnplacedPods
from loadgate_annotator.writing.patches import Patch, Patcher, taint_patch
from loadgate_annotator.writing.queue import WORKERS, Sweep
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.events import record_on_node
from loadgate_policies.autoscale import Openings, claimants_of, wants_taint
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy

NO_LONGER_HOT = "No fresh reading keeps this node near a load threshold"


def record(cluster: Cluster, node: Node, message: str) -> None:
    """Leave an Event on a Node whose taint has just changed."""
    reason = "LoadTaintAdded" if node.has_our_taint else "LoadTaintRemoved"
    record_on_node(cluster, node, reason=reason, message=message, warning=node.has_our_taint)


def lift_taints(cluster: Cluster, patcher: Patcher, why: str, keep: Callable[[Node], bool] = lambda _: False) -> None:
    """In one go, for an annotator that is about to exit."""

    def lift(name: str) -> None:
        try:
            if patched := patcher.update(name, lambda node: None if keep(node) else taint_patch(node, False)):
                logs.info("taint lifted", node=name)
                record(cluster, patched, why)
        except ApiError as error:
            logs.recurring("tainting failed", node=name, error=error)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(lift, [node.name for node in patcher.nodes.all() if node.has_our_taint]))


class Tainting:
    def __init__(
        self,
        cluster: Cluster,
        patcher: Patcher,
        unplaced: UnplacedPods,
        bound: BoundPods,
        registry: CollectorRegistry | None = None,
    ) -> None:
        self._cluster, self._nodes, self._unplaced, self._bound = cluster, patcher.nodes, unplaced, bound
        changes = Counter("loadgate_taint_changes_total", "Taints put on and lifted.", ["change"], registry=registry)
        self._changes = {True: changes.labels("added"), False: changes.labels("removed")}
        self._sweep = Sweep(patcher, "tainting failed", self._report)
        self._openings = Openings()
        self._opened: set[str] = set()
        self._sets_taints = False

    def step(self, policy: Policy, *, may_add: bool = True) -> None:
        if policy.name:
            return  # the taint is the unnamed release's
        nodes, unplaced, now = self._nodes.all(), self._unplaced.all(), time.time()
        claimants = claimants_of(policy, unplaced, now) if may_add else []
        closed = {node.name: node for node in nodes if wants_taint(policy, node, claimants=claimants, now=now)}
        self._opened = self._openings.update(policy, closed, unplaced, self._bound_pods, now)
        self._sets_taints = policy.autoscale is not None and policy.mode != "shadow"

        def change(node: Node) -> Patch | None:
            wanted = node.name not in self._opened and wants_taint(policy, node, claimants=claimants, now=time.time())
            return taint_patch(node, wanted)

        to_taint = closed.keys() - self._opened
        wrong = [node for node in nodes if node.has_our_taint != (node.name in to_taint)]
        wrong.sort(key=lambda node: (node.name not in self._opened, not node.has_our_taint))  # lifting is more urgent
        self._sweep.run((node.name for node in wrong), change)

    def _bound_pods(self) -> list[Pod]:
        """Until they are listed every node seems to have room, which errs towards lifting."""
        return self._bound.known() if self._bound.listed() else []

    def _report(self, node: Node) -> None:
        self._changes[node.has_our_taint].inc()
        logs.info("taint added" if node.has_our_taint else "taint lifted", node=node.name)
        record(self._cluster, node, self._explanation(node))

    def _explanation(self, node: Node) -> str:
        if node.has_our_taint:
            return "Over a load threshold while pods wait; tainted so that the autoscaler adds a node"
        if node.name in self._opened:
            return "Lifted for a pod that is exempt, has waited past maxWait, or whose class allows this load"
        if not self._sets_taints:
            return "The policy no longer sets taints"
        return NO_LONGER_HOT
