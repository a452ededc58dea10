"""A pod, cut down to what decisions need, and the workload that it belongs to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from loadgate_policies.model.quantities import Resource, Resources


class Workload(NamedTuple):
    """A namespace and a top-level owner. It outlives rollouts and a CronJob's runs."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Traits(NamedTuple):
    """What only matters until a pod has a node. Not kept for those that do, of which there may be 50,000."""

    labels: Mapping[str, str] = MappingProxyType({})
    resources: frozenset[str] = frozenset()  # those that it asks for
    # It has nothing by which the scheduler or another extender might prefer one node to another.
    indifferent: bool = False


NO_TRAITS = Traits()


@dataclass(slots=True)
class Pod:
    uid: str
    name: str = ""
    namespace: str = "default"
    workload: Workload = Workload("", "", "")  # noqa: RUF009 (a tuple)
    # Shared by replicas that should not share a node: those of one revision of a Deployment or a StatefulSet.
    siblings: str = ""
    requests: Resources = field(default_factory=Resources)
    declared: Mapping[Resource, float] | None = None  # what its annotations say that it will use
    traits: Traits = NO_TRAITS
    priority: int = 0
    of_daemon_set: bool = False
    ignored: bool = False
    scheduler: str = "default-scheduler"
    created: float | None = None
    node: str = ""
    bound: float | None = None
    gated: bool = False  # a scheduling gate holds it back
    stuck: bool = False  # it cannot start, as with a failing image pull
    started: float | None = None
    ended: float | None = None  # in the future for one that is being deleted and about to stop
    finished: bool = False
    # kube-scheduler's last word on why the pod is not placed.
    pending_message: str = ""
    nominated: str = ""  # the node that the scheduler tries first, and keeps room on

    @property
    def running(self) -> bool:
        return self.started is not None and self.ended is None and not self.finished


@dataclass(slots=True)
class Requested:
    """What some pods ask of their node."""

    cpu: float = 0.0
    memory: float = 0.0
    pods: int = 0

    def add(self, pod: Pod, times: int = 1) -> None:
        self.cpu += times * pod.requests.cpu
        self.memory += times * pod.requests.memory
        self.pods += times


# The owners whose pods kube-scheduler spreads over nodes by default.
SPREAD_KINDS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_CRON_RUN = re.compile(r"(.+)-[0-9]{8}")
_shared = lru_cache(maxsize=16384)(Workload)  # one object for all of a workload's pods


def lone_workload(namespace: str, pod_name: str) -> Workload:
    return Workload(namespace, "Pod", pod_name)


def workload_of(
    namespace: str, pod_name: str, kind: str, name: str, *, deployment_hash: str | None, rollout_hash: str | None
) -> Workload:
    """From the Pod alone: the kind and name in its controller reference, and the labels that tell its revision."""
    if kind == "Node":  # which owns all of its static pods
        return lone_workload(namespace, pod_name)
    if kind == "ReplicaSet":
        for owner, revision in (("Rollout", rollout_hash), ("Deployment", deployment_hash)):
            if revision and name.endswith(f"-{revision}"):
                return _shared(namespace, owner, name.removesuffix(f"-{revision}"))
    if kind == "Job" and (run := _CRON_RUN.fullmatch(name)):
        return _shared(namespace, "CronJob", run[1])
    return _shared(namespace, kind, name)
