"""Kubernetes JSON → a Pod."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import msgspec

from loadgate_cluster.api.decoding.wire import Metadata, Quantities, Wire, amount_of, seconds_of
from loadgate_policies.model.keys import EXPECTED_ANNOTATIONS, IGNORE_ANNOTATION
from loadgate_policies.model.pods import NO_TRAITS, SPREAD_KINDS, Pod, Traits, Workload, lone_workload, workload_of
from loadgate_policies.model.quantities import LARGEST, RESOURCES, Resource, Resources, parse_quantity, pod_request

# The reasons for which a container waits when nothing is wrong.
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_SHORT_GRACE = 60
_LONGEST_QUANTITY = 100
_shared_requests = lru_cache(maxsize=4096)(Resources)  # one object for all of a workload's pods


class _Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class _PodMetadata(Metadata, frozen=True):
    namespace: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[_Owner] | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class _Requirements(Wire, frozen=True):
    requests: Quantities = None
    limits: Quantities = None


class _Container(Wire, frozen=True):
    name: str = ""
    resources: _Requirements | None = None
    restart_policy: str | None = None


class _PodSpec(Wire, frozen=True):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Requirements | None = None
    overhead: Quantities = None
    node_name: str = ""
    priority: int | None = None
    scheduler_name: str = ""
    scheduling_gates: list[Wire] | None = None
    topology_spread_constraints: list[Wire] | None = None


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Running(Wire, frozen=True):
    started_at: datetime | None = None


class _Terminated(_Running, frozen=True):
    finished_at: datetime | None = None


class _Waiting(Wire, frozen=True):
    reason: str = ""


class _ContainerState(Wire, frozen=True):
    waiting: _Waiting | None = None
    running: _Running | None = None
    terminated: _Terminated | None = None


class _ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: _Requirements | None = None  # what it runs with
    allocated_resources: Quantities = None
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class _PodStatus(Wire, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    resize: str = ""  # up to 1.32
    conditions: list[_Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class WirePod(Wire, frozen=True):
    metadata: _PodMetadata | None = None
    spec: _PodSpec | None = None
    status: _PodStatus | None = None


_pod_decoder = msgspec.json.Decoder(WirePod)


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    return to_pod(_pod_decoder.decode(data))


def to_pod(wire: WirePod, *, keep_traits: bool = False) -> Pod:
    metadata, spec, status = (
        wire.metadata or _PodMetadata(),
        wire.spec or _PodSpec(),
        wire.status or _PodStatus(),
    )
    scheduled = next((c for c in status.conditions or () if c.type == "PodScheduled"), _Condition())
    created = seconds_of(metadata.creation_timestamp)
    bound = (scheduled.status == "True" and seconds_of(scheduled.last_transition_time)) or created
    namespace, owner = sys.intern(metadata.namespace or "default"), _controller(metadata)
    finished = status.phase in ("Succeeded", "Failed")
    return Pod(
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        name=metadata.name,
        namespace=namespace,
        workload=_workload(namespace, metadata, owner),
        siblings=_siblings(namespace, spec, owner),
        requests=_shared_requests(_request(spec, status, "cpu"), _request(spec, status, "memory")),
        declared=_declared(metadata.annotations or {}),
        traits=_traits(metadata, spec) if keep_traits or not spec.node_name else NO_TRAITS,
        priority=spec.priority or 0,
        of_daemon_set=any(owner.kind == "DaemonSet" for owner in metadata.owner_references or ()),
        ignored=(metadata.annotations or {}).get(IGNORE_ANNOTATION, "").lower() == "true",
        scheduler=sys.intern(spec.scheduler_name or "default-scheduler"),
        created=created,
        node=sys.intern(spec.node_name),
        bound=bound if spec.node_name else None,
        gated=bool(spec.scheduling_gates),
        stuck=status.phase == "Pending" and _cannot_start(status),
        started=_started(status) or (bound if status.phase == "Running" else None),
        ended=_finished_at(status) if finished else _stops_at(metadata),
        finished=finished,
        pending_message=sys.intern(scheduled.message) if scheduled.status == "False" else "",
    )


def _controller(metadata: _PodMetadata) -> _Owner | None:
    return next((owner for owner in metadata.owner_references or () if owner.controller), None)


def _workload(namespace: str, metadata: _PodMetadata, owner: _Owner | None) -> Workload:
    if owner is None:
        return lone_workload(namespace, metadata.name)
    labels = metadata.labels or {}
    return workload_of(
        namespace,
        metadata.name,
        owner.kind,
        owner.name,
        deployment_hash=labels.get("pod-template-hash"),
        rollout_hash=labels.get("rollouts-pod-template-hash"),
    )


def _siblings(namespace: str, spec: _PodSpec, owner: _Owner | None) -> str:
    """As in kube-scheduler, a pod's own rules for spreading replace the default ones."""
    if owner is None or owner.kind not in SPREAD_KINDS or spec.topology_spread_constraints:
        return ""
    return sys.intern(f"{namespace}/{owner.kind}/{owner.name}")


