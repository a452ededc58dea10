"""Reads a Pod's spec: what the pod requests, and which nodes it may use. `pods.py` decodes the rest of a Pod."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from loadgate_cluster.api.objects import Quantities, Wire, amount_of
from loadgate_policies.model.constraints import NAME_FIELD, VOLUMES, Constraints, Requirement, Toleration
from loadgate_policies.model.quantities import RESOURCES, is_device, pod_request

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class _Requirements(Wire, frozen=True):
    requests: Quantities = None
    limits: Quantities = None


class ContainerResources(Wire, frozen=True):
    """The part of a container's status that tells what it runs with."""

    name: str = ""
    resources: _Requirements | None = None
    allocated_resources: Quantities = None


class _Port(Wire, frozen=True):
    host_port: int | None = None


class _Container(Wire, frozen=True):
    name: str = ""
    resources: _Requirements | None = None
    restart_policy: str | None = None
    ports: list[_Port] | None = None


class _Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class _Expression(Wire, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class _Term(Wire, frozen=True):
    match_expressions: list[_Expression] | None = None
    match_fields: list[_Expression] | None = None


class _Terms(Wire, frozen=True):
    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(Wire, frozen=True):
    required: _Terms | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: list[Wire] | None = msgspec.field(default=None, name=_PREFERRED)


class _PodAffinity(Wire, frozen=True):
    required: list[Wire] | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: list[Wire] | None = msgspec.field(default=None, name=_PREFERRED)


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Volume(Wire, frozen=True):
    persistent_volume_claim: Wire | None = None
    ephemeral: Wire | None = None


class PodSpec(Wire, frozen=True):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Requirements | None = None
    overhead: Quantities = None
    node_name: str | None = None
    priority: int | None = None
    scheduler_name: str | None = None
    scheduling_gates: list[Wire] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[_Toleration, ...] | None = None
    affinity: _Affinity | None = None
    topology_spread_constraints: list[Wire] | None = None
    volumes: list[_Volume] | None = None
    resource_claims: list[Wire] | None = None
    host_network: bool = False


def request_of(spec: PodSpec, statuses: Iterable[ContainerResources], resource: str, *, can_resize: bool) -> float:
    """Return the pod's request of one resource, as kube-scheduler counts it."""

    def held(container: _Container) -> float:
        # During a resize the larger of the old and the new request counts. If the resize is infeasible, the old does.
        wanted = _container_request(container.resources, resource)
        for status in statuses:
            if status.resources is not None and status.name == container.name:
                present = (
                    amount_of(status.resources.requests, resource),
                    amount_of(status.allocated_resources, resource),
                )
                return max(present[0] or 0.0, present[1] or 0.0, wanted if can_resize else 0.0)
        return wanted

    containers = [held(each) for each in spec.containers or ()]
    init = [
        (held(each), True) if each.restart_policy == "Always" else (_container_request(each.resources, resource), False)
        for each in spec.init_containers or ()
    ]
    pod_level = amount_of(spec.resources.requests, resource) if spec.resources else None
    if pod_level is None and spec.resources and not any(containers) and not any(size for size, _ in init):
        pod_level = amount_of(spec.resources.limits, resource)
    overhead = amount_of(spec.overhead, resource) or 0.0
    return pod_request(containers=containers, init=init, pod_level=pod_level, overhead=overhead)


def _container_request(requirements: _Requirements | None, resource: str) -> float:
    """Return a container's request. A limit with no request is the request, as the API server defaults it."""
    if requirements is None:
        return 0.0
    request = amount_of(requirements.requests, resource)
    return (amount_of(requirements.limits, resource) or 0.0) if request is None else request


def constraints_of(spec: PodSpec) -> Constraints:
    """Return the pod's constraints. They are worked out once for all pods whose specs differ only in their node."""
    return _constraints(msgspec.msgpack.encode(msgspec.structs.replace(spec, node_name=None)))


@lru_cache(maxsize=1024)
def _constraints(encoded: bytes) -> Constraints:
    spec = msgspec.msgpack.decode(encoded, type=PodSpec)
    containers, affinity = (*(spec.containers or ()), *(spec.init_containers or ())), spec.affinity or _Affinity()
    resources = frozenset(
        name
        for each in filter(None, (spec.resources, *(container.resources for container in containers)))
        for name in (*(each.requests or ()), *(each.limits or ()))
        if _container_request(each, name)
    )
    devices = tuple(sorted(filter(is_device, resources)))
    ports = [port for container in containers for port in container.ports or ()]
    other_rules = {
        "pod affinity": affinity.pod_affinity not in (None, _PodAffinity()),
        "pod anti-affinity": affinity.pod_anti_affinity not in (None, _PodAffinity()),
        "topology spread": bool(spec.topology_spread_constraints),
        VOLUMES: any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes or ()),
        "host ports": any(port.host_port or spec.host_network for port in ports),
        "resource claims": bool(spec.resource_claims),
    }
    affinities: list[_NodeAffinity | _PodAffinity | None] = [
        affinity.node_affinity,
        affinity.pod_affinity,
        affinity.pod_anti_affinity,
    ]
    # The scheduler also scores by topology spread and volumes, and another extender may score by devices.
    scored_rules = (other_rules[name] for name in ("topology spread", VOLUMES, "resource claims"))
    return Constraints(
        node_selector=spec.node_selector or {},
        node_affinity=_required_terms(affinity.node_affinity),
        tolerations=_tolerations(spec.tolerations or ()),
        resources=_shared_names(resources),
        devices=devices,
        has_preferences=any(each and each.preferred for each in affinities) or any(scored_rules) or bool(devices),
        not_evaluated=(*(name for name, has in other_rules.items() if has), *sorted(resources - set(RESOURCES))),
    )


def _required_terms(affinity: _NodeAffinity | None) -> tuple[tuple[Requirement, ...], ...]:
    terms = affinity.required.node_selector_terms if affinity and affinity.required else None
    return tuple(
        (
            *(Requirement(rule.key, rule.operator, rule.values or ()) for rule in term.match_expressions or ()),
            *(Requirement(NAME_FIELD, rule.operator, rule.values or ()) for rule in term.match_fields or ()),
        )
        for term in terms or ()
    )


# Each pod of a DaemonSet has a node affinity of its own. These caches let such pods share the rest.
@lru_cache(maxsize=256)
def _tolerations(tolerations: tuple[_Toleration, ...]) -> tuple[Toleration, ...]:
    return tuple(Toleration(each.key, each.operator, each.value, each.effect) for each in tolerations)


@lru_cache(maxsize=256)
def _shared_names(names: frozenset[str]) -> frozenset[str]:
    return names
