"""The fields of a Node that loadgate's rules need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from loadgate_policies.model.keys import release_of
from loadgate_policies.model.quantities import Resources

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
_REGION_LABEL = "topology.kubernetes.io/region"
# Each label of a zone or a region, with the one that has replaced it.
TOPOLOGY_LABELS = {
    ZONE_LABEL: ZONE_LABEL,
    _REGION_LABEL: _REGION_LABEL,
    "failure-domain.beta.kubernetes.io/zone": ZONE_LABEL,
    "failure-domain.beta.kubernetes.io/region": _REGION_LABEL,
}
# These labels differ between the nodes of one pool.
PER_NODE_LABELS = frozenset({HOSTNAME_LABEL, ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone"})
# The labels with which providers and autoscalers name a node's pool. The first that a node has counts.
POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "worker.gardener.cloud/pool",
)
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
_CONTROL_PLANE_LABELS = (
    CONTROL_PLANE_LABEL,
    *(f"node-role.kubernetes.io/{role}" for role in ("master", "controlplane", "etcd")),
)
# Kubernetes and the autoscalers put taints that start like this on a node for a while. They say nothing about its pool.
PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)
_DRAINING_TAINTS = ("karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler")
# No exporter runs on a Node with one of these labels, because it stands for a service and not for a machine.
_SERVERLESS_LABELS = {("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")}

_scheduling_fields = attrgetter("allocatable", "max_pods", "other_allocatable", "labels", "taints", "cordoned")

OutOfService = Literal["not ready", "cordoned", "serverless"]


@dataclass(slots=True)
class Node:
    name: str
    capacity: Resources = field(default_factory=Resources)  # without huge pages
    allocatable: Resources = field(default_factory=Resources)
    huge_pages: float = 0.0  # bytes
    max_pods: int = 110
    devices: tuple[str, ...] = ()  # the extended resources that it has, such as GPUs
    other_allocatable: Mapping[str, float] = field(default_factory=dict)  # of every resource but CPU and memory
    # The annotations of every release of loadgate, by their short keys.
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    addresses: tuple[str, ...] = ()
    # The taints are kept exactly as the API server gave them, because they are written back as a whole.
    taints: tuple[Mapping[str, str | None], ...] = ()
    cordoned: bool = False
    ready: bool = True
    do_not_disrupt: bool = False  # it has Karpenter's annotation of that name
    created: float = 0.0
    uid: str = ""
    version: str = ""
    # When each annotator last wrote to the node, by the API server's clock, as (field manager, time).
    written: tuple[tuple[str, float], ...] = ()

    def takes_the_same_pods(self, other: "Node") -> bool:
        return _scheduling_fields(self) == _scheduling_fields(other)

    def keys_of(self, release: str | None) -> list[str]:
        return [key for key in self.annotations if release_of(key) == release]

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE_LABEL)

    @property
    def provider_pool(self) -> str | None:
        return next((self.labels[key] for key in POOL_LABELS if key in self.labels), None)

    @property
    def is_control_plane(self) -> bool:
        return any(key in self.labels for key in _CONTROL_PLANE_LABELS)

    @property
    def out_of_service(self) -> OutOfService | None:
        """Why the node takes no ordinary pods. Such a node is neither cool nor hot, and needs no reading."""
        if not self.ready:
            return "not ready"
        if any(self.labels.get(key) == value for key, value in _SERVERLESS_LABELS):
            return "serverless"
        return "cordoned" if self.cordoned else None

    @property
    def why_draining(self) -> str | None:
        """Why the node may be about to lose its pods."""
        if self.out_of_service:
            return f"it is {self.out_of_service}"
        is_tainted = any(taint.get("key") in _DRAINING_TAINTS for taint in self.taints)
        return "an autoscaler is draining it" if is_tainted else None

    @property
    def soft_taints(self) -> list[Mapping[str, str | None]]:
        """The PreferNoSchedule taints, such as an autoscaler's mark on a node that it plans to remove."""
        return [taint for taint in self.taints if taint.get("effect") == "PreferNoSchedule"]

    @property
    def lasting_taints(self) -> list[Mapping[str, str | None]]:
        return [taint for taint in self.taints if not (taint.get("key") or "").startswith(PASSING_TAINTS)]

    def taints_without(self, *keys: str) -> list[Mapping[str, str | None]]:
        """Return the other taints. `spec.taints` is replaced as a whole, so a patch has to include them."""
        return [taint for taint in self.taints if taint.get("key") not in keys]
