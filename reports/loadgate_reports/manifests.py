"""Reads a workload's manifest from a file, and asks the API server what its pods would look like."""

import json
import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import yaml

from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_cluster.api.permissions import may_create
from loadgate_cluster.api.pods import pod_from_manifest, scheduler_of
from loadgate_cluster.api.workloads import KINDS, collection_of, owners_in_a_dry_run
from loadgate_policies.errors import BadInput, printable, quoted
from loadgate_policies.model.constraints import Toleration
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import parse_quantity
from loadgate_policies.model.workloads import Workload
from loadgate_policies.policy.documents import Document, KeyPath, decode_text, objects_in, parse_documents, read_file

_USUAL_TEMPLATE = ("spec", "template")
_TEMPLATES: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "Rollout"), _USUAL_TEMPLATE),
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
        return _TEMPLATES.get(self.kind, _USUAL_TEMPLATE)

    def locate(self, *path: str | int) -> str:
        return self.document.locate((*self.at, *path))

    def to_pod(self, template: dict[str, Any], namespace: str) -> Pod:
        """Return the pod that the workload would create from this template."""
        try:
            pod = pod_from_manifest(_as_text(template))
        except (ValueError, AttributeError, TypeError) as error:
            raise BadInput(f"{self.locate(*self.template_path)}: not a valid pod: {printable(str(error))}") from None
        has_owner = self.kind == "Pod" and bool(pod.siblings or pod.of_daemon_set)
        kind, name = pod.owner[1:] if has_owner else (self.kind, self.name)
        pod.set_owner(Workload(namespace, kind, name))
        if self.kind not in ("Pod", "DaemonSet"):
            pod.siblings = f"a new revision of {pod.owner}"
        pod.constraints = replace(pod.constraints, node_name=pod.node)
        if self.kind == "DaemonSet":
            pod.of_daemon_set = True
            pod.scheduler = scheduler_of(template_of(self.kind, self.typed)["spec"].get("schedulerName"))
            added = (Toleration(f"node.kubernetes.io/{name}", "Exists") for name in _DAEMON_TOLERATES)
            pod.constraints = replace(pod.constraints, tolerations=(*pod.constraints.tolerations, *added))
        return replace(pod, uid="", name=self.name, namespace=namespace, created=None, node="", ended=None)


def template_of(kind: str, workload: Any) -> Any:
    """Return the workload's pod template, or None if it has none."""
    for key in _TEMPLATES.get(kind, _USUAL_TEMPLATE):
        workload = workload.get(key) if isinstance(workload, dict) else None
    return workload


def _is_workload(value: dict[str, Any]) -> bool:
    """Return whether the object makes pods. A custom kind does if it has a pod template in the usual place."""
    kind, spec = value.get("kind"), template_of("", value)
    has_containers = isinstance(spec, dict) and isinstance(spec.get("spec"), dict) and "containers" in spec["spec"]
    return isinstance(kind, str) and (kind in _TEMPLATES or has_containers)


def read_manifest(path: Path, namespace: str | None) -> Manifest:
    data = read_file(path)
    document, at, owner = _only_workload(data, path)
    kind = owner["kind"]
    template, inner = template_of(kind, owner), (*at, *_TEMPLATES.get(kind, _USUAL_TEMPLATE), "spec")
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
    manifest.to_pod(template, "")  # This reports an invalid pod before any cluster is asked.
    return manifest


def _typed(data: bytes, path: Path) -> dict[str, Any]:
    """Return the workload with YAML's own types, as kubectl would send it. The file's size must have been checked."""
    documents = [Document(str(path), value) for value in yaml.safe_load_all(decode_text(data, str(path)))]
    found = next(value for _, _, value in objects_in(documents) if _is_workload(value))
    typed: dict[str, Any] = json.loads(json.dumps(found, default=lambda moment: moment.isoformat()))
    return typed


def _only_workload(data: bytes, path: Path) -> tuple[Document, KeyPath, Any]:
    documents = parse_documents(data, str(path))
    if not documents:
        raise BadInput(f"{path}: the file is empty; give a Pod, Deployment or StatefulSet")
    found = [entry for entry in objects_in(documents) if _is_workload(entry[2])]
    if not found:
        raise BadInput(f"{path}: holds no Pod, Deployment or StatefulSet; check its kind")
    if len(found) > 1:
        places = ", ".join(f"{value['kind']} on line {document.lines.get(at, 1)}" for document, at, value in found[:5])
        raise BadInput(f"{path}: holds {len(found)} workloads ({places}); give a file with one")
    return found[0]


def _as_text(value: Any) -> Any:
    """Drop the nulls and turn every scalar into text, which the decoder reads as a number or a boolean if needed."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def _check_quantities(document: Document, value: Any, path: KeyPath) -> None:
    """Check the quantities before the pod is decoded, while a wrong one can still be reported with its line."""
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


_STRICT_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
# What the server wrote into an object that was exported from it.
_SERVER_METADATA = ("uid", "resourceVersion", "managedFields", "creationTimestamp", "deletionTimestamp", "namespace")
_JOB_LABELS = re.compile(r"(batch\.kubernetes\.io/)?(controller-uid|job-name)")
# These refusals by admission are about dry runs, quota or a missing object, so they are not the manifest's fault. Their
# Status has no reason or cause of its own, and only its message tells them from a violated LimitRange or policy.
_NOT_ITS_FAULT = re.compile(r"support dry run|exceeded quota|not found|was found")
_FIELD = re.compile(r"\b(?:spec|metadata)(?:\.\w+|\[\w+\])+|(?<=unknown field \")\w+")


class Refused(BadInput):
    """The API server would not take the manifest."""


class Admitted(NamedTuple):
    """The manifest's pod, with what admission would add to it."""

    pod: Pod
    unchecked: list[str]  # what could not be checked, in words


