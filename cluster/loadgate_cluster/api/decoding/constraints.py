"""Kubernetes JSON → a pod with its constraints."""

from typing import Any
from weakref import WeakValueDictionary

import msgspec

from loadgate_cluster.api.decoding.pod_fields import WirePod
from loadgate_cluster.api.decoding.pods import to_pod
from loadgate_cluster.api.decoding.wire import Wire
from loadgate_policies.model.constraints import (
    NAME_FIELD,
    VOLUMES,
    ConstrainedPod,
    Constraints,
    Requirement,
    Toleration,
)
from loadgate_policies.model.quantities import is_device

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
