"""Putting the annotator together."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from loadgate_annotator.controllers.nudges import Retrying
from loadgate_annotator.controllers.pods import BoundPods, UnplacedPods
from loadgate_annotator.controllers.sizes import Learning
from loadgate_annotator.controllers.taints import NO_LONGER_HOT, Tainting, lift_taints
from loadgate_annotator.sources.protocol import Source
from loadgate_annotator.sources.querying import Collector, Querying
from loadgate_annotator.writing.foreign_writes import ForeignWrites
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch, listed_nodes
from loadgate_annotator.writing.queue import WORKERS, WriteQueue, start_workers
from loadgate_cluster import logs
from loadgate_cluster.api.client import NODES, PODS, ApiError, Cluster
from loadgate_cluster.api.events import ObjectRef
from loadgate_cluster.api.objects import decode_node
from loadgate_cluster.api.pods import decode_constrained
from loadgate_cluster.api.watching import UNBOUND_PODS, Store, Watch, Watching, node_key
from loadgate_cluster.runtime.leases import Election, SchedulerLease
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.runtime.service import Listener, Tasks, bind, ops_app, serve, service_registry
from loadgate_cluster.stranded import Stranded
from loadgate_policies.annotations.rounds import readings_of
from loadgate_policies.annotations.writes import plan_write
from loadgate_policies.autoscale import wants_taint
from loadgate_policies.errors import Failure
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy


def run_annotator(
    policy_file: PolicyFile,
    cluster: Cluster,
    source: Source,
    *,
    namespace: str,
    listen: list[tuple[str, str]],
    election: Election | None,
    patch_rate: float,
    scheduler: SchedulerLease | None,
) -> None:
    """`listen` holds each address with the flag that gave it. `scheduler`'s stranded pods get an Event."""
    sockets = [bind(address, flag) for address, flag in listen]
    registry, tasks = service_registry(cluster), Tasks()

    def policy() -> Policy:
        return policy_file.policy

    def leading() -> bool:
        return not tasks.stopped.is_set() and (election is None or election.leading())

    def leaderless() -> bool:
        return not tasks.stopped.is_set() and election is not None and election.vacant()

    def as_leader(name: str, step: Callable[[Policy], None], every: float = 1) -> None:
        tasks.every(every, name, lambda: step(policy()) if leading() else None)

    def once_synced(seconds: float, name: str, step: Callable[[], None]) -> None:
        tasks.every(seconds, name, lambda: step() if nodes.synced.is_set() else None)

    def taint() -> None:
        """With no leader nothing renews the readings, so any replica lifts a taint that has outlived them."""
        if leading() or leaderless():
            tainting.step(policy(), may_add=leading())

    def waiting_for(name: str) -> list[ObjectRef]:
        return unplaced.of(name) if leading() else []

    watching, foreign_writes = Watching(registry, tasks.stopped), ForeignWrites(policy, leading, registry)
    nodes = Store(node_key, on_put=foreign_writes.see, on_drop=foreign_writes.forget)
    unplaced, bound = UnplacedPods(nodes, policy), BoundPods(cluster, watching.follow)
    learning = Learning(cluster, namespace, source, bound, watching.follow, registry, may_write=leading)
    patcher = Patcher(cluster, nodes, registry, rate=patch_rate, may_write=leading, release=lambda: policy().name)
    tainting = Tainting(cluster, patcher.allowing(lambda: leading() or leaderless()), unplaced, bound, registry)
    queue = WriteQueue(policy(), nodes, partial(unplaced.awaited, bound))
    querying = Querying(Collector(source, nodes, registry), policy(), queue, tasks)
    for name, text, value in (
        ("loadgate_annotator_leader", "1 on the annotator that writes.", leading),
        ("loadgate_pods_waiting", "Pods that wait because of load.", unplaced.count_waiting),
        ("loadgate_annotation_backlog", "Nodes queued for a patch.", queue.__len__),
    ):
        Gauge(name, text, registry=registry).set_function(value)
    try:
        with tasks:
            watching.follow(Watch(cluster, NODES, decode_node, nodes))
            watching.follow(Watch(cluster, PODS, decode_constrained, unplaced.store, fields=UNBOUND_PODS))
            start_workers(queue, patcher, foreign_writes, tasks)
            policy_file.follow(querying.set_policy, tasks, registry)
            once_synced(0.1, "leadership", lambda: querying.set_active(leading()))
            as_leader("retrying", Retrying(patcher, unplaced).step)
            tasks.every(1, "tainting", taint)
            as_leader("learning sizes", learning.step, every=0.25)
            if scheduler:
                Stranded(cluster, scheduler, partial(waiting_for, scheduler.name), registry).start(tasks)
            if election:
                # A replica that cannot see the Nodes must not take the lease from one that can.
                once_synced(0.5, "election", election.step)
            app = ops_app(registry, nodes.synced.is_set)
            serve([Listener(app, socket) for socket in sockets])
    finally:
        if election:
            election.resign()


def annotate_once(policy: Policy, cluster: Cluster, source: Source, *, namespace: str, patch_rate: float) -> None:
    nodes = listed_nodes(cluster)
    patcher = Patcher(cluster, nodes, rate=patch_rate, release=lambda: policy.name)
    collector = Collector(source, nodes, CollectorRegistry())
    with ThreadPoolExecutor(len(policy.metrics)) as pool:
        results = dict(zip(policy.metrics, pool.map(partial(collector.collect, policy), policy.metrics), strict=True))
    measured = {name: result.readings or {} for name, result in results.items()}

    def change(node: Node) -> Patch | None:
        write = plan_write(policy, node, readings_of(node, measured), now=time.time(), everything=True)
        return annotation_patch(write.annotations) if write else None

    def annotate(node: Node) -> Node | ApiError | None:
        try:
            return patcher.update(node.name, change)
        except ApiError as error:
            return error

    with ThreadPoolExecutor(WORKERS) as pool:
        outcomes = list(pool.map(annotate, nodes.all()))
    logs.info("annotated", nodes=sum(isinstance(outcome, Node) for outcome in outcomes), of=len(outcomes))
    if not policy.name:
        keep = partial(wants_taint, policy, claimants=[], now=time.time())
        lift_taints(cluster, patcher, NO_LONGER_HOT, keep)
    Learning(cluster, namespace, source, BoundPods(cluster, _list), _list).step(policy)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, ApiError)]:
        raise Failure(f"{len(errors)} of {len(outcomes)} nodes were not annotated: {errors[0]}")
    # A metric for a pool that has no nodes just now lacks nothing.
    idle = {name for name, result in results.items() if result.nodes == 0 and policy.metrics[name].node_selector}
    if empty := [name for name, readings in measured.items() if not readings and name not in idle]:
        raise Failure(f"no node got a reading of {', '.join(empty)}; `loadgate check` says why")


def _list(watch: Watch[Any]) -> bool:
    try:
        watch.list()
    except ApiError as error:
        logs.warning("cannot learn sizes; going on without them", error=error)
        return False
    return True
