"""Kubernetes JSON → a Pod."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import msgspec

from loadgate_cluster.api.decoding.pod_fields import Condition, Owner, PodMetadata, PodSpec, PodStatus, WirePod
from loadgate_cluster.api.decoding.requests import container_request, request_of
from loadgate_cluster.api.decoding.wire import seconds_of
from loadgate_policies.model.keys import EXPECTED_ANNOTATIONS, IGNORE_ANNOTATION
from loadgate_policies.model.pods import NO_TRAITS, SPREAD_KINDS, Pod, Traits, Workload, lone_workload, workload_of
from loadgate_policies.model.quantities import LARGEST, RESOURCES, Resource, Resources, is_device, parse_quantity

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
