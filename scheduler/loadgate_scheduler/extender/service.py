"""Putting the extender together."""

import gc
import sys
import time

from loadgate_cluster.api.client import NODES, PODS, Cluster
from loadgate_cluster.api.objects import decode_node
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.sizes import Shard, TableWatches
from loadgate_cluster.api.watching import BOUND_PODS, Watch, Watching
from loadgate_cluster.installed import VersionCheck
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.runtime.service import Listener, Tasks, bind, ops_app, serve, service_registry
from loadgate_cluster.runtime.tls import ServerTls, TlsFiles
from loadgate_policies.model.pods import Pod
from loadgate_scheduler.extender import recalls as recalling
from loadgate_scheduler.extender.cache import Cache, Resizing
from loadgate_scheduler.extender.metrics import LoadCollector, Metrics
from loadgate_scheduler.extender.verbs import Verbs, add_verbs


def run_extender(
    policy_file: PolicyFile,
    cluster: Cluster,
    *,
    namespace: str,
    listen: str,
    ops_listen: str | None,
    tls: TlsFiles | None,
    scheduler_name: str,
    scheduler_version: str | None,
) -> None:
    cache, registry = Cache(policy_file.policy, time.time), service_registry(cluster)
    tasks, metrics, tables = Tasks(), Metrics(registry), TableWatches(cluster, namespace)
    watching = Watching(registry, tasks.stopped)

    def shards(release: str | None) -> list[Shard]:
        """Watched only once a policy has sizes."""
        table = tables.of(release)
        watching.follow(table)
        return table.store.all()

    sizes = Resizing(cache, shards)
    registry.register(LoadCollector(cache))
    app = ops_app(registry, lambda: sizes.ready)
    add_verbs(app, Verbs(cache, metrics), metrics)
    listeners = [Listener(app, bind(listen, "--listen"), ServerTls.following(tls, tasks) if tls else None)]
    if ops_listen:
        listeners.append(Listener(ops_app(registry, lambda: sizes.ready), bind(ops_listen, "--ops-listen")))

    def count(pod: Pod) -> None:
        if pod.scheduler == scheduler_name:
            metrics.pods_bound.inc()

    _favour_requests()
    with tasks:
        watching.follow(Watch(cluster, NODES, decode_node, cache.nodes))
        # Provisional places cover for pods that are reported a little late.
        watching.follow(Watch(cluster, PODS, decode_pod, cache.pods, fields=BOUND_PODS, on_added=count, gather=0.05))
        tasks.every(0.25, "sizes", sizes.step)
        tasks.every(recalling.STEP, "recalls", recalling.Recalling(cache, cluster, watching.follow, registry).step)
        policy_file.follow(cache.set_policy, tasks, registry)
        tasks.every(1, "expiry", cache.advance)
        if scheduler_version:
            tasks.every(60, "version check", VersionCheck(cluster, scheduler_version, registry).step)
        serve(listeners)


def _favour_requests() -> None:
    # A request waits this long, not the usual 5 ms, for a watch thread to yield the interpreter.
    sys.setswitchinterval(0.0005)
    # Full collections pause requests; keep them rare, and off what start-up has built.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
