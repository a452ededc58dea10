"""A pod to reason about, from the cluster or from a manifest as people save it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.decoding.constraints import to_constrained
from loadgate_policies.errors import BadInput, Failure, printable, quoted
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Workload
from loadgate_policies.model.quantities import parse_quantity
from loadgate_policies.policy.documents import Document, KeyPath, objects_in, parse_documents
from loadgate_policies.policy.files import read_file

_TEMPLATES: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job"), ("spec", "template")),
}


def admitted(subject: ConstrainedPod, cluster: Cluster) -> ConstrainedPod:
    """With the context's namespace if it has none, and its class's priority if we may read that."""
    namespace = subject.pod.namespace or cluster.namespace
    pod = replace(subject.pod, namespace=namespace, workload=subject.pod.workload._replace(namespace=namespace))
    if subject.priority_class and not pod.priority:
        with suppress(ApiError):
            path = f"/apis/scheduling.k8s.io/v1/priorityclasses/{quote(subject.priority_class, safe='')}"
            pod.priority = cluster.json("GET", path)["value"]
    return replace(subject, pod=pod)


def fetch_pod(cluster: Cluster, namespace: str, name: str) -> ConstrainedPod:
    name = name.removeprefix("pod/").removeprefix("pods/")
    if not name.strip("."):
        raise BadInput("give the name of a pod")
    try:
        pod = cluster.json("GET", f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}")
    except ApiError as error:
        if error.status in (400, 404):
            raise Failure(f"no pod {quoted(name)} in namespace {quoted(namespace)}; name another with -n") from None
        raise
    return to_constrained(pod)


def read_manifest(path: Path, namespace: str | None) -> ConstrainedPod:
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
        subject = to_constrained(_without_nulls({"metadata": template.get("metadata"), "spec": template["spec"]}))
        names = msgspec.convert(_without_nulls(owner.get("metadata") or {}), dict[str, Any])
    except (ValueError, AttributeError, TypeError) as error:
        raise BadInput(f"{document.locate(at)}: not a valid pod: {printable(str(error))}") from None
    name, namespace = str(names.get("name", kind.lower())), str(names.get("namespace", namespace or ""))
    pod = replace(
        subject.pod,
        uid="",
        name=name,
        namespace=namespace,
        workload=subject.pod.workload if kind == "Pod" else Workload(namespace, kind, name),
        of_daemon_set=subject.pod.of_daemon_set or kind == "DaemonSet",
        created=None,
        node="",
        ended=None,
    )
    constraints = subject.constraints
    if kind == "StatefulSet" and owner["spec"].get("volumeClaimTemplates") and "volumes" not in constraints.left_out:
        constraints = replace(constraints, left_out=[*constraints.left_out, "volumes"])
    return ConstrainedPod(pod, constraints, subject.priority_class)


def _only_workload(path: Path) -> tuple[Document, KeyPath, Any]:
    documents = parse_documents(read_file(path), str(path))
    if not documents:
        raise BadInput(f"{path}: the file is empty; give a Pod, Deployment or StatefulSet")
    found = [entry for entry in objects_in(documents) if str(entry[2].get("kind")) in _TEMPLATES]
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
