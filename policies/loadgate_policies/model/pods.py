"""The fields of a Pod that loadgate's rules need, and the workload that a pod belongs to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from loadgate_policies.model.constraints import Constraints
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.quantities import Resource, Resources


class Workload(NamedTuple):
    """A pod's top-level owner. It stays the same across rollouts and across the runs of a CronJob."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(slots=True)
class Pod:
    """A pod, with or without a node."""

    uid: str
    name: str = ""
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    workload: Workload = Workload("", "", "")  # noqa: RUF009 (a tuple)
    # This is equal for the pods that are kept apart, which are those of one controller. For other pods it is empty.
    siblings: str = ""
    requests: Resources = field(default_factory=Resources)
    declared: Mapping[Resource, float] | None = None  # what its annotations say that it will use
    constraints: Constraints = field(default_factory=Constraints)
    priority: int = 0
    of_daemon_set: bool = False
    ignored: bool = False
    scheduler: str = DEFAULT_SCHEDULER
    created: float | None = None
    node: str = ""
    bound: float | None = None
    gated: bool = False  # a scheduling gate holds it back
    stuck: bool = False  # it cannot start, as when its image cannot be pulled
    started: float | None = None
    ended: float | None = None  # in the future for a pod that is terminating and about to stop
    terminating: bool = False
    finished: bool = False
    pending_message: str = ""  # kube-scheduler's latest explanation of why the pod has no node
    nominated: str = ""  # the node that the scheduler tries first, and keeps room on

    @property
    def running(self) -> bool:
        return self.started is not None and self.ended is None and not self.finished


class Requested(NamedTuple):
    """The sum of the requests of the pods on one node."""

    cpu: float = 0.0
    memory: float = 0.0
    pods: int = 0


def sum_requests(pods: Iterable[Pod]) -> Requested:
    """Add up requests as kube-scheduler does. A pod counts until it has finished, even if it is terminating."""
    cpu, memory, count = 0.0, 0.0, 0
    for pod in pods:
        if not pod.finished:
            cpu, memory, count = cpu + pod.requests.cpu, memory + pod.requests.memory, count + 1
    return Requested(cpu, memory, count)


_CRON_RUN = re.compile(r"(.+)-[0-9]{8}")
_shared = lru_cache(maxsize=16384)(Workload)  # all of a workload's pods share one object


def lone_workload(namespace: str, pod_name: str) -> Workload:
    return Workload(namespace, "Pod", pod_name)


def workload_of(
    namespace: str, pod_name: str, kind: str, name: str, *, deployment_hash: str | None, rollout_hash: str | None
) -> Workload:
    """Name a pod's workload from its controller reference and its revision labels, with no request to the API."""
    if kind == "Node":  # a Node owns all of its static pods, which have nothing else in common
        return lone_workload(namespace, pod_name)
    if kind == "ReplicaSet":
        for owner, revision in (("Rollout", rollout_hash), ("Deployment", deployment_hash)):
            if revision and name.endswith(f"-{revision}"):
                return _shared(namespace, owner, name.removesuffix(f"-{revision}"))
    if kind == "Job" and (run := _CRON_RUN.fullmatch(name)):
        return _shared(namespace, "CronJob", run[1])
    return _shared(namespace, kind, name)
