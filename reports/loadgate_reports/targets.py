"""Fetches a pod or a workload from the cluster, by the name that a user would give kubectl."""

from typing import NamedTuple
from urllib.parse import quote

from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_cluster.api.pods import decode_pod, decode_wire_pod, pod_from_manifest, to_pod
from loadgate_cluster.api.watching import UNFINISHED_PODS
from loadgate_cluster.api.workloads import collection_of
from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.workloads import Workload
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
    """The object that the user named."""

    kind: str
    name: str


class FetchedWorkload(NamedTuple):
    """A workload's pods, and what could be read of the workload itself."""

    pods: list[Pod]
    template: Pod | None
    wanted: int | None  # replicas
    failure: str | None  # why its controller cannot make pods
    unchecked: list[str]  # what could not be read, and why


def parse_target(text: str) -> Target:
    """Parse NAME for a pod, or KIND/NAME as in deploy/web and deployment.apps/web."""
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


def fetch_pod(cluster: Cluster, namespace: str, name: str) -> Pod:
    try:
        return decode_pod(cluster.request("GET", f"{namespaced('v1', 'pods', namespace)}/{quote(name, safe='')}"))
    except ApiError as error:
        if error.status in (400, 404):
            raise _missing(Target("Pod", name), namespace) from None
        raise


def fetch_workload(cluster: Cluster, namespace: str, target: Target) -> FetchedWorkload:
    """Fetch a workload and its pods. The pods are enough, so the object itself may be gone or forbidden."""
    try:
        found = cluster.json("GET", f"{collection_of(target.kind, namespace)}/{quote(target.name, safe='')}")
    except ApiError as error:
        if error.status in (403, 404) and (pods := _pods_of(cluster, namespace, target, {})):
            return FetchedWorkload(pods, None, None, None, [f"the {target.kind} itself: {error}"])
        raise (_missing(target, namespace) if error.status in (400, 404) else error) from None
    pods = _pods_of(cluster, namespace, target, (found["spec"].get("selector") or {}).get("matchLabels") or {})
    conditions = found.get("status", {}).get("conditions") or ()
    failure = next((each.get("message") for each in conditions if each["type"] == "ReplicaFailure"), None)
    template = pod_from_manifest(raw) if (raw := template_of(target.kind, found)) and raw.get("spec") else None
    if template:
        template.namespace = namespace
        template.set_owner(Workload(namespace, *target))
    return FetchedWorkload(pods, template, found["spec"].get("replicas"), failure, [])


def _pods_of(cluster: Cluster, namespace: str, target: Target, labels: dict[str, str]) -> list[Pod]:
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    params, pods = {"fieldSelector": UNFINISHED_PODS, "labelSelector": selector}, []
    for raw in cluster.items(namespaced("v1", "pods", namespace), params):
        # A namespace may hold most of the cluster, so a cheap test comes first. A pod's JSON holds its owner's name.
        if target.name.encode() in bytes(raw):
            wire = decode_wire_pod(raw)
            pod, owners = to_pod(wire), wire.metadata.owner_references if wire.metadata else None
            is_owned = any((owner.kind, owner.name) == target for owner in owners or ())
            if is_owned or pod.owner == Workload(namespace, *target):
                pods.append(pod)
    return pods
