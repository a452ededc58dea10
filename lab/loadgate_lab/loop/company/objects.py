"""Turns the company's pools and workloads into Kubernetes objects for one arm.

Namespaces, pools and zones start with the arm's name, so that no selector or spread domain reaches another arm.
"""

from collections.abc import Iterator

from loadgate_cluster.api.client import namespaced
from loadgate_lab import manifests
from loadgate_lab.loop.company.generator import RESERVED, SIDECAR_REQUESTS, SIDECAR_USE, ZONES, Company, Workload
from loadgate_lab.loop.side_by_side import NODE_POOL_LABEL, Arm, Shape
from loadgate_lab.manifests import Manifest
from loadgate_policies.model.nodes import ZONE_LABEL
from loadgate_policies.model.quantities import Resources

APP_LABEL = "app"
_SIDECAR = "istio-proxy"
_ISTIO_VOLUMES = {
    "workload-socket": {},
    "credential-socket": {},
    "workload-certs": {},
    "istio-envoy": {"medium": "Memory"},
    "istio-data": {},
}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
_STORAGE = {"storage": "100Gi"}


def node_shapes(company: Company) -> list[Shape]:
    """Deal each pool's nodes to the zones. The system uses the CPU that is reserved for it."""
    return [
        Shape(
            int(pool.size.cpu),
            own_cpu=RESERVED.cpu / pool.size.cpu,
            zone=ZONES[index % len(ZONES)],
            pool=pool.name,
            memory=pool.size.memory,
            reserved=RESERVED,
        )
        for pool in company.pools
        for index in range(pool.nodes)
    ]


def collection_of(workload: Workload, arm: Arm) -> str:
    version = "batch/v1" if workload.kind == "CronJob" else "apps/v1"
    return namespaced(version, f"{workload.kind.lower()}s", arm.own(workload.namespace))


def objects_of(workload: Workload, arm: Arm, hour: float) -> Iterator[tuple[str, Manifest]]:
    """Yield the workload's objects as they are at this hour, each with the path of its collection."""
    namespace, template = arm.own(workload.namespace), _template(workload, arm)

    def named(spec: Manifest) -> Manifest:
        return {"metadata": {"name": workload.name}, "spec": spec}

    spec: Manifest = {"selector": _selector(workload), "template": template}
    if workload.kind in ("Deployment", "StatefulSet"):
        spec["replicas"] = workload.replicas_at(hour)
    if workload.kind == "StatefulSet":
        claim = {"metadata": {"name": "data"}, "spec": _CLAIM | {"resources": {"requests": _STORAGE}}}
        spec |= {"serviceName": workload.name, "volumeClaimTemplates": [claim]}
        for ordinal in range(workload.replicas):
            zone = arm.own(ZONES[ordinal % len(ZONES)])
            yield "/api/v1/persistentvolumes", _volume(namespace, f"data-{workload.name}-{ordinal}", zone)
    if workload.schedule:
        job = {"parallelism": workload.replicas, "completions": workload.replicas, "template": template}
        spec = {"schedule": workload.schedule.cron, "jobTemplate": {"spec": job}}
    yield collection_of(workload, arm), named(spec)

    if workload.budget:
        budget = {"selector": _selector(workload), "maxUnavailable": 1}
        yield namespaced("policy/v1", "poddisruptionbudgets", namespace), named(budget)
    if hpa := workload.hpa:
        target = {"type": "Utilization", "averageUtilization": round(100 * hpa.target)}
        scaling = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name},
            "minReplicas": hpa.least,
            "maxReplicas": hpa.most,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        }
        yield namespaced("autoscaling/v2", "horizontalpodautoscalers", namespace), named(scaling)


def job_of(cron_job: Manifest, scheduled: float) -> Manifest:
    """Return the Job that the CronJob controller would create for this time, in seconds since the epoch."""
    name, uid = cron_job["metadata"]["name"], cron_job["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": uid, "controller": True}
    metadata = {"name": f"{name}-{scheduled // 60:.0f}", "ownerReferences": [owner | {"blockOwnerDeletion": True}]}
    return {"metadata": metadata, "spec": cron_job["spec"]["jobTemplate"]["spec"]}


def _selector(workload: Workload) -> Manifest:
    return {"matchLabels": {APP_LABEL: workload.name}}


def _quantities(amounts: Resources) -> dict[str, str]:
    return {"cpu": f"{amounts.cpu * 1000:.0f}m", "memory": f"{amounts.memory / 2**20:.0f}Mi"}


def _template(workload: Workload, arm: Arm) -> Manifest:
    """The main container starts idle, and gets its share of the load at the next step of the day."""
    requests = _quantities(workload.requests)
    limits = {resource: requests[resource] for resource in workload.limited}
    template = arm.template({**requests, "limits": limits, "use": 0, "memory_use": workload.peak_use.memory})
    metadata, spec = template["metadata"], template["spec"]
    metadata["labels"] = {APP_LABEL: workload.name}
    if workload.pool:
        spec["nodeSelector"] = {NODE_POOL_LABEL: arm.own(workload.pool)}
    if workload.kind == "DaemonSet":
        spec["priorityClassName"] = "system-node-critical"
    if workload.schedule:
        spec["restartPolicy"] = "Never"
        metadata["annotations"][manifests.DURATION_ANNOTATION] = str(workload.schedule.lasts * arm.minute)
    if workload.sidecar:
        metadata["annotations"] |= {
            f"{manifests.USE_ANNOTATION}.{_SIDECAR}": str(SIDECAR_USE.cpu),
            f"{manifests.MEMORY_USE_ANNOTATION}.{_SIDECAR}": str(SIDECAR_USE.memory),
        }
    spec |= sidecar_and_rules(workload)
    return template


def sidecar_and_rules(workload: Workload) -> Manifest:
    """Return the parts of a pod's spec that hold the workload's sidecar, its emptyDirs and its rules of placement."""
    spec: Manifest = {}
    empty_dirs: Manifest = {"tmp": {}} if workload.tmp_volume else {}
    if workload.sidecar:
        sidecar = {"name": _SIDECAR, "image": "pause", "restartPolicy": "Always"}
        spec["initContainers"] = [sidecar | {"resources": {"requests": _quantities(SIDECAR_REQUESTS)}}]
        empty_dirs |= _ISTIO_VOLUMES
    if workload.zone_spread:
        spread = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": workload.zone_spread}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": _selector(workload)}]
    if workload.host_anti_affinity:
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": _selector(workload)}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return spec | {"volumes": [{"name": name, "emptyDir": source} for name, source in empty_dirs.items()]}


def _volume(namespace: str, claim: str, zone: str) -> Manifest:
    """Return a volume in one zone that is reserved for a claim. The real controller binds the two."""
    name, in_zone = f"{namespace}-{claim}", {"key": ZONE_LABEL, "operator": "In", "values": [zone]}
    spec = {
        "capacity": _STORAGE,
        "csi": {"driver": "disk.lab.example", "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
    }
    return {"metadata": {"name": name}, "spec": _CLAIM | spec}