def admit(manifest: Manifest, cluster: Cluster) -> Admitted:
    """Send the workload and its pod through admission as dry runs. Raise Refused if the manifest is wrong."""
    namespace = manifest.namespace or cluster.namespace
    pod = _pod_of(manifest)
    try:
        with suppress(ApiError):  # the pod's own dry run checks most of it
            _check_workload(manifest, cluster, namespace)
        made = _dry_run(manifest, cluster, namespaced("v1", "pods", namespace), pod, manifest.template_path)
        return Admitted(manifest.to_pod(made, namespace), [])
    except ApiError as error:
        cause = f"the manifest's validity, routing and what admission would add, since a dry run failed: {error}"
    unchecked = [cause, *_imitate_admission(pod["spec"], cluster, namespace)]
    return Admitted(manifest.to_pod(pod, namespace), unchecked)


def _check_workload(manifest: Manifest, cluster: Cluster, namespace: str) -> None:
    """Send the workload as a dry run. Required fields that say nothing about its pods are filled in if missing."""
    kind = manifest.kind
    if kind not in KINDS:
        return
    workload: dict[str, Any] = {"apiVersion": KINDS[kind]} | deepcopy(manifest.typed)
    workload["metadata"] = {"name": manifest.name} | _without(workload.get("metadata"), _SERVER_METADATA)
    template, spec = template_of(kind, workload), workload["spec"]
    for key in ("apiVersion", "kind"):
        template.pop(key, None)
    metadata = template["metadata"] = template.get("metadata") or {}
    if kind == "Job":
        spec.pop("selector", None)
        metadata["labels"] = {k: v for k, v in (metadata.get("labels") or {}).items() if not _JOB_LABELS.fullmatch(k)}
    elif kind != "CronJob" and "selector" not in spec:
        metadata["labels"] = metadata.get("labels") or {"app": "sketch"}
        spec["selector"] = (
            metadata["labels"] if kind == "ReplicationController" else {"matchLabels": metadata["labels"]}
        )
    _dry_run(manifest, cluster, collection_of(kind, namespace), workload, ())


def _pod_of(manifest: Manifest) -> dict[str, Any]:
    """Return the pod as the workload's controller would create it."""
    template = deepcopy(template_of(manifest.kind, manifest.typed))
    metadata = _without(template.get("metadata"), (*_SERVER_METADATA, "name")) | {"generateName": "loadgate-"}
    if owners := owners_in_a_dry_run(manifest.kind):
        metadata["ownerReferences"] = owners
    pod: dict[str, Any] = _without(template, ("status",)) | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    if claims := manifest.typed["spec"].get("volumeClaimTemplates"):
        names = [(claim.get("metadata") or {}).get("name") for claim in claims]
        volumes = [volume for volume in pod["spec"].get("volumes") or () if volume.get("name") not in names]
        pod["spec"]["volumes"] = volumes + [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]
    return pod


def _without(mapping: dict[str, Any] | None, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in (mapping or {}).items() if key not in keys}


def _dry_run(manifest: Manifest, cluster: Cluster, path: str, body: object, at: tuple[str, ...]) -> Any:
    """Create an object as a dry run. `at` is the body's place in the manifest, for the line of an error."""
    try:
        return cluster.json("POST", path, body, params=_STRICT_DRY_RUN)
    except ApiError as error:
        if not _is_the_manifests_fault(error, cluster, path):
            raise
        # An invalid field is named in the Status's causes. An unknown field is named only in the message.
        field = _FIELD.search(
            next((cause.field for cause in error.details.causes if cause.field), error.server_message)
        )
        keys = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", field[0] if field else "")]
        raise Refused(
            f"{manifest.locate(*at, *keys)}: the API server would refuse it: {error.server_message}"
        ) from None


def _is_the_manifests_fault(error: ApiError, cluster: Cluster, path: str) -> bool:
    if error.status not in (400, 403):
        return error.status == 422
    if error.has_cause("NamespaceTerminating") or _NOT_ITS_FAULT.search(error.server_message):
        return False
    return error.status == 400 or may_create(cluster, path)


def _imitate_admission(spec: dict[str, Any], cluster: Cluster, namespace: str) -> list[str]:
    """Add default requests and priority to the spec, for a user who may only read. Return what could not be read."""
    unchecked = []
    try:
        limit_ranges = cluster.json("GET", namespaced("v1", "limitranges", namespace))["items"]
        for limit in (limit for each in limit_ranges for limit in each["spec"]["limits"]):
            for container in (*spec["containers"], *(spec.get("initContainers") or ())):
                _default_requests(container, limit.get("defaultRequest", {}) if limit["type"] == "Container" else {})
    except ApiError as error:
        unchecked.append(f"a LimitRange's default requests: {error}")
    if name := spec.get("priorityClassName"):
        try:
            path = f"/apis/scheduling.k8s.io/v1/priorityclasses/{quote(str(name), safe='')}"
            spec["priority"] = cluster.json("GET", path)["value"]
        except ApiError as error:
            unchecked.append(f"the priority of the class {printable(str(name))}: {error}")
    return unchecked


def _default_requests(container: dict[str, Any], defaults: dict[str, str]) -> None:
    """Add the default requests, except where the container has a limit, which then is its request."""
    resources = container["resources"] = container.get("resources") or {}
    resources["requests"] = _without(defaults, tuple(resources.get("limits") or ())) | (resources.get("requests") or {})
