"""Putting the annotator together."""

from collections.abc import Callable
from functools import partial

from prometheus_client import Gauge

from loadgate_annotator.controllers.pods import BoundPods, UnplacedPods
from loadgate_annotator.controllers.retries import Retrying
from loadgate_annotator.controllers.sizes import Learning
from loadgate_annotator.controllers.taints import Tainting
from loadgate_annotator.sources.collecting import Collector
from loadgate_annotator.sources.protocol import Source
from loadgate_annotator.sources.querying import Querying
from loadgate_annotator.writing.patches import Patcher
from loadgate_annotator.writing.queue import WriteQueue
from loadgate_annotator.writing.rivals import Rivals
from loadgate_annotator.writing.workers import start_workers
from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.decoding.constraints import decode_constrained
from loadgate_cluster.api.decoding.nodes import decode_node
from loadgate_cluster.api.events import Subject
from loadgate_cluster.api.store import Store, node_key
from loadgate_cluster.api.watching import UNBOUND_PODS, Watch, Watching
from loadgate_cluster.runtime.election import Election
from loadgate_cluster.runtime.liveness import SchedulerLease
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.runtime.serving import Listener, bind, ops_app, serve, service_registry
from loadgate_cluster.runtime.tasks import Tasks
from loadgate_cluster.stranded import Stranded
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

    def waiting_for(name: str) -> list[Subject]:
        return unplaced.of(name) if leading() else []

    watching, rivals = Watching(registry, tasks.stopped), Rivals(policy, leading, registry)
    nodes = Store(node_key, on_put=rivals.see, on_drop=rivals.forget)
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
            start_workers(queue, patcher, rivals, tasks)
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
