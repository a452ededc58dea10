"""The fields of a Pod that we read."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from loadgate_cluster.api.objects import Metadata, Quantities, Wire, amount_of, seconds_of
from loadgate_policies.model.constraints import (
    NAME_FIELD,
    VOLUMES,
    ConstrainedPod,
    Constraints,
    Requirement,
    Toleration,
)
from loadgate_policies.model.keys import EXPECTED_ANNOTATIONS, IGNORE_ANNOTATION
from loadgate_policies.model.pods import NO_TRAITS, SPREAD_KINDS, Pod, Traits, Workload, lone_workload, workload_of
from loadgate_policies.model.quantities import (
    LARGEST,
    RESOURCES,
    Resource,
    Resources,
    is_device,
    parse_quantity,
    pod_request,
)


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class PodMetadata(Metadata, frozen=True):
    namespace: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[Owner] | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class Requirements(Wire, frozen=True):
    requests: Quantities = None
    limits: Quantities = None


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None


class _Attraction(Wire, frozen=True):
    preferred_during_scheduling_ignored_during_execution: list[Wire] | None = None


class Affinity(Wire, frozen=True):
    node_affinity: _Attraction | None = None
    pod_affinity: _Attraction | None = None
    pod_anti_affinity: _Attraction | None = None

    @property
    def prefers(self) -> bool:
        kinds = filter(None, (self.node_affinity, self.pod_affinity, self.pod_anti_affinity))
        return any(kind.preferred_during_scheduling_ignored_during_execution for kind in kinds)


class _Volume(Wire, frozen=True):
    persistent_volume_claim: Wire | None = None
    ephemeral: Wire | None = None


class PodSpec(Wire, frozen=True):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Requirements | None = None
    overhead: Quantities = None
    node_name: str = ""
    priority: int | None = None
    scheduler_name: str = ""
    scheduling_gates: list[Wire] | None = None
    topology_spread_constraints: list[Wire] | None = None
    affinity: Affinity | None = None
    volumes: list[_Volume] | None = None
    resource_claims: list[Wire] | None = None


class Condition(Wire, frozen=True):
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
    resources: Requirements | None = None  # what it runs with
    allocated_resources: Quantities = None
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class PodStatus(Wire, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    resize: str = ""  # up to 1.32
    conditions: list[Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class WirePod(Wire, frozen=True):
    metadata: PodMetadata | None = None
    spec: PodSpec | None = None
    status: PodStatus | None = None


def container_request(requirements: Requirements | None, resource: str) -> float:
    """A limit without a request is the request, as the API server defaults it."""
    if requirements is None:
        return 0.0
    request = amount_of(requirements.requests, resource)
    return (amount_of(requirements.limits, resource) or 0.0) if request is None else request


def _held(container: Container, status: PodStatus, resource: str) -> float:
    """While a pod is resized, the larger of its old and new requests. If that is infeasible, the old."""
    wanted = container_request(container.resources, resource)
    for each in (*(status.container_statuses or ()), *(status.init_container_statuses or ())):
        if each.resources is not None and each.name == container.name:
            present = amount_of(each.resources.requests, resource), amount_of(each.allocated_resources, resource)
            return max(present[0] or 0.0, present[1] or 0.0, 0.0 if _cannot_resize(status) else wanted)
    return wanted


def _cannot_resize(status: PodStatus) -> bool:
    pending = (each.reason for each in status.conditions or () if each.type == "PodResizePending")
    return "Infeasible" in (status.resize, *pending)


def request_of(spec: PodSpec, status: PodStatus, resource: str) -> float:
    containers = [_held(each, status, resource) for each in spec.containers or ()]
    init = [
        (_held(each, status, resource), True)
        if each.restart_policy == "Always"
        else (container_request(each.resources, resource), False)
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


# The reasons for which a container waits when nothing is wrong.
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_SHORT_GRACE = 60
_LONGEST_QUANTITY = 100
_shared_requests = lru_cache(maxsize=4096)(Resources)  # one object for all of a workload's pods


_pod_decoder = msgspec.json.Decoder(WirePod)


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    return to_pod(_pod_decoder.decode(data))


def to_pod(wire: WirePod, *, keep_traits: bool = False) -> Pod:
    metadata, spec, status = (
        wire.metadata or PodMetadata(),
        wire.spec or PodSpec(),
        wire.status or PodStatus(),
    )
    scheduled = next((c for c in status.conditions or () if c.type == "PodScheduled"), Condition())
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
        requests=_shared_requests(request_of(spec, status, "cpu"), request_of(spec, status, "memory")),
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
        nominated=sys.intern(status.nominated_node_name),
    )


def _controller(metadata: PodMetadata) -> Owner | None:
    return next((owner for owner in metadata.owner_references or () if owner.controller), None)


def _workload(namespace: str, metadata: PodMetadata, owner: Owner | None) -> Workload:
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


def _siblings(namespace: str, spec: PodSpec, owner: Owner | None) -> str:
    """As in kube-scheduler, a pod's own rules for spreading replace the default ones."""
    if owner is None or owner.kind not in SPREAD_KINDS or spec.topology_spread_constraints:
        return ""
    return sys.intern(f"{namespace}/{owner.kind}/{owner.name}")


