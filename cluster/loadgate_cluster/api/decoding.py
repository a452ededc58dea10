"""Kubernetes JSON → our Nodes and Pods. Only the fields named here are ever built in memory."""

import sys
from datetime import datetime

import msgspec

from loadgate_policies.model.keys import IGNORE_ANNOTATION, PREFIX
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources, is_device, parse_quantity, pod_request

_Quantities = dict[str, str | float] | None


class Wire(msgspec.Struct, rename="camel", gc=False, frozen=True):
    """Go sends null for what is unset, so every collection is optional."""


class _Owner(Wire, frozen=True):
    kind: str = ""


class _Metadata(Wire, frozen=True):
    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    annotations: dict[str, str] | None = None


class _NodeMetadata(_Metadata, frozen=True):
    resource_version: str = ""
    labels: dict[str, str] | None = None


class _NodeSpec(Wire, frozen=True):
    taints: list[dict[str, str | None]] | None = None
    unschedulable: bool = False


class _Address(Wire, frozen=True):
    address: str = ""


class _NodeStatus(Wire, frozen=True):
    capacity: _Quantities = None
    allocatable: _Quantities = None
    addresses: list[_Address] | None = None


class _WireNode(Wire, frozen=True):
    metadata: _NodeMetadata
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _PodMetadata(_Metadata, frozen=True):
    namespace: str = ""
    owner_references: list[_Owner] | None = None


class _Requirements(Wire, frozen=True):
    requests: _Quantities = None
    limits: _Quantities = None


class _Container(Wire, frozen=True):
    resources: _Requirements | None = None
    restart_policy: str | None = None


class _PodSpec(Wire, frozen=True):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Requirements | None = None
    overhead: _Quantities = None
    node_name: str = ""
    priority: int | None = None
    scheduler_name: str = ""


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Running(Wire, frozen=True):
    started_at: datetime | None = None


class _ContainerState(Wire, frozen=True):
    running: _Running | None = None


class _ContainerStatus(Wire, frozen=True):
    restart_count: int = 0
    state: _ContainerState | None = None


class _PodStatus(Wire, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None


class WirePod(Wire, frozen=True):
    metadata: _PodMetadata | None = None
    spec: _PodSpec | None = None
    status: _PodStatus | None = None


_node_decoder = msgspec.json.Decoder(_WireNode)
_pod_decoder = msgspec.json.Decoder(WirePod)


def decode_node(data: bytes | msgspec.Raw) -> Node:
    wire = _node_decoder.decode(data)
    metadata, status = wire.metadata, wire.status
    capacity, allocatable = status.capacity or status.allocatable, status.allocatable or status.capacity
    annotations = (metadata.annotations or {}).items()
    return Node(
        name=metadata.name,
        capacity=Resources(_amount(capacity, "cpu") or 0, _amount(capacity, "memory") or 0),
        allocatable=Resources(_amount(allocatable, "cpu") or 0, _amount(allocatable, "memory") or 0),
        max_pods=int(_amount(allocatable, "pods") or 0),
        devices=tuple(name for name in allocatable or () if is_device(name) and _amount(allocatable, name)),
        annotations={key[len(PREFIX) :]: value for key, value in annotations if key.startswith(PREFIX)},
        labels={sys.intern(key): sys.intern(value) for key, value in (metadata.labels or {}).items()},
        addresses=tuple(entry.address for entry in status.addresses or ()),
        taints=tuple(wire.spec.taints or ()),
        cordoned=wire.spec.unschedulable,
        created=_seconds(metadata.creation_timestamp) or 0.0,
        uid=metadata.uid,
        version=metadata.resource_version,
    )


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    return to_pod(_pod_decoder.decode(data))


def to_pod(wire: WirePod) -> Pod:
    metadata, spec, status = (
        wire.metadata or _PodMetadata(),
        wire.spec or _PodSpec(),
        wire.status or _PodStatus(),
    )
    scheduled = next((c for c in status.conditions or () if c.type == "PodScheduled"), _Condition())
    created = _seconds(metadata.creation_timestamp)
    bound = (scheduled.status == "True" and _seconds(scheduled.last_transition_time)) or created
    return Pod(
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        name=metadata.name,
        namespace=sys.intern(metadata.namespace or "default"),
        requests=Resources(_request(spec, "cpu"), _request(spec, "memory")),
        priority=spec.priority or 0,
        of_daemon_set=any(owner.kind == "DaemonSet" for owner in metadata.owner_references or ()),
        ignored=(metadata.annotations or {}).get(IGNORE_ANNOTATION, "").lower() == "true",
        scheduler=sys.intern(spec.scheduler_name or "default-scheduler"),
        created=created,
        node=sys.intern(spec.node_name),
        bound=bound if spec.node_name else None,
        started=_started(status) or (bound if status.phase == "Running" else None),
        finished=status.phase in ("Succeeded", "Failed"),
        pending_message=scheduled.message if scheduled.status == "False" else "",
    )


def _started(status: _PodStatus) -> float | None:
    """When the last container first ran. `startTime` comes before the image pull, so it is only a fallback."""
    if status.phase == "Pending":
        return None
    starts = [
        container.state.running.started_at.timestamp()
        for container in status.container_statuses or ()
        if not container.restart_count
        and container.state
        and container.state.running
        and container.state.running.started_at
    ]
    return max(starts) if starts else _seconds(status.start_time)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _amount(quantities: _Quantities, resource: str) -> float | None:
    if not quantities or resource not in quantities:
        return None
    return max(0.0, parse_quantity(str(quantities[resource])))


def _container_request(requirements: _Requirements | None, resource: str) -> float:
    """A limit without a request is the request, as the API server defaults it."""
    if requirements is None:
        return 0.0
    request = _amount(requirements.requests, resource)
    return (_amount(requirements.limits, resource) or 0.0) if request is None else request


def _request(spec: _PodSpec, resource: str) -> float:
    containers = [_container_request(c.resources, resource) for c in spec.containers or ()]
    init = [
        (_container_request(c.resources, resource), c.restart_policy == "Always") for c in spec.init_containers or ()
    ]
    pod_level = _amount(spec.resources.requests, resource) if spec.resources else None
    if pod_level is None and spec.resources and not any(containers) and not any(size for size, _ in init):
        pod_level = _amount(spec.resources.limits, resource)
    return pod_request(
        containers=containers,
        init=init,
        pod_level=pod_level,
        overhead=_amount(spec.overhead, resource) or 0.0,
    )
