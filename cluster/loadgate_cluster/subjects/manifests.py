"""A manifest as people save it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import yaml

from loadgate_cluster.api.decoding.constraints import to_constrained
from loadgate_policies.errors import BadInput, printable, quoted
from loadgate_policies.model.constraints import ConstrainedPod, Toleration
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.pods import Workload
from loadgate_policies.model.quantities import parse_quantity
from loadgate_policies.policy.documents import Document, KeyPath, objects_in, parse_documents
from loadgate_policies.policy.files import decode_text, read_file

_TEMPLATES: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job"), ("spec", "template")),
}
# What the DaemonSet controller lets its pods tolerate.
_DAEMON_TOLERATES = ("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


@dataclass(frozen=True)
class Manifest:
    """The one workload in a file."""

    kind: str
    name: str
    namespace: str | None
    typed: dict[str, Any]  # as kubectl would send it
    document: Document
    at: KeyPath

    @property
    def template_path(self) -> tuple[str, ...]:
        return _TEMPLATES[self.kind]

    def locate(self, *path: str | int) -> str:
        return self.document.locate((*self.at, *path))

    def subject(self, pod: dict[str, Any], namespace: str) -> ConstrainedPod:
        """`pod` is the workload's, as it would be created."""
        try:
            found = to_constrained(_as_text(pod))
        except (ValueError, AttributeError, TypeError) as error:
            raise BadInput(f"{self.locate(*self.template_path)}: not a valid pod: {printable(str(error))}") from None
        kind, constraints = self.kind, replace(found.constraints, node_name=found.pod.node)
        owner = found.pod.workload if kind == "Pod" and found.pod.workload.kind != "Pod" else None
        new = replace(found.pod, uid="", name=self.name, namespace=namespace, created=None, node="", ended=None)
        new.workload = Workload(namespace, owner.kind, owner.name) if owner else Workload(namespace, kind, self.name)
        if kind == "DaemonSet":
            new.of_daemon_set = True
            new.scheduler = str(template_of(kind, self.typed)["spec"].get("schedulerName") or DEFAULT_SCHEDULER)
            added = [Toleration(f"node.kubernetes.io/{name}", "Exists") for name in _DAEMON_TOLERATES]
            constraints = replace(constraints, tolerations=[*constraints.tolerations, *added])
        return ConstrainedPod(new, constraints)


def template_of(kind: str, workload: Any) -> Any:
    """None if it has none."""
    for key in _TEMPLATES.get(kind, ("spec", "template")):
        workload = workload.get(key) if isinstance(workload, dict) else None
    return workload


def read_manifest(path: Path, namespace: str | None) -> Manifest:
    data = read_file(path)
    document, at, owner = _only_workload(data, path)
    kind = owner["kind"]
    template, inner = template_of(kind, owner), (*at, *_TEMPLATES[kind], "spec")
    if not isinstance(template, dict) or not isinstance(template.get("spec"), dict):
        raise BadInput(f"{document.locate(inner)}: is missing; check the indentation")
    if not template["spec"].get("containers"):
        raise BadInput(f"{document.locate((*inner, 'containers'))}: is missing; check the indentation")
    _check_quantities(document, template["spec"], inner)
    try:
        names = msgspec.convert(_as_text(owner.get("metadata") or {}), dict[str, Any])
        typed = _typed(data, path)
    except (ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise BadInput(f"{document.locate(at)}: not a valid manifest: {printable(str(error))}") from None
    name, namespace = str(names.get("name", kind.lower())), names.get("namespace", namespace)
    manifest = Manifest(kind, name, None if namespace is None else str(namespace), typed, document, at)
    manifest.subject(template, "")  # what is wrong with it is said before any cluster is asked
    return manifest


def _typed(data: bytes, path: Path) -> dict[str, Any]:
    """The workload with YAML's own types, by which the API server judges it. Its size has been checked."""
    documents = [Document(str(path), value) for value in yaml.safe_load_all(decode_text(data, str(path)))]
    found = next(value for _, _, value in objects_in(documents) if str(value.get("kind")) in _TEMPLATES)
    typed: dict[str, Any] = json.loads(json.dumps(found, default=lambda moment: moment.isoformat()))
    return typed


def _only_workload(data: bytes, path: Path) -> tuple[Document, KeyPath, Any]:
    documents = parse_documents(data, str(path))
    if not documents:
        raise BadInput(f"{path}: the file is empty; give a Pod, Deployment or StatefulSet")
    found = [entry for entry in objects_in(documents) if str(entry[2].get("kind")) in _TEMPLATES]
    if not found:
        raise BadInput(f"{path}: holds no Pod, Deployment or StatefulSet; check its kind")
    if len(found) > 1:
        places = ", ".join(f"{value['kind']} on line {document.lines.get(at, 1)}" for document, at, value in found[:5])
        raise BadInput(f"{path}: holds {len(found)} workloads ({places}); give a file with one")
    return found[0]


def _as_text(value: Any) -> Any:
    """Without nulls, and with every scalar as text, which the decoder takes for a number or a switch as needed."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def _check_quantities(document: Document, value: Any, path: KeyPath) -> None:
    """Before conversion, while a wrong one can still be given its line."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if path[-1] == "resources" and key not in ("requests", "limits", "claims"):
                raise BadInput(f"{document.locate((*path, key))}: unknown key; choose from requests, limits")
            _check_quantities(document, item, (*path, key))
    elif value is not None and path[-2] in ("requests", "limits", "overhead"):
        try:
            if parse_quantity(value) < 0:
                raise ValueError(f"{quoted(value)} is negative; write 0 or more")
        except ValueError as error:
            raise BadInput(f"{document.locate(path)}: {error}") from None