def _traits(metadata: PodMetadata, spec: PodSpec) -> Traits:
    asked = [spec.resources, *(each.resources for each in (*(spec.containers or ()), *(spec.init_containers or ())))]
    resources = frozenset(
        name
        for each in filter(None, asked)
        for name in (*(each.requests or ()), *(each.limits or ()))
        if container_request(each, name)
    )
    return Traits(metadata.labels or {}, resources, _is_indifferent(spec, resources))


def _is_indifferent(spec: PodSpec, resources: frozenset[str]) -> bool:
    prefers = spec.topology_spread_constraints or (spec.affinity and spec.affinity.prefers)
    has_storage = any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes or ())
    has_devices = spec.resource_claims or any(map(is_device, resources))
    return not (prefers or has_storage or has_devices)


def _declared(annotations: Mapping[str, str]) -> dict[Resource, float] | None:
    """A value that is no quantity, is negative or is larger than Kubernetes can count is left out."""
    declared = {}
    for resource in RESOURCES:
        if text := annotations.get(EXPECTED_ANNOTATIONS[resource], "")[:_LONGEST_QUANTITY]:
            with suppress(ValueError):
                if 0 <= (amount := parse_quantity(text)) < LARGEST:
                    declared[resource] = amount
    return declared or None


def _cannot_start(status: PodStatus) -> bool:
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    return any(each.state.waiting and each.state.waiting.reason not in _ON_ITS_WAY for each in containers)


def _started(status: PodStatus) -> float | None:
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


def _finished_at(status: PodStatus) -> float | None:
    runs = (each.state.terminated for each in status.container_statuses or ())
    return max((moment for run in runs if run and (moment := seconds_of(run.finished_at))), default=None)


def _stops_at(metadata: PodMetadata) -> float | None:
    """The deadline of a pod that is being deleted, if that is soon. One with a long grace period works on."""
    soon = (metadata.deletion_grace_period_seconds or 0) <= _SHORT_GRACE
    return seconds_of(metadata.deletion_timestamp) if soon else None


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_shared: WeakValueDictionary[str, Constraints] = WeakValueDictionary()  # one object for all of a workload's pods


class _Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class _Rule(Wire, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Term(Wire, frozen=True):
    match_expressions: tuple[_Rule, ...] = ()
    match_fields: tuple[_Rule, ...] = ()


class _Terms(Wire, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _Affinity(Wire, frozen=True):
    node_affinity: dict[str, Any] | None = None
    pod_affinity: dict[str, Any] | None = None
    pod_anti_affinity: dict[str, Any] | None = None


class _Spec(Wire, frozen=True):
    node_selector: dict[str, str] | None = None
    tolerations: tuple[_Toleration, ...] = ()
    affinity: _Affinity = _Affinity()
    topology_spread_constraints: tuple[dict[str, Any], ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    resource_claims: tuple[Any, ...] = ()
    containers: tuple[dict[str, Any], ...] = ()
    init_containers: tuple[dict[str, Any], ...] = ()
    host_network: bool = False


def decode_constrained(data: msgspec.Raw) -> ConstrainedPod:
    return to_constrained(msgspec.json.decode(data))


def to_constrained(manifest: dict[str, Any]) -> ConstrainedPod:
    spec = msgspec.convert(manifest["spec"], _Spec, strict=False)
    required = msgspec.convert((spec.affinity.node_affinity or {}).get(_REQUIRED, {}), _Terms)
    terms = [
        [Requirement(rule.key, rule.operator, rule.values) for rule in term.match_expressions]
        + [Requirement(NAME_FIELD, rule.operator, rule.values) for rule in term.match_fields]
        for term in required.node_selector_terms
    ]
    tolerations = [Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations]
    pod, others = to_pod(msgspec.convert(manifest, WirePod, strict=False), keep_traits=True), _other_resources(spec)
    constraints = Constraints(
        node_selector=spec.node_selector or {},
        terms=terms,
        tolerations=tolerations,
        devices=[name for name in others if is_device(name) and name in pod.traits.resources],
        left_out=_other_rules(spec) + others,
    )
    return ConstrainedPod(pod, _shared.setdefault(constraints.fingerprint, constraints))


def _other_rules(spec: _Spec) -> list[str]:
    ports = [port for container in spec.containers + spec.init_containers for port in container.get("ports", ())]
    asked = {
        "pod affinity": spec.affinity.pod_affinity,
        "pod anti-affinity": spec.affinity.pod_anti_affinity,
        "topology spread": spec.topology_spread_constraints,
        VOLUMES: any(volume.keys() & {"persistentVolumeClaim", "ephemeral"} for volume in spec.volumes),
        "host ports": any("hostPort" in port or spec.host_network for port in ports),
        "resource claims": spec.resource_claims,
    }
    return [name for name, present in asked.items() if present]


def _other_resources(spec: _Spec) -> list[str]:
    resources = {
        name
        for container in spec.containers + spec.init_containers
        for kind in ("requests", "limits")
        for name in container.get("resources", {}).get(kind, ())
    }
    return sorted(resources - {"cpu", "memory"})
