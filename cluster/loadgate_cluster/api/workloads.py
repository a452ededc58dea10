"""Finds the workloads that depend on a scheduler, because their pod template names it."""

from collections.abc import Iterator

import msgspec

from loadgate_cluster.api.client import PODS, ApiError, Cluster, namespaced
from loadgate_cluster.api.events import ObjectRef
from loadgate_cluster.api.objects import ObjectMeta, Wire
from loadgate_cluster.api.watching import UNBOUND_PODS
from loadgate_policies.model.workloads import REPLACING_KINDS

KINDS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "CronJob": "batch/v1",
    "Job": "batch/v1",
    "ReplicationController": "v1",
}
_ARGO = "argoproj.io/v1alpha1"  # of the kind Rollout
_CONTROLLER_OF_PODS = {"Deployment": "ReplicaSet", "Rollout": "ReplicaSet", "CronJob": "Job"}


class _Spec(Wire, frozen=True):
    scheduler_name: str = ""
    replicas: int | None = None
    template: "_Object | None" = None
    job_template: "_Object | None" = None


class _Condition(Wire, frozen=True):
    type: str
    status: str


class _Status(Wire, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class _Object(Wire, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def scheduler(self) -> str:
        inner = self.spec.job_template or self.spec.template
        return inner.scheduler if inner else self.spec.scheduler_name

    def reference(self, api_version: str, kind: str) -> ObjectRef:
        return ObjectRef(api_version, kind, self.metadata.namespace, self.metadata.name, self.metadata.uid)


def api_version_of(kind: str) -> str:
    return KINDS.get(kind, _ARGO)


def owners_in_a_dry_run(kind: str) -> list[dict[str, object]]:
    """Return the owner references of a made-up pod of such a workload. They have a say in whether it is routed."""
    if kind not in REPLACING_KINDS:
        return []
    kind = _CONTROLLER_OF_PODS.get(kind, kind)
    return [{"apiVersion": KINDS[kind], "kind": kind, "name": "loadgate-dry-run", "uid": "0", "controller": True}]


def collection_of(kind: str, namespace: str | None) -> str:
    return namespaced(api_version_of(kind), f"{kind.lower()}s", namespace)


def naming_scheduler(cluster: Cluster, scheduler: str) -> Iterator[ObjectRef]:
    """Yield the workloads that name the scheduler and may still create pods.

    An owner of another kind, such as a Rollout, is represented by its ReplicaSet.
    """
    for kind, version in KINDS.items():
        for raw in cluster.items(collection_of(kind, None)):
            found = msgspec.json.decode(raw, type=_Object)
            owned = any(owner.kind in KINDS for owner in found.metadata.owner_references or ())
            ended = any(
                each.type in ("Complete", "Failed") and each.status == "True" for each in found.status.conditions
            )
            superseded = kind == "ReplicaSet" and found.spec.replicas == 0
            if found.scheduler == scheduler and not (owned or ended or superseded):
                yield found.reference(version, kind)


def waiting_for_scheduler(cluster: Cluster, scheduler: str) -> Iterator[ObjectRef]:
    fields = f"{UNBOUND_PODS},spec.schedulerName={scheduler},status.phase=Pending"
    for raw in cluster.items(PODS, {"fieldSelector": fields}):
        yield msgspec.json.decode(raw, type=_Object).reference("v1", "Pod")


def resources_served_by_claims(cluster: Cluster) -> frozenset[str]:
    """Return the extended resources that a DeviceClass serves. Kubernetes has such classes from 1.34 on."""
    try:
        classes = cluster.json("GET", "/apis/resource.k8s.io/v1/deviceclasses", timeout=5)["items"]
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return frozenset()
    return frozenset(filter(None, (each["spec"].get("extendedResourceName") for each in classes)))
