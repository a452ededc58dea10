"""Names the workload that a pod belongs to, from the pod alone and with no request to the API server."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from loadgate_policies.model.keys import WORKLOAD_LABEL
from loadgate_policies.model.quantities import Resources


class Workload(NamedTuple):
    """A name that stays the same across rollouts, and across the runs of a recurring job."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


# These systems give each run or revision a new owner, and name the lasting thing in labels. The first match counts.
_NAMED_BY_LABELS = (
    ("Workload", (WORKLOAD_LABEL,)),
    ("KnativeService", ("serving.knative.dev/service",)),
    ("CronWorkflow", ("workflows.argoproj.io/cron-workflow",)),
    ("WorkflowTemplate", ("workflows.argoproj.io/workflow-template",)),
    ("ScaledJob", ("scaledjob.keda.sh/name",)),
    ("SparkApplication", ("spark-app-name", "spark-role")),
    ("TektonTask", ("tekton.dev/task",)),
    ("TektonTask", ("tekton.dev/pipeline", "tekton.dev/pipelineTask")),
    ("AirflowTask", ("dag_id", "task_id")),
)
_NAMING_LABELS = frozenset(keys[0] for _, keys in _NAMED_BY_LABELS)
# These controllers end the name of each run in its scheduled time. Argo labels the Workflow, but not its pods.
_SCHEDULED_RUNS = {
    "Job": ("CronJob", re.compile(r"(.+)-[0-9]{8}")),
    "Workflow": ("CronWorkflow", re.compile(r"(.+)-[0-9]{10}")),
}
_REVISION_LABELS = (("Rollout", "rollouts-pod-template-hash"), ("Deployment", "pod-template-hash"))

# The workloads of these kinds come back by a timetable, however long ago they last ran.
SCHEDULED_KINDS = frozenset({"CronJob", "CronWorkflow"})
_SERVICE_KINDS = frozenset(
    {"Deployment", "Rollout", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "KnativeService"}
)
# The workloads of these kinds are expected to run again. One of another kind may well have run only once.
LASTING_KINDS = _SERVICE_KINDS | SCHEDULED_KINDS | {kind for kind, _ in _NAMED_BY_LABELS}
# All the pods of such a workload come from one template, so they do the same work.
ONE_TEMPLATE_KINDS = _SERVICE_KINDS | {"Job", "CronJob", "ScaledJob"}
# The pods of these owners belong to a ReplicaSet, a StatefulSet or a Job.
REPLACING_KINDS = frozenset({"Deployment", "Rollout", "ReplicaSet", "StatefulSet", "Job", "CronJob"})

# The kinds of batch systems end like this, as do PyTorchJob, TaskRun, flyteworkflow and SparkApplication.
_BATCH_KIND = re.compile(r"(?i:workflow)$|(?:Job|Run|SparkApplication)$")
_BATCH_LABELS = frozenset({"spark-role", "volcano.sh/job-name"}) | (
    _NAMING_LABELS - {WORKLOAD_LABEL, "serving.knative.dev/service"}
)

_LONGEST_KIND, _LONGEST_NAME = 63, 253
_UNUSUAL = re.compile(r"[^\w.:@-]", re.ASCII)


def _plain(text: str, longest: int) -> str:
    """Return the text if it could name an object. An owner reference may hold any other, which gets a stand-in."""
    if 0 < len(text) <= longest and not _UNUSUAL.search(text):
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return f"{_UNUSUAL.sub('_', text[:40])}-{digest[:12]}"


def lone_workload(namespace: str, pod_name: str) -> Workload:
    return Workload(namespace, "Pod", pod_name)


_shared = lru_cache(maxsize=16384)(Workload)  # all of a workload's pods share one object


def owner_of(namespace: str, pod_name: str, kind: str, name: str, labels: Mapping[str, str]) -> Workload:
    """Name a pod's top-level owner from the kind and the name in its controller reference."""
    if kind == "Node":  # a Node owns all of its static pods, which have nothing else in common
        return lone_workload(namespace, pod_name)
    kind, name = _plain(kind, _LONGEST_KIND), _plain(name, _LONGEST_NAME)
    for owner, key in _REVISION_LABELS if kind == "ReplicaSet" else ():
        if (revision := labels.get(key)) and name.endswith(f"-{revision}"):
            return _shared(namespace, owner, name.removesuffix(f"-{revision}"))
    if kind in _SCHEDULED_RUNS and (run := _SCHEDULED_RUNS[kind][1].fullmatch(name)):
        return _shared(namespace, _SCHEDULED_RUNS[kind][0], run[1])
    return _shared(namespace, kind, name)


def workload_of(owner: Workload, labels: Mapping[str, str]) -> Workload:
    """Name a pod's workload by its labels, or else by its owner."""
    for kind, keys in () if _NAMING_LABELS.isdisjoint(labels) else _NAMED_BY_LABELS:
        if all(map(labels.get, keys)):
            return _shared(owner.namespace, kind, _plain(".".join(labels[key] for key in keys), _LONGEST_NAME))
    return owner


@lru_cache(maxsize=4096)
def role_of(workload: Workload, requests: Resources) -> Workload:
    """Name those of a workload's pods that have these requests. No object's name holds a #."""
    return workload._replace(name=f"{workload.name}#{requests.cpu:g},{requests.memory:.0f}")


def is_batch(owner: Workload, labels: Mapping[str, str]) -> bool:
    """Return whether the pod belongs to a Job or to a batch system."""
    return bool(_BATCH_KIND.search(owner.kind)) or not _BATCH_LABELS.isdisjoint(labels)