def _traits(metadata: _PodMetadata, spec: _PodSpec) -> Traits:
    asked = [spec.resources, *(each.resources for each in (*(spec.containers or ()), *(spec.init_containers or ())))]
    resources = (
        name
        for each in filter(None, asked)
        for name in (*(each.requests or ()), *(each.limits or ()))
        if _container_request(each, name)
    )
    return Traits(metadata.labels or {}, frozenset(resources))


def _declared(annotations: Mapping[str, str]) -> dict[Resource, float] | None:
    """A value that is no quantity, negative or past counting counts as absent."""
    declared = {}
    for resource in RESOURCES:
        if text := annotations.get(EXPECTED_ANNOTATIONS[resource], "")[:_LONGEST_QUANTITY]:
            with suppress(ValueError):
                if 0 <= (amount := parse_quantity(text)) < LARGEST:
                    declared[resource] = amount
    return declared or None


def _cannot_start(status: _PodStatus) -> bool:
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    return any(each.state.waiting and each.state.waiting.reason not in _ON_ITS_WAY for each in containers)


def _started(status: _PodStatus) -> float | None:
    """When the last container first ran. `startTime` comes before the image pull, so it is only a fallback."""
    if status.phase == "Pending":
        return None
    containers = status.container_statuses or ()
    runs = [each.state.running or each.state.terminated for each in containers if not each.restart_count]
    starts = [moment for run in runs if run and (moment := seconds_of(run.started_at))]
    if starts:
        return max(starts)
    # A pod can fail before any container has run, as when the kubelet turns it away.
    never_ran = status.phase == "Failed" and not any(each.restart_count for each in containers)
    return None if never_ran else seconds_of(status.start_time)


def _finished_at(status: _PodStatus) -> float | None:
    runs = (each.state.terminated for each in status.container_statuses or ())
    return max((moment for run in runs if run and (moment := seconds_of(run.finished_at))), default=None)


def _stops_at(metadata: _PodMetadata) -> float | None:
    """The deadline of a pod that is being deleted, if that is soon. One with a long grace period works on."""
    soon = (metadata.deletion_grace_period_seconds or 0) <= _SHORT_GRACE
    return seconds_of(metadata.deletion_timestamp) if soon else None


def _container_request(requirements: _Requirements | None, resource: str) -> float:
    """A limit without a request is the request, as the API server defaults it."""
    if requirements is None:
        return 0.0
    request = amount_of(requirements.requests, resource)
    return (amount_of(requirements.limits, resource) or 0.0) if request is None else request


def _held(container: _Container, status: _PodStatus, resource: str) -> float:
    """While a pod is resized, the larger of its old and new requests. If that is infeasible, the old."""
    wanted = _container_request(container.resources, resource)
    for each in (*(status.container_statuses or ()), *(status.init_container_statuses or ())):
        if each.resources is not None and each.name == container.name:
            present = amount_of(each.resources.requests, resource), amount_of(each.allocated_resources, resource)
            return max(present[0] or 0.0, present[1] or 0.0, 0.0 if _cannot_resize(status) else wanted)
    return wanted


def _cannot_resize(status: _PodStatus) -> bool:
    pending = (each.reason for each in status.conditions or () if each.type == "PodResizePending")
    return "Infeasible" in (status.resize, *pending)


def _request(spec: _PodSpec, status: _PodStatus, resource: str) -> float:
    containers = [_held(each, status, resource) for each in spec.containers or ()]
    init = [
        (_held(each, status, resource), True)
        if each.restart_policy == "Always"
        else (_container_request(each.resources, resource), False)
        for each in spec.init_containers or ()
    ]
    pod_level = amount_of(spec.resources.requests, resource) if spec.resources else None
    if pod_level is None and spec.resources and not any(containers) and not any(size for size, _ in init):
        pod_level = amount_of(spec.resources.limits, resource)
    return pod_request(
        containers=containers,
        init=init,
        pod_level=pod_level,
        overhead=amount_of(spec.overhead, resource) or 0.0,
    )
