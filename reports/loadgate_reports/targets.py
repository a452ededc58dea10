"""A pod or a workload in the cluster, by the name that a user gives kubectl."""

from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_cluster.api.pods import to_constrained
from loadgate_cluster.api.workloads import collection_of
from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.model.constraints import ConstrainedPod
from loadgate_policies.model.pods import Workload
from loadgate_policies.policy.fields import suggestion
from loadgate_reports.manifests import template_of

_SHORT_NAMES = {
    "Pod": "po",
    "Node": "no",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
    "CronJob": "cj",
    "Rollout": "ro",
}
_KINDS = {word: kind for kind, short in _SHORT_NAMES.items() for word in (short, kind.lower(), f"{kind.lower()}s")}


class Target(NamedTuple):
    kind: str
    name: str


class Fetched(NamedTuple):
    """A workload."""

    pods: list[ConstrainedPod]
    template: ConstrainedPod | None
    wanted: int | None  # replicas
    failure: str | None  # why its controller cannot make pods
    unchecked: list[str]


def parse_target(text: str) -> Target:
    """NAME for a pod, or KIND/NAME as in deploy/web and deployment.apps/web."""
    word, _, name = text.rpartition("/")
    kind = _KINDS.get(word.lower().partition(".")[0] or "pod")
    if kind is None:
        raise BadInput(f"cannot explain the kind {quoted(word)}; {suggestion(word, [*map(str.lower, _SHORT_NAMES)])}")
    if not name.strip("."):
        raise BadInput(f"give the name of a {kind.lower()}")
    return Target(kind, name)


def _missing(target: Target, namespace: str) -> Failure:
    return Failure(
        f"no {target.kind.lower()} {quoted(target.name)} in namespace {quoted(namespace)}; name another with -n"
    )


def fetch_pod(cluster: Cluster, namespace: str, name: str) -> ConstrainedPod:
    try:
        return to_constrained(cluster.json("GET", f"{namespaced('v1', 'pods', namespace)}/{quote(name, safe='')}"))
    except ApiError as error:
        if error.status in (400, 404):
            raise _missing(Target("Pod", name), namespace) from None
        raise


def fetch_workload(cluster: Cluster, namespace: str, target: Target) -> Fetched:
    """Its pods tell most of it, so the object itself may be gone, or closed to us."""
    pods = _pods_of(cluster, namespace, target)
    try:
        found = cluster.json("GET", f"{collection_of(target.kind, namespace)}/{quote(target.name, safe='')}")
    except ApiError as error:
        if pods and error.status in (403, 404):
            return Fetched(pods, None, None, None, [f"the {target.kind} itself: {error}"])
        raise (_missing(target, namespace) if error.status in (400, 404) else error) from None
    conditions = found.get("status", {}).get("conditions") or ()
    failure = next((each.get("message") for each in conditions if each["type"] == "ReplicaFailure"), None)
    template = to_constrained(raw) if (raw := template_of(target.kind, found)) and raw.get("spec") else None
    if template:
        template.pod.namespace, template.pod.workload = namespace, Workload(namespace, *target)
    return Fetched(pods, template, found["spec"].get("replicas"), failure, [])


def _pods_of(cluster: Cluster, namespace: str, target: Target) -> list[ConstrainedPod]:
    params, pods = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}, []
    for raw in cluster.items(namespaced("v1", "pods", namespace), params):
        # A cheap test first, since a namespace may hold most of the cluster. An owner's name is in its pods'.
        if target.name.encode() in bytes(raw):
            manifest: Any = msgspec.json.decode(raw)
            owners = [Target(each["kind"], each["name"]) for each in manifest["metadata"].get("ownerReferences", ())]
            subject = to_constrained(manifest)
            if target in owners or subject.pod.workload == Workload(namespace, *target):
                pods.append(subject)
    return pods
