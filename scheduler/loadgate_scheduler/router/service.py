"""Putting the router together."""

from dataclasses import dataclass
from functools import partial

from prometheus_client import Counter
from starlette.routing import Route as WebRoute

from loadgate_cluster.api.client import PODS, Cluster
from loadgate_cluster.api.watching import UNBOUND_PODS, Store, Watch, Watching
from loadgate_cluster.runtime.leases import SchedulerLease
from loadgate_cluster.runtime.service import Listener, Tasks, bind, ops_app, serve, service_registry
from loadgate_cluster.runtime.tls import TlsFiles
from loadgate_cluster.stranded import Stranded
from loadgate_policies.routing import Liveness, NewPod, Route, Routing
from loadgate_scheduler.router.certificates import SharedIdentity, Trust, from_files
from loadgate_scheduler.router.reviews import Namespace, Reviews, UnboundPod, decode_namespace, decode_unbound

# A pod that was not routed counts as missed only once every replica has had this long to see the scheduler live.
_SETTLED = 5.0


@dataclass(frozen=True, kw_only=True)
class OwnObjects:
    namespace: str
    secret: str
    service: str
    webhook: str | None


def run_router(
    cluster: Cluster,
    routing: Routing,
    lease: SchedulerLease,
    own: OwnObjects,
    *,
    listen: str,
    ops_listen: str | None,
    tls: TlsFiles | None,
) -> None:
    registry, tasks = service_registry(cluster), Tasks()
    shared = SharedIdentity(cluster, own.namespace, own.secret, f"{own.service}.{own.namespace}.svc")
    if tls:
        from_files(tls)  # wrong files are refused at the start, and only logged later
    trust = Trust(cluster, partial(from_files, tls) if tls else shared.current, own.webhook, registry)
    namespaces = Store[Namespace](lambda namespace: namespace.name)
    waiting = Store[UnboundPod](lambda pod: pod.subject.uid, wants=lambda pod: pod.new.scheduler == routing.scheduler)
    missed = Counter("loadgate_router_missed_total", "New pods that should have been routed.", registry=registry)

    def route(pod: NewPod) -> Route:
        known = namespaces.get(pod.namespace)
        labels = known.labels if known else {} if namespaces.synced.is_set() else None
        return routing.route(pod, labels, lease.liveness())

    def count_if_missed(pod: UnboundPod) -> None:
        if route(pod.new) is Route.ROUTED and lease.has_been(Liveness.LIVE, _SETTLED):
            missed.inc()

    def ready() -> bool:
        return trust.tls.pem is not None and namespaces.synced.is_set() and lease.is_in_sight()

    app = ops_app(registry, ready)
    app.router.routes.insert(0, WebRoute("/mutate", Reviews(routing, route, registry), methods=["POST"]))
    listeners = [Listener(app, bind(listen, "--listen"), trust.tls)]
    if ops_listen:
        listeners.append(Listener(ops_app(registry, ready), bind(ops_listen, "--ops-listen")))
    with tasks:
        watching = Watching(registry, tasks.stopped)
        watching.follow(Watch(cluster, "/api/v1/namespaces", decode_namespace, namespaces))
        watching.follow(
            Watch(cluster, PODS, decode_unbound, waiting, fields=UNBOUND_PODS, on_added=count_if_missed, gather=0.2)
        )
        tasks.every(2, "certificate", trust.step)
        stranded = Stranded(cluster, lease, lambda: [pod.subject for pod in waiting.all()], registry)
        stranded.start(tasks)
        serve(listeners)
