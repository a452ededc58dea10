"""A manifest's pod as the API server would admit it. We ask by a dry run, and do without if we may not."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import quote

from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_cluster.api.workloads import KINDS, collection_of
from loadgate_cluster.subjects.manifests import Manifest, template_of
from loadgate_policies.errors import BadInput, printable
from loadgate_policies.model.constraints import ConstrainedPod

_STRICT_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
# What the server wrote into an object that was exported from it.
_SERVER_METADATA = ("uid", "resourceVersion", "managedFields", "creationTimestamp", "deletionTimestamp", "namespace")
_JOB_LABELS = re.compile(r"(batch\.kubernetes\.io/)?(controller-uid|job-name)")
# A refusal that is not the manifest's fault: of our rights, of the dry run, or for want of quota or another object.
_NOT_ITS_FAULT = re.compile(
    r"cannot create resource|support dry run|exceeded quota|not found|was found|being terminated"
)
_FIELD = re.compile(r"\b(?:spec|metadata)(?:\.\w+|\[\w+\])+|(?<=unknown field \")\w+")


class Refused(BadInput):
    """The API server would not take the manifest."""


class Admitted(NamedTuple):
    subject: ConstrainedPod
    unchecked: list[str]  # for people


def admit(manifest: Manifest, cluster: Cluster) -> Admitted:
    namespace = manifest.namespace or cluster.namespace
    pod = _pod_of(manifest)
    try:
        with suppress(ApiError):  # the pod's own dry run checks most of it
            _check_workload(manifest, cluster, namespace)
        made = _dry_run(manifest, cluster, namespaced("v1", "pods", namespace), pod, manifest.template_path)
        return Admitted(manifest.subject(made, namespace), [])
    except ApiError as error:
        cause = f"the manifest's validity, routing and what admission would add, since a dry run failed: {error}"
    unchecked = [cause, *_admit_by_reading(pod["spec"], cluster, namespace)]
    return Admitted(manifest.subject(pod, namespace), unchecked)


def _check_workload(manifest: Manifest, cluster: Cluster, namespace: str) -> None:
    """What a sketch of a manifest leaves out, and says nothing of its pods, is filled in first."""
    kind = manifest.kind
    if kind == "Pod":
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
        spec["selector"] = {"matchLabels": metadata["labels"]}
    _dry_run(manifest, cluster, collection_of(kind, namespace), workload, ())


def _pod_of(manifest: Manifest) -> dict[str, Any]:
    """As the workload's controller would make it."""
    template = deepcopy(template_of(manifest.kind, manifest.typed))
    metadata = _without(template.get("metadata"), (*_SERVER_METADATA, "name")) | {"generateName": "loadgate-"}
    pod: dict[str, Any] = _without(template, ("status",)) | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    if claims := manifest.typed["spec"].get("volumeClaimTemplates"):
        names = [(claim.get("metadata") or {}).get("name") for claim in claims]
        volumes = [volume for volume in pod["spec"].get("volumes") or () if volume.get("name") not in names]
        pod["spec"]["volumes"] = volumes + [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]
    return pod


def _without(mapping: dict[str, Any] | None, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in (mapping or {}).items() if key not in keys}


def _dry_run(manifest: Manifest, cluster: Cluster, path: str, body: object, at: tuple[str, ...]) -> Any:
    """`at` is where the body stands in the manifest's workload."""
    try:
        return cluster.json("POST", path, body, params=_STRICT_DRY_RUN)
    except ApiError as error:
        if error.status not in (400, 403, 422) or (error.status != 422 and _NOT_ITS_FAULT.search(error.detail)):
            raise
        field = _FIELD.search(error.detail)
        keys = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", field[0] if field else "")]
        raise Refused(f"{manifest.locate(*at, *keys)}: the API server would refuse it: {error.detail}") from None


def _admit_by_reading(spec: dict[str, Any], cluster: Cluster, namespace: str) -> list[str]:
    """The two additions that matter most, which read rights can tell. Returns what even those could not."""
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
    """A limit without a request is the request already."""
    resources = container["resources"] = container.get("resources") or {}
    resources["requests"] = _without(defaults, tuple(resources.get("limits") or ())) | (resources.get("requests") or {})
