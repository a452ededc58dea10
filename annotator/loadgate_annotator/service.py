"""Putting the annotator together."""

from collections.abc import Callable

from prometheus_client import Gauge

from loadgate_annotator.controllers.retries import Retrying
from loadgate_annotator.controllers.sizes import Learning
from loadgate_annotator.controllers.taints import Tainting
from loadgate_annotator.controllers.waiting import WaitingPods
from loadgate_annotator.sources.collecting import Collector
from loadgate_annotator.sources.protocol import Source
from loadgate_annotator.sources.querying import Querying
from loadgate_annotator.writing.patches import Patcher
from loadgate_annotator.writing.queue import WriteQueue
from loadgate_annotator.writing.workers import start_workers
from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.decoding.constraints import decode_constrained
from loadgate_cluster.api.decoding.nodes import decode_node
from loadgate_cluster.api.store import Store, node_key
from loadgate_cluster.api.watching import UNBOUND_PODS, Watch, Watching
from loadgate_cluster.runtime.election import Election
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.runtime.serving import Listener, bind, ops_app, serve, service_registry
from loadgate_cluster.runtime.tasks import Tasks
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
) -> None:
    """`listen` holds each address with the flag that gave it."""
    sockets = [bind(address, flag) for address, flag in listen]
    registry, tasks, nodes = service_registry(cluster), Tasks(), Store(node_key)

    def leading() -> bool:
        return not tasks.stopped.is_set() and (election is None or election.leading())

    def as_leader(name: str, step: Callable[[Policy], None], every: float = 1) -> None:
        tasks.every(every, name, lambda: step(policy_file.policy) if leading() else None)

    def once_synced(seconds: float, name: str, step: Callable[[], None]) -> None:
        tasks.every(seconds, name, lambda: step() if nodes.synced.is_set() else None)

    watching = Watching(registry, tasks.stopped)
    learning = Learning(cluster, namespace, source, watching.follow, registry, may_write=leading)
    patcher = Patcher(cluster, nodes, registry, rate=patch_rate, may_write=leading)
    waiting = WaitingPods(nodes)
    queue = WriteQueue(policy_file.policy, nodes, lambda: len(waiting.store) > 0)
    querying = Querying(Collector(source, nodes, registry), policy_file.policy, queue, tasks)
    for name, text, value in (
        ("loadgate_annotator_leader", "1 on the annotator that writes.", leading),
        ("loadgate_pods_waiting", "Pods that wait because of load.", waiting.store.__len__),
        ("loadgate_annotation_backlog", "Nodes queued for a patch.", queue.__len__),
    ):
        Gauge(name, text, registry=registry).set_function(value)
    try:
        with tasks:
            watching.follow(Watch(cluster, NODES, decode_node, nodes))
            watching.follow(Watch(cluster, PODS, decode_constrained, waiting.store, fields=UNBOUND_PODS))
            start_workers(queue, patcher, tasks)
            policy_file.follow(querying.set_policy, tasks, registry)
            once_synced(0.1, "leadership", lambda: querying.set_active(leading()))
            as_leader("retrying", Retrying(patcher, waiting).step)
            as_leader("tainting", Tainting(cluster, patcher, waiting.since, registry).step)
            as_leader("learning sizes", learning.step, every=0.25)
            if election:
                # A replica that cannot see the Nodes must not take the lease from one that can.
                once_synced(0.5, "election", election.step)
            app = ops_app(registry, nodes.synced.is_set)
            serve([Listener(app, socket) for socket in sockets])
    finally:
        if election:
            election.resign()
