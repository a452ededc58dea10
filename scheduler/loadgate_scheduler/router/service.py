"""Puts the router together and runs it."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from prometheus_client import Counter

from loadgate_cluster.api.client import PODS, Cluster
from loadgate_cluster.api.objects import ObjectMeta, decode_metadata
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.watching import UNBOUND_PODS, Watch
from loadgate_cluster.runtime.leases import Lease
from loadgate_cluster.runtime.service import Service
from loadgate_cluster.runtime.stranded import StrandedPods
from loadgate_cluster.runtime.tls import TlsFiles
from loadgate_policies.model.pods import Pod
from loadgate_policies.routing import Liveness, Route, Routing
from loadgate_scheduler.router.certificates import CertificateController, SharedIdentity, from_files
from loadgate_scheduler.router.reviews import Reviews

# A pod that was not routed counts as missed only once every replica has had this long to see the scheduler running.
_SETTLED = 5.0


@dataclass(frozen=True, kw_only=True)
class RouterObjects:
    """The names of the router's own Kubernetes objects."""

    namespace: str
    secret: str
    service: str
    webhook: str | None


def run_router(
    cluster: Cluster,
    routing: Routing,
    lease: Lease,
    own: RouterObjects,
    *,
    listen: str,
    ops_listen: str | None,
    tls: TlsFiles | None,
) -> None:
    service = Service(cluster)
    shared = SharedIdentity(cluster, own.namespace, own.secret, f"{own.service}.{own.namespace}.svc")
    if tls:
        from_files(tls)  # Invalid files are an error at the start. Later they are only logged.
    identity = partial(from_files, tls) if tls else shared.current
    certificates = CertificateController(cluster, identity, own.webhook, service.registry)
    namespaces = Watch[ObjectMeta](cluster, service.watching, "/api/v1/namespaces", decode_metadata, attrgetter("name"))
    pending = Watch[Pod](
        cluster,
        service.watching,
        PODS,
        decode_pod,
        attrgetter("uid"),
        wants=lambda pod: pod.scheduler == routing.scheduler,
        fields=UNBOUND_PODS,
        gather=0.2,
    )
    missed = Counter(
        "loadgate_router_missed_total", "New pods that should have been routed.", registry=service.registry
    )

    def route(pod: Pod) -> Route:
        labels = (namespaces.get(pod.namespace) or ObjectMeta()).labels or {}
        return routing.route(pod, labels if labels or namespaces.synced.is_set() else None, lease.liveness())

    def count_if_missed(pod: Pod) -> None:
        if route(pod) is Route.ROUTED and lease.has_been(Liveness.LIVE, _SETTLED):
            missed.inc()

    service.listen(listen, "--listen", {"/mutate": Reviews(routing, route, service.registry)}, certificates.tls)
    service.listen(ops_listen, "--ops-listen")
    service.every(2, "renewing the certificate", certificates.step)
    StrandedPods(service, routing.scheduler, lease, pending.all)
    pending.subscribe(on_added=count_if_missed)
    pending.sync()
    namespaces.sync()
    service.run(ready=lambda: certificates.tls.pem is not None and namespaces.synced.is_set() and lease.is_known())
