"""A pod to reason about, from the cluster or from a manifest as people save it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from loadgate_cluster.client import ApiError, Cluster
from loadgate_cluster.decoding import Wire, WirePod, to_pod
from loadgate_policies.constraints import NAME_FIELD, Constraints, Requirement, Toleration
from loadgate_policies.documents import Document, KeyPath, parse_documents, read_file
from loadgate_policies.errors import BadInput, Failure, printable, quoted
from loadgate_policies.objects import Node, Pod
from loadgate_policies.quantities import parse_quantity

_TEMPLATES: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job"), ("spec", "template")),
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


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
    priority_class_name: str = ""
    topology_spread_constraints: tuple[dict[str, Any], ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    resource_claims: tuple[Any, ...] = ()
    containers: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Workload:
    pod: Pod
    constraints: Constraints
    priority_class: str = ""

    @property
    def uid(self) -> str:
        return self.pod.uid

    def suits(self, node: Node) -> bool:
        """Whether the pod could run on the node if that were empty and idle."""
        return (
            self.constraints.obstacle(node) is None
            and all(want <= have for want, have in zip(self.pod.requests, node.allocatable, strict=True))
            and all(name in node.devices for name in self.constraints.left_out if "/" in name)
        )

    def admitted_to(self, cluster: Cluster) -> "Workload":
        """With the context's namespace if it has none, and its class's priority if we may read that."""
        pod = replace(self.pod, namespace=self.pod.namespace or cluster.namespace)
        if self.priority_class and not pod.priority:
            with suppress(ApiError):
                path = f"/apis/scheduling.k8s.io/v1/priorityclasses/{quote(self.priority_class, safe='')}"
                pod.priority = cluster.json("GET", path)["value"]
        return replace(self, pod=pod)


def decode_workload(data: msgspec.Raw) -> Workload:
    return _workload(msgspec.json.decode(data))


def fetch_workload(cluster: Cluster, namespace: str, name: str) -> Workload:
    name = name.removeprefix("pod/").removeprefix("pods/")
    if not name.strip("."):
        raise BadInput("give the name of a pod")
    try:
        pod = cluster.json("GET", f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}")
    except ApiError as error:
        if error.status in (400, 404):
            raise Failure(f"no pod {quoted(name)} in namespace {quoted(namespace)}; name another with -n") from None
        raise
    return _workload(pod)


def read_workload(path: Path, namespace: str | None) -> Workload:
    """The one workload in a manifest, as a pod that has yet to be created."""
    document, at, owner = _only_workload(path)
    template, kind = owner, owner["kind"]
    for key in _TEMPLATES[kind]:
        template = template.get(key) if isinstance(template, dict) else None
    at += _TEMPLATES[kind]
    if not isinstance(template, dict) or not isinstance(template.get("spec"), dict):
        raise BadInput(f"{document.locate((*at, 'spec'))}: is missing; check the indentation")
    if not template["spec"].get("containers"):
        raise BadInput(f"{document.locate((*at, 'spec', 'containers'))}: is missing; check the indentation")
    _check_quantities(document, template["spec"], (*at, "spec"))
    try:
        workload = _workload(_without_nulls({"metadata": template.get("metadata"), "spec": template["spec"]}))
        names = msgspec.convert(_without_nulls(owner.get("metadata") or {}), dict[str, Any])
    except (ValueError, AttributeError, TypeError) as error:
        raise BadInput(f"{document.locate(at)}: not a valid pod: {printable(str(error))}") from None
    pod = replace(
        workload.pod,
        uid="",
        name=str(names.get("name", kind.lower())),
        namespace=str(names.get("namespace", namespace or "")),
        of_daemon_set=workload.pod.of_daemon_set or kind == "DaemonSet",
        created=None,
        node="",
    )
    constraints = workload.constraints
    if kind == "StatefulSet" and owner["spec"].get("volumeClaimTemplates") and "volumes" not in constraints.left_out:
        constraints = replace(constraints, left_out=[*constraints.left_out, "volumes"])
    return Workload(pod, constraints, workload.priority_class)


def _only_workload(path: Path) -> tuple[Document, KeyPath, Any]:
    documents = parse_documents(read_file(path), str(path))
    if not documents:
        raise BadInput(f"{path}: the file is empty; give a Pod, Deployment or StatefulSet")
    objects: list[tuple[Document, KeyPath, Any]] = []
    for document in documents:
        if isinstance(document.value, dict) and isinstance(document.value.get("items"), list):
            objects += [(document, ("items", n), item) for n, item in enumerate(document.value["items"])]
        else:
            objects.append((document, (), document.value))
    found = [entry for entry in objects if isinstance(entry[2], dict) and str(entry[2].get("kind")) in _TEMPLATES]
    if not found:
        raise BadInput(f"{path}: holds no Pod, Deployment or StatefulSet; check its kind")
    if len(found) > 1:
        places = ", ".join(f"{value['kind']} on line {document.lines.get(at, 1)}" for document, at, value in found[:5])
        raise BadInput(f"{path}: holds {len(found)} workloads ({places}); give a file with one")
    return found[0]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _check_quantities(document: Document, value: Any, path: KeyPath) -> None:
    """Before conversion, while a wrong one can still be given its line."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if path[-1] == "resources" and key not in ("requests", "limits", "claims"):
                raise BadInput(f"{document.locate((*path, key))}: unknown key; choose from requests, limits")
            _check_quantities(document, item, (*path, key))
    elif value is not None and path[-2] in ("requests", "limits", "overhead"):
        try:
            parse_quantity(value)
        except ValueError as error:
            raise BadInput(f"{document.locate(path)}: {error}") from None


def _workload(manifest: dict[str, Any]) -> Workload:
    spec = msgspec.convert(manifest["spec"], _Spec, strict=False)
    required = msgspec.convert((spec.affinity.node_affinity or {}).get(_REQUIRED, {}), _Terms)
    terms = [
        [Requirement(rule.key, rule.operator, rule.values) for rule in term.match_expressions]
        + [Requirement(NAME_FIELD, rule.operator, rule.values) for rule in term.match_fields]
        for term in required.node_selector_terms
    ]
    tolerations = [Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations]
    constraints = Constraints(spec.node_selector or {}, terms, tolerations, _left_out(spec))
    return Workload(to_pod(msgspec.convert(manifest, WirePod, strict=False)), constraints, spec.priority_class_name)


def _left_out(spec: _Spec) -> list[str]:
    asked = {
        "pod affinity": spec.affinity.pod_affinity,
        "pod anti-affinity": spec.affinity.pod_anti_affinity,
        "topology spread": spec.topology_spread_constraints,
        "volumes": any(volume.keys() & {"persistentVolumeClaim", "ephemeral"} for volume in spec.volumes),
        "host ports": any("hostPort" in port for container in spec.containers for port in container.get("ports", ())),
        "resource claims": spec.resource_claims,
    }
    resources = {
        name
        for container in spec.containers
        for kind in ("requests", "limits")
        for name in container.get("resources", {}).get(kind, ())
    }
    return [name for name, present in asked.items() if present] + sorted(resources - {"cpu", "memory"})
