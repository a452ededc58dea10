"""Putting the annotator together."""

import threading
from collections.abc import Callable

from prometheus_client import Gauge

from loadgate_annotator.annotating import Annotating
from loadgate_annotator.connection import Connection
from loadgate_annotator.election import Election
from loadgate_annotator.nodes import NodeStore
from loadgate_annotator.querying import Querying
from loadgate_annotator.retrying import Retrying
from loadgate_annotator.tainting import Tainting
from loadgate_annotator.waiting import WaitingPods
from loadgate_cluster import logs
from loadgate_cluster.client import Cluster
from loadgate_cluster.reloading import PolicyFile
from loadgate_cluster.serving import Listener, bind, ops_app, serve
from loadgate_policies.autoscale import is_tainted
from loadgate_policies.policy import Policy

_LEADER = Gauge("loadgate_annotator_leader", "1 on the annotator that writes.")
_WAITING = Gauge("loadgate_pods_waiting", "Pods that wait because of load.")


def run_annotator(
    policy_file: PolicyFile,
    cluster: Cluster,
    connection: Connection,
    *,
    listen: list[tuple[str, str]],
    election: Election | None,
    patch_rate: float,
) -> None:
    """`listen` holds each address with the flag that gave it."""
    sockets, stop = [bind(address, flag) for address, flag in listen], threading.Event()

    def leading() -> bool:
        return not stop.is_set() and (election is None or election.leading())

    store = NodeStore(cluster, rate=patch_rate, may_write=leading)
    waiting = WaitingPods(cluster, lambda: any(map(is_tainted, store.all())))
    annotating = Annotating(store, policy_file.policy, lambda: len(waiting) > 0)
    querying = Querying(connection, policy_file.policy, store, annotating)

    def follow_lease() -> None:
        if store.watch.synced.is_set():
            querying.set_active(leading())

    def as_leader(name: str, step: Callable[[Policy], None]) -> None:
        logs.repeat(name, lambda: step(policy_file.policy) if leading() else None, every=1, stop=stop)

    _LEADER.set_function(leading)
    _WAITING.set_function(waiting.__len__)
    store.watch.start(stop)
    waiting.watch.start(stop)
    annotating.start(stop)
    policy_file.follow(querying.set_policy, stop)
    logs.repeat("leadership", follow_lease, every=0.1, stop=stop)
    as_leader("retrying", Retrying(store, waiting).step)
    as_leader("tainting", Tainting(cluster, store, waiting.since).step)
    if election:
        # A replica that cannot see the Nodes must not take the lease from one that can.
        logs.repeat("election", lambda: election.step() if store.watch.synced.is_set() else None, every=0.5, stop=stop)
    app = ops_app(cluster, store.watch.synced.is_set)
    try:
        serve([Listener(app, socket) for socket in sockets])
    finally:
        stop.set()
        querying.set_active(False)
        if election:
            election.resign()
