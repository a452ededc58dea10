"""Made-up Nodes and Pods."""

import time
from typing import Any

from loadgate_policies.model.readings import format_time

# What a made-up pod really uses, in cores. Without it, the pod uses its request.
USE_ANNOTATION = "lab.example/cpu-use"

Manifest = dict[str, Any]


def node(
    name: str,
    *,
    cpu: float = 16,
    memory: str = "64Gi",
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    addresses: tuple[str, ...] = (),
    **spec: Any,
) -> Manifest:
    resources = {"cpu": str(cpu), "memory": memory, "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **(labels or {})},
            "annotations": annotations or {},
        },
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(
    name: str,
    *,
    cpu: str = "100m",
    memory: str = "128Mi",
    use: float | None = None,
    metadata: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    """`spec` takes Kubernetes' own keys, such as schedulerName."""
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    annotations = {} if use is None else {USE_ANNOTATION: str(use)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations, **(metadata or {})},
        # No kubelet will confirm a deletion.
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0, **spec},
    }


def running(since: float | None = None) -> Manifest:
    """The status patch with which a kubelet reports a start."""
    return {"status": {"phase": "Running", "startTime": format_time(time.time() if since is None else since)}}
