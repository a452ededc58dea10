"""What a pod requests, as kube-scheduler counts it."""

from loadgate_cluster.api.decoding.pod_fields import Container, PodSpec, PodStatus, Requirements
from loadgate_cluster.api.decoding.wire import amount_of
from loadgate_policies.model.quantities import pod_request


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
