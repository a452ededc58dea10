"""Builds Nodes and Pods as large as a managed cluster's: about 10 KiB and 6 KiB of JSON, with managed fields."""

import random
import time
from collections.abc import Iterator, Sequence

from loadgate_lab import manifests
from loadgate_lab.loop.company.generator import make_company
from loadgate_lab.loop.company.objects import APP_LABEL, sidecar_and_rules
from loadgate_lab.manifests import Manifest
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.readings import format_time

# The name of a scheduler that is not running, so that its pods stay as they were created.
NOBODY = "nobody"
REPLICAS = 10  # of each Deployment, among the bound pods
REVISION = "5d8f7c9b64"


def node_name(index: int) -> str:
    return f"ip-10-{index // 250}-{index % 250}-1.eu-west-1.compute.internal"


def node(index: int, annotations: dict[str, str] | None = None) -> Manifest:
    labels = {ZONE_LABEL: f"zone-{index % 3}"} | {f"example.com/label-{n}": f"value-{index % 7}" for n in range(18)}
    others = {f"example.com/annotation-{n}": "x" * 60 for n in range(5)}
    manifest = manifests.node(node_name(index), labels=labels, annotations=others | (annotations or {}))
    since = format_time(time.time())
    manifest["status"] |= {
        "conditions": [
            {"type": kind, "status": str(kind == "Ready"), "lastHeartbeatTime": since, "message": "kubelet is posting"}
            for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
        ],
        "images": [
            {"names": [f"registry.example/team/app-{n}@sha256:{n:064}", f"registry.example/team/app-{n}:1.2.3"]}
            for n in range(40)
        ],
    }
    return manifest


def pod(name: str, namespace: str, *, size: int, volumes: Sequence[Manifest] = (), **spec: object) -> Manifest:
    """Return a Pod. `size` picks one of many requests, so that no cache gains from all pods being alike."""
    labels = {f"example.com/label-{n}": f"value-{size % 50}" for n in range(8)}
    metadata = {"namespace": namespace, "labels": labels, "annotations": {"example.com/config": "x" * 400}}
    manifest = manifests.pod(name, cpu=f"{20 + size % 97}m", memory=f"{64 + size % 89}Mi", metadata=metadata)
    config_maps = [{"name": f"v{n}", "configMap": {"name": f"c{n}"}} for n in range(3)]
    manifest["spec"] |= spec | {"volumes": [*config_maps, *volumes]}
    manifest["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{n}", "value": "x" * 30} for n in range(18)],
        "volumeMounts": [{"name": f"v{n}", "mountPath": f"/etc/c{n}"} for n in range(3)],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}},
    }
    return manifest


def replica(manifest: Manifest, deployment: str) -> Manifest:
    owned, metadata = manifests.replica_of(deployment, REVISION), manifest["metadata"]
    return manifest | {"metadata": metadata | owned | {"labels": metadata["labels"] | owned["labels"]}}


def bound_pods(indices: range, nodes: int) -> Iterator[Manifest]:
    """Yield replicas whose sidecars, volumes and rules of placement are those of the company's Deployments in turn."""
    kinds = [each for each in make_company(1).workloads if each.kind == "Deployment"]
    for index in indices:
        name = f"app-{(number := index // REPLICAS)}"
        spec = sidecar_and_rules(kinds[number % len(kinds)]._replace(name=name))
        spec |= {"nodeName": node_name(index % nodes), "schedulerName": NOBODY}
        manifest = pod(f"{name}-{REVISION}-{index:05}", "kube-public", size=number, **spec)
        manifest["metadata"]["labels"][APP_LABEL] = name
        yield replica(manifest, name)


def cpu_of(index: int) -> float:
    """Return the node's CPU load, between 10% and 72%, so that a few nodes are hot."""
    return random.Random(index).uniform(0.1, 0.72)
