"""Putting the extender together."""

import gc
import sys
import threading

from prometheus_client import REGISTRY

from loadgate_cluster import logs
from loadgate_cluster.client import Cluster
from loadgate_cluster.reloading import PolicyFile
from loadgate_cluster.serving import Listener, Tls, bind, ops_app, serve
from loadgate_scheduler.app import add_verbs
from loadgate_scheduler.cache import Cache
from loadgate_scheduler.metrics import LoadCollector
from loadgate_scheduler.shortcut import shortcut_to
from loadgate_scheduler.verbs import Verbs


def run_extender(
    policy_file: PolicyFile,
    cluster: Cluster,
    *,
    listen: str,
    ops_listen: str | None,
    tls: Tls | None,
    scheduler_name: str,
) -> None:
    cache, stop = Cache(policy_file.policy), threading.Event()

    def ready() -> bool:
        return cache.has_nodes and cache.has_pods

    app = ops_app(cluster, ready)
    endpoints = add_verbs(app, Verbs(cache))
    listeners = [Listener(app, bind(listen, "--listen"), tls, shortcut_to(endpoints))]
    if ops_listen:
        listeners.append(Listener(ops_app(cluster, ready), bind(ops_listen, "--ops-listen")))
    REGISTRY.register(LoadCollector(cache))
    # A request waits this long, not the usual 5 ms, for a watch thread to yield the interpreter.
    sys.setswitchinterval(0.0005)
    # Full collections pause requests; keep them rare, and off what start-up has built.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    cache.watch(cluster, scheduler_name, stop)
    policy_file.follow(cache.set_policy, stop)
    logs.repeat("expiry", cache.advance, every=1, stop=stop)
    try:
        serve(listeners)
    finally:
        stop.set()
