"""The one decoder of Pods, for the API server's JSON, the scheduler's requests and users' manifests."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import msgspec

from loadgate_cluster.api.objects import ObjectMeta, OwnerReference, Wire, seconds_of
from loadgate_cluster.api.pod_specs import ContainerResources, PodSpec, constraints_of, request_of
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, EXPECTED_ANNOTATIONS, IGNORE_ANNOTATION
from loadgate_policies.model.pods import Pod, Workload, lone_workload, workload_of
from loadgate_policies.model.quantities import LARGEST, RESOURCES, Resource, Resources, parse_quantity

# These are the reasons for which a container waits when nothing is wrong.
_STARTING = ("", "ContainerCreating", "PodInitializing")
_SHORT_GRACE = 60
_LONGEST_QUANTITY = 100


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


class _Status(Wire, frozen=True):
    phase: str = ""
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
# There may be 50,000 pods, so the replicas of a workload share one copy of their requests and of their labels.
_shared_requests = lru_cache(maxsize=4096)(Resources)


@lru_cache(maxsize=1024)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): value for key, value in labels}


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    return to_pod(decode_wire_pod(data))


def pod_from_manifest(manifest: object) -> Pod:
    """Decode a pod from plain values, in which a number or a boolean may also be given as text."""
    return to_pod(msgspec.convert(manifest, WirePod, strict=False))


def to_pod(wire: WirePod) -> Pod:
    metadata, spec, status = wire.metadata or ObjectMeta(), wire.spec or PodSpec(), wire.status or _Status()
    conditions, annotations = status.conditions or (), metadata.annotations or {}
    scheduled = next((each for each in conditions if each.type == "PodScheduled"), _Condition())
    created = seconds_of(metadata.creation_timestamp)
    bound = (scheduled.status == "True" and seconds_of(scheduled.last_transition_time)) or created
    namespace, owners = sys.intern(metadata.namespace or "default"), metadata.owner_references or ()
    controller = next((owner for owner in owners if owner.controller), None)
    finished = status.phase in ("Succeeded", "Failed")
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    resize_states = (status.resize, *(each.reason for each in conditions if each.type == "PodResizePending"))
    can_resize = "Infeasible" not in resize_states
    return Pod(
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        name=metadata.name,
        namespace=namespace,
        labels=_shared_labels(tuple(metadata.labels.items()) if metadata.labels else ()),
        workload=_workload(namespace, metadata, controller),
        siblings=_siblings(namespace, controller),
        requests=_shared_requests(*(request_of(spec, containers, each, can_resize=can_resize) for each in RESOURCES)),
        declared=_declared(annotations) if annotations else None,
        constraints=constraints_of(spec),
        priority=spec.priority or 0,
        of_daemon_set=any(owner.kind == "DaemonSet" for owner in owners),
        ignored=annotations.get(IGNORE_ANNOTATION, "").lower() == "true",
        scheduler=sys.intern(spec.scheduler_name or DEFAULT_SCHEDULER),
        created=created,
        node=sys.intern(spec.node_name or ""),
        bound=bound if spec.node_name else None,
        gated=bool(spec.scheduling_gates),
        stuck=status.phase == "Pending" and any(map(_cannot_start, containers)),
        started=_started(status) or (bound if status.phase == "Running" else None),
        ended=_finished_at(status) if finished else _stops_at(metadata),
        terminating=metadata.deletion_timestamp is not None,
        finished=finished,
        pending_message=sys.intern(scheduled.message) if scheduled.status == "False" else "",
        nominated=sys.intern(status.nominated_node_name),
    )


def _workload(namespace: str, metadata: ObjectMeta, owner: OwnerReference | None) -> Workload:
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


def _siblings(namespace: str, owner: OwnerReference | None) -> str:
    """Name the pod's group of siblings. The pods of a DaemonSet, and static pods, have no choice of node."""
    if owner is None or owner.kind in ("DaemonSet", "Node"):
        return ""
    return sys.intern(f"{namespace}/{owner.kind}/{owner.name}")


def _declared(annotations: Mapping[str, str]) -> dict[Resource, float] | None:
    """Return the sizes in the pod's annotations, without any that is negative, too large or not a quantity."""
    declared = {}
    for resource in RESOURCES:
        if text := annotations.get(EXPECTED_ANNOTATIONS[resource], "")[:_LONGEST_QUANTITY]:
            with suppress(ValueError):
                if 0 <= (amount := parse_quantity(text)) < LARGEST:
                    declared[resource] = amount
    return declared or None


def _cannot_start(container: _ContainerStatus) -> bool:
    return container.state.waiting is not None and container.state.waiting.reason not in _STARTING


def _started(status: _Status) -> float | None:
    """Return when the last container first ran. `startTime` is before the image pull, so it is only a fallback."""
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


def _finished_at(status: _Status) -> float | None:
    runs = (each.state.terminated for each in status.container_statuses or ())
    return max((moment for run in runs if run and (moment := seconds_of(run.finished_at))), default=None)


def _stops_at(metadata: ObjectMeta) -> float | None:
    """Return the deadline of a terminating pod, if that is soon. A pod with a long grace period goes on working."""
    soon = (metadata.deletion_grace_period_seconds or 0) <= _SHORT_GRACE
    return seconds_of(metadata.deletion_timestamp) if soon else None
