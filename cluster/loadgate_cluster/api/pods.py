"""The one decoder of Pods, for the API server's JSON, the scheduler's requests and users' manifests."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import msgspec

from loadgate_cluster.api.eviction_marks import eviction_marks
from loadgate_cluster.api.objects import ObjectMeta, OwnerReference, Wire, seconds_of
from loadgate_cluster.api.pod_specs import (
    ContainerResources,
    PodSpec,
    claims_of,
    constraints_of,
    limit_of,
    local_volumes_of,
    request_of,
)
from loadgate_policies.model.keys import (
    CLUSTERS_OWN_SCHEDULERS,
    DEFAULT_SCHEDULER,
    EXPECTED_ANNOTATIONS,
    IGNORE_ANNOTATION,
    PREFIX,
    RECALLED,
    REFUSED_AT,
    RELEASED,
    TEMPLATE_HASH,
)
from loadgate_policies.model.pods import NEVER, Pod, Release, WaitNotes
from loadgate_policies.model.quantities import LARGEST, RESOURCES, Resource, Resources, parse_quantity
from loadgate_policies.model.workloads import lone_workload, owner_of

# These are the reasons for which a container waits when nothing is wrong.
_STARTING = ("", "ContainerCreating", "PodInitializing")
_SHORT_GRACE = 60
_MAX_QUANTITY_LENGTH = 100
_MAX_SIBLINGS_LENGTH = 400  # An owner reference may hold text of any length.


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Run(Wire, frozen=True):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Waiting(Wire, frozen=True):
    reason: str = ""


class _ContainerState(Wire, frozen=True):
    waiting: _Waiting | None = None
    running: _Run | None = None
    terminated: _Run | None = None


class _ContainerStatus(ContainerResources, frozen=True):
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class _Address(Wire, frozen=True):
    ip: str = ""


class _Status(Wire, frozen=True):
    phase: str = ""
    reason: str = ""
    pod_ips: list[_Address] | None = msgspec.field(default=None, name="podIPs")
    start_time: datetime | None = None
    nominated_node_name: str = ""
    resize: str = ""  # up to Kubernetes 1.32
    conditions: list[_Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class WirePod(Wire, frozen=True):
    metadata: ObjectMeta | None = None
    spec: PodSpec | None = None
    status: _Status | None = None


decode_wire_pod = msgspec.json.Decoder(WirePod).decode
# There may be 50,000 pods, so the replicas of a workload share one copy of their resources and of their labels.
_shared_resources = lru_cache(maxsize=4096)(Resources)


@lru_cache(maxsize=1024)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    return to_pod(decode_wire_pod(data))


class _ManagedFields(Wire, frozen=True):
    operation: str = ""
    fields_v1: dict[str, dict[str, msgspec.Raw]] | None = None


class _ApplyHistory(Wire, frozen=True):
    annotations: dict[str, str] | None = None
    managed_fields: list[_ManagedFields] | None = None


class _WithApplyHistory(Wire, frozen=True):
    metadata: _ApplyHistory | None = None


def names_default_scheduler(data: bytes | msgspec.Raw) -> bool:
    """Return whether a pod of the default scheduler was applied from a manifest that sets `schedulerName`.

    Applying the manifest again would fail if the pod had another scheduler by then.
    """
    with suppress(ValueError):
        metadata = msgspec.json.decode(data, type=_WithApplyHistory).metadata or _ApplyHistory()
        applied = (each.fields_v1 or {} for each in metadata.managed_fields or () if each.operation == "Apply")
        if any("f:schedulerName" in fields.get("f:spec", ()) for fields in applied):
            return True
        if manifest := (metadata.annotations or {}).get("kubectl.kubernetes.io/last-applied-configuration"):
            return (decode_wire_pod(manifest).spec or PodSpec()).scheduler_name in CLUSTERS_OWN_SCHEDULERS
    return False


def pod_from_manifest(manifest: object) -> Pod:
    """Decode a pod from plain values, in which a number or a boolean may also be given as text."""
    return to_pod(msgspec.convert(manifest, WirePod, strict=False))


def to_pod(wire: WirePod) -> Pod:
    metadata, spec, status = wire.metadata or ObjectMeta(), wire.spec or PodSpec(), wire.status or _Status()
    conditions, annotations = status.conditions or (), metadata.annotations or {}
    scheduled = next((each for each in conditions if each.type == "PodScheduled"), _Condition())
    created = seconds_of(metadata.creation_timestamp)
    bound = seconds_of(scheduled.last_transition_time) if scheduled.status == "True" and spec.node_name else None
    # A kubelet sets `startTime` as soon as it sees the pod. If that is before the binding, its clock is behind.
    lag = max(0.0, (bound or 0) - (seconds_of(status.start_time) or math.inf))
    started, finished_at = _started(status), _finished_at(status)
    namespace, owners = sys.intern(metadata.namespace or "default"), metadata.owner_references or ()
    controller = next((owner for owner in owners if owner.controller), None)
    finished = status.phase in ("Succeeded", "Failed")
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    resize_states = (status.resize, *(each.reason for each in conditions if each.type == "PodResizePending"))
    can_resize = "Infeasible" not in resize_states
    reasons = (each.state.waiting.reason for each in containers if each.state.waiting)
    trouble = next((reason for reason in reasons if reason not in _STARTING), "")
    pod = Pod(
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        name=metadata.name,
        namespace=namespace,
        labels=_shared_labels(tuple(metadata.labels.items()) if metadata.labels else ()),
        siblings=_siblings(namespace, controller),
        requests=_shared_resources(*(request_of(spec, containers, each, can_resize=can_resize) for each in RESOURCES)),
        limits=_shared_resources(limit_of(spec, "cpu"), limit_of(spec, "memory")),
        declared=_declared(annotations) if annotations else None,
        constraints=constraints_of(spec),
        claims=claims_of(spec, metadata.name),
        priority=spec.priority or 0,
        never_preempts=spec.preemption_policy == "Never",
        of_daemon_set=any(owner.kind == "DaemonSet" for owner in owners),
        ignored=annotations.get(IGNORE_ANNOTATION, "").lower() == "true",
        eviction=eviction_marks(annotations, local_volumes_of(spec)),
        scheduler=scheduler_of(spec.scheduler_name),
        created=created,
        node=sys.intern(spec.node_name or ""),
        bound=bound,
        addresses="" if spec.host_network else ",".join(each.ip for each in status.pod_ips or ()),
        gated=bool(spec.scheduling_gates),
        stuck=status.phase == "Pending" and bool(trouble),
        ready=any(each.type == "Ready" and each.status == "True" for each in conditions),
        trouble=sys.intern(trouble),
        started=started + lag if started else (bound or created) if status.phase == "Running" else None,
        restarted=restarted + lag if (restarted := _restarted(status)) else NEVER,
        ended=finished_at and finished_at + lag if finished else _stops_at(metadata),
        terminating=metadata.deletion_timestamp is not None,
        finished=finished,
        pending_message=sys.intern(scheduled.message) if scheduled.status == "False" else "",
        nominated=sys.intern(status.nominated_node_name),
    )
    if not pod.node:
        pod.wait = _wait_notes(scheduled, annotations)
    if RELEASED in annotations and (release := _release(annotations[RELEASED])):
        pod.release, pod.siblings, labels = release, "", {TEMPLATE_HASH: release.template_hash}
        pod.set_owner(owner_of(namespace, pod.name, "ReplicaSet", release.replica_set, labels))
    elif controller:
        pod.set_owner(owner_of(namespace, pod.name, controller.kind, controller.name, pod.labels))
    else:
        pod.set_owner(lone_workload(namespace, pod.name))
    return pod


def scheduler_of(name: str | None) -> str:
    return DEFAULT_SCHEDULER if not name or name in CLUSTERS_OWN_SCHEDULERS else sys.intern(name)


def _release(text: str) -> Release | None:
    with suppress(ValueError):
        template_hash, until, replica_set, uid = text.split(",")
        return Release(template_hash, datetime.fromisoformat(until).timestamp(), replica_set, uid)
    return None


def _wait_notes(scheduled: _Condition, annotations: Mapping[str, str]) -> WaitNotes:
    notes = WaitNotes(seconds_of(scheduled.last_transition_time) if scheduled.status == "False" else None)
    for name, text in annotations.items():
        with suppress(ValueError):
            if name.endswith(PREFIX + REFUSED_AT):
                notes = notes._replace(refused_at=datetime.fromisoformat(text).timestamp())
            elif name.endswith(PREFIX + RECALLED):
                _, time, node = text.split(",")
                notes = notes._replace(recalled_to=node, recalled_at=datetime.fromisoformat(time).timestamp())
    return notes


def _siblings(namespace: str, owner: OwnerReference | None) -> str:
    """Name the pod's controller. DaemonSet pods and static pods get no name, because their node is fixed."""
    if owner is None or owner.kind in ("DaemonSet", "Node"):
        return ""
    return sys.intern(f"{namespace}/{owner.kind}/{owner.name}"[:_MAX_SIBLINGS_LENGTH])


