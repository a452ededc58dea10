"""The one copy of the cluster's state. The extender, the annotator and the reports all read the cluster through it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from loadgate_cluster import logs
from loadgate_cluster.api.client import NODES, PODS, ApiError, Cluster
from loadgate_cluster.api.config_maps import ConfigMap, config_maps, decode_config_map, label_selector
from loadgate_cluster.api.objects import ObjectMeta, decode_labels, decode_node
from loadgate_cluster.api.pauses import Pause, pause_in
from loadgate_cluster.api.pods import decode_pod
from loadgate_cluster.api.sizes import Shard, shard_in
from loadgate_cluster.api.statuses import MoverStatus, status_in, status_name
from loadgate_cluster.api.volumes import decode_volume
from loadgate_cluster.api.watching import BOUND_PODS, UNBOUND_PODS, UNFINISHED_PODS, Watch, Watching
from loadgate_policies.load.topology import Topology
from loadgate_policies.model.keys import CLUSTERS_OWN_SCHEDULERS, RELEASED
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.volumes import Volume

if TYPE_CHECKING:  # The view needs numpy, which the annotator and the router do without.
    from loadgate_policies.load.view import LoadView

T = TypeVar("T")


class ClusterState:
    """Each part is fetched only when its `sync` is first called, so a process pays only for the parts that it uses.

    With `watching`, a part then follows the cluster. Without it, a part is listed once.
    """

    def __init__(
        self, cluster: Cluster, namespace: str = "", watching: Watching | None = None, *, node_labels: str = ""
    ) -> None:
        """`namespace` is where the table of sizes and any pause are kept."""
        self.cluster, self.namespace, self._watching, self.node_labels = cluster, namespace, watching, node_labels
        self.nodes: Watch[Node] = Watch(cluster, watching, NODES, decode_node, attrgetter("name"), labels=node_labels)
        # These include finished pods, which readings may still show. The short delay does no harm, because the
        # extender already counts a pod on the node that it expects the scheduler to choose.
        self.bound_pods = self._pods(fields=BOUND_PODS, batch_for=0.05)
        self.running_pods = self._pods(fields=f"{BOUND_PODS},{UNFINISHED_PODS}", name="bound-pods", batch_for=1)
        self.pending_pods = self._pods(fields=UNBOUND_PODS, wants=lambda pod: not pod.finished)
        self.default_pending_pods = [
            self._pods(
                fields=f"{UNBOUND_PODS},{UNFINISHED_PODS},spec.schedulerName={name}", name="default-scheduler-pods"
            )
            for name in CLUSTERS_OWN_SCHEDULERS
        ]
        self.nominated_pods = self._pods(fields=f"{UNBOUND_PODS},status.nominatedNodeName!=", name="nominated-pods")
        self.released_pods = self._pods(labels=RELEASED, name="released-pods")
        self.namespaces = Watch[ObjectMeta](
            cluster,
            watching,
            "/api/v1/namespaces",
            decode_labels,
            attrgetter("name"),
            if_forbidden="cannot watch namespaces, so their labels have no effect",
        )
        self.volumes = Watch[Volume](
            cluster,
            watching,
            "/api/v1/persistentvolumes",
            decode_volume,
            attrgetter("name"),
            wants=attrgetter("is_bound"),
            if_forbidden="cannot watch PersistentVolumes, so it is not known where pods with a claim can run",
        )
        self.pauses: Watch[Pause] = self._config_maps(
            pause_in,
            attrgetter("name"),
            labels=label_selector("pause"),
            name="pauses",
            if_forbidden="cannot watch ConfigMaps, so `loadgate pause` has no effect on this service",
        )
        self.mover_status = self._config_maps(
            lambda found: status_in(found, MoverStatus) or MoverStatus(),
            lambda _: "",
            fields=f"metadata.name={status_name(MoverStatus, None)}",
            name="mover-status",
            if_forbidden="cannot watch ConfigMaps, so the mover is taken not to be running",
        )
        self._tables: dict[str | None, Watch[Shard]] = {}

    def size_table(self, release: str | None) -> Watch[Shard]:
        """Return the ConfigMaps that hold a release's table of learned sizes."""
        if release not in self._tables:
            table = self._tables[release] = self._config_maps(
                partial(shard_in, release=release),
                attrgetter("name"),
                labels=label_selector("sizes"),
                if_forbidden="cannot read the table of learned sizes; going on without it",
            )
            table.subscribe(_warn_if_damaged)
        return self._tables[release]

    def feed(self, view: "LoadView", lock: AbstractContextManager[Any]) -> None:
        """Pass every later change of the cluster on to the view, while holding the lock."""

        def timed(change: Callable[[Any, float], None]) -> Callable[[Any], None]:
            return holding(lock, lambda item: change(item, self.cluster.clock.now()))

        self.nodes.subscribe(timed(view.set_node), holding(lock, lambda node: view.drop_node(node.name)))
        self.feed_topology(view.topology, lock)
        missed = timed(partial(view.drop_pod, witnessed=False))
        self.bound_pods.subscribe(timed(view.set_pod), timed(view.drop_pod), on_missed=missed)

    def feed_topology(self, topology: Topology, lock: AbstractContextManager[Any]) -> None:
        """Pass on every later change of the namespaces and the volumes."""
        self.namespaces.subscribe(
            holding(lock, lambda each: topology.set_namespace(each.name, each.labels or {})),
            holding(lock, lambda each: topology.drop_namespace(each.name)),
        )
        self.volumes.subscribe(holding(lock, topology.set_volume), holding(lock, topology.drop_volume))

    def complete(self, topology: Topology, pods: Iterable[Pod]) -> None:
        """Add the namespaces and the volumes that these pods' rules may refer to, as far as the user may list them."""
        with suppress(ApiError):
            for namespace in self.namespaces.listed():
                topology.set_namespace(namespace.name, namespace.labels or {})
        with suppress(ApiError):
            for volume in self.volumes.listed() if any(pod.claims for pod in pods) else ():
                topology.set_volume(volume)

    def _config_maps(self, read: Callable[[ConfigMap], T | None], key: Callable[[T], str], **options: Any) -> Watch[T]:
        path = config_maps(self.namespace)
        return Watch(self.cluster, self._watching, path, lambda raw: read(decode_config_map(raw)), key, **options)

    def _pods(self, **options: Any) -> Watch[Pod]:
        # The key is the uid, because a StatefulSet's next pod has the same name.
        return Watch(self.cluster, self._watching, PODS, decode_pod, attrgetter("uid"), **options)


def holding(lock: AbstractContextManager[Any], change: Callable[[T], None]) -> Callable[[T], None]:
    """Return a subscriber of a watch that makes the change while it holds the lock."""

    def apply(item: T) -> None:
        with lock:
            change(item)

    return apply


def _warn_if_damaged(shard: Shard) -> None:
    if shard.damaged:
        logs.recurring("a part of the table of learned sizes is damaged; ignoring it", shard.name, name=shard.name)
