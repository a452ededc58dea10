"""Kubernetes JSON → what routing needs of a pod and a namespace."""

from typing import NamedTuple

import msgspec

from loadgate_cluster.api.decoding.wire import Wire
from loadgate_cluster.api.events import Subject
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.placement.routing import NewPod


class _Owner(Wire, frozen=True):
    kind: str = ""


class _Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[_Owner] | None = None


class _Spec(Wire, frozen=True):
    scheduler_name: str | None = None
    node_name: str | None = None


class WirePod(Wire, frozen=True):
    spec: _Spec
    metadata: _Metadata = _Metadata()

    def as_new(self, namespace: str = "") -> NewPod:
        metadata = self.metadata
        of_daemon_set = any(owner.kind == "DaemonSet" for owner in metadata.owner_references or ())
        return NewPod(
            namespace=namespace or metadata.namespace,
            scheduler=self.spec.scheduler_name or DEFAULT_SCHEDULER,
            labels=metadata.labels or {},
            has_its_node=of_daemon_set or bool(self.spec.node_name),
        )


class _WireNamespace(Wire, frozen=True):
    metadata: _Metadata


class Namespace(NamedTuple):
    name: str
    labels: dict[str, str]


class UnboundPod(NamedTuple):
    subject: Subject
    new: NewPod


def decode_namespace(data: msgspec.Raw) -> Namespace:
    metadata = msgspec.json.decode(data, type=_WireNamespace).metadata
    return Namespace(metadata.name, metadata.labels or {})


def decode_unbound(data: msgspec.Raw) -> UnboundPod:
    pod = msgspec.json.decode(data, type=WirePod)
    return UnboundPod(Subject("v1", "Pod", pod.metadata.namespace, pod.metadata.name, pod.metadata.uid), pod.as_new())