def _declared(annotations: Mapping[str, str]) -> dict[Resource, float] | None:
    """Return the sizes in the pod's annotations, without any that is negative, too large or not a quantity."""
    declared = {}
    for resource in RESOURCES:
        if text := annotations.get(EXPECTED_ANNOTATIONS[resource], "")[:_MAX_QUANTITY_LENGTH]:
            with suppress(ValueError):
                if 0 <= (amount := parse_quantity(text)) < LARGEST:
                    declared[resource] = amount
    return declared or None


def _started(status: _Status) -> float | None:
    """Return when the last container first ran, or the nearest time that the status still holds."""
    if status.phase == "Pending":
        return None
    containers = status.container_statuses or ()
    runs = [each.state.running or each.state.terminated for each in containers if not each.restart_count]
    starts = [moment for run in runs if run and (moment := seconds_of(run.started_at))]
    if starts:
        return max(starts)
    # A pod can fail before any container has run, as when the kubelet rejects it.
    if status.phase == "Failed" and not any(each.restart_count for each in containers):
        return None
    # `startTime` comes before the init containers, which may run for long.
    initialized = (each.last_transition_time for each in status.conditions or () if each.type == "Initialized")
    return max(filter(None, map(seconds_of, (status.start_time, *initialized))), default=None)


def _restarted(status: _Status) -> float | None:
    """Return when a container last started again. It is infinite while one is down and waits to be restarted."""
    runs = (
        each.state.running or each.state.terminated
        for each in status.container_statuses or ()
        if each.restart_count or (each.state.waiting and status.phase == "Running")
    )
    return max(((run and seconds_of(run.started_at)) or math.inf for run in runs), default=None)


def _finished_at(status: _Status) -> float | None:
    runs = (each.state.terminated for each in status.container_statuses or ())
    return max((moment for run in runs if run and (moment := seconds_of(run.finished_at))), default=None)


def _stops_at(metadata: ObjectMeta) -> float | None:
    """Return the deadline of a terminating pod, if that is soon. A pod with a long grace period goes on working."""
    soon = (metadata.deletion_grace_period_seconds or 0) <= _SHORT_GRACE
    return seconds_of(metadata.deletion_timestamp) if soon else None
