"""The fields of a Pod that loadgate's rules need."""

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from loadgate_policies.model.constraints import RESOURCE_CLAIMS, Constraints
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, PLACEHOLDER_LABELS
from loadgate_policies.model.quantities import Resource, Resources
from loadgate_policies.model.workloads import (
    ONE_TEMPLATE_KINDS,
    REPLACING_KINDS,
    Workload,
    is_batch,
    role_of,
    workload_of,
)

NEVER = -math.inf
NO_LIMITS = Resources(math.inf, math.inf)
_NO_WORKLOAD = Workload("", "", "")


class WaitNotes(NamedTuple):
    """What a pod's status and annotations tell about its wait. Unlike a process's memory, they outlast a restart."""

    pending_since: float | None = None  # when it was first turned down, for any reason
    refused_at: float | None = None  # when load first kept it from a node, if that was later
    recalled_to: str = ""  # the node that an extender last nominated it to
    recalled_at: float = NEVER


class EvictionMarks(NamedTuple):
    """What a pod's annotations and volumes say about evicting it."""

    protection: str = ""  # why it must not be evicted, in words
    protected_for: float = math.inf  # the seconds after its start for which that holds
    cost: int = 0  # of pods that would do as well, the one with the lowest goes
    empty_dirs: tuple[str, ...] = ()  # those whose data a replacement may miss, by name


class Release(NamedTuple):
    """What a pod that relief has released from its ReplicaSet carries, so that anyone can give it back."""

    template_hash: str
    until: float
    replica_set: str
    replica_set_uid: str


_NO_NOTES, NO_MARKS = WaitNotes(), EvictionMarks()


@dataclass(slots=True)
class Pod:
    """A pod, with or without a node."""

    uid: str
    name: str = ""
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: Workload = _NO_WORKLOAD  # its top-level controller, or the pod itself if it has none
    workload: Workload = _NO_WORKLOAD  # the same, unless its labels name something that outlasts the owner
    batch: bool = False  # it belongs to a Job or to a batch system
    # This is equal for the pods that are kept apart, which are those of one controller. For other pods it is empty.
    siblings: str = ""
    requests: Resources = field(default_factory=Resources)
    limits: Resources = NO_LIMITS  # infinite unless all of its containers have one
    declared: Mapping[Resource, float] | None = None  # what its annotations say that it will use
    constraints: Constraints = field(default_factory=Constraints)
    claims: tuple[str, ...] = ()  # the names of its PersistentVolumeClaims
    priority: int = 0
    never_preempts: bool = False
    of_daemon_set: bool = False
    ignored: bool = False
    eviction: EvictionMarks = NO_MARKS
    release: Release | None = None  # A released pod keeps its owner, and has no siblings.
    scheduler: str = DEFAULT_SCHEDULER
    created: float | None = None
    node: str = ""
    bound: float | None = None  # when a scheduler gave it its node, by the API server's clock
    addresses: str = ""  # its IP addresses with commas between them, unless it is on the host's network
    gated: bool = False  # a scheduling gate holds it back
    stuck: bool = False  # it cannot start, as when its image cannot be pulled
    ready: bool = False
    trouble: str = ""  # why one of its containers does not run, such as ImagePullBackOff
    started: float | None = None
    restarted: float = NEVER  # when a container last started again; infinite while one is down
    ended: float | None = None  # in the future for a pod that is terminating and about to stop
    terminating: bool = False
    finished: bool = False
    pending_message: str = ""  # kube-scheduler's latest explanation of why the pod has no node
    nominated: str = ""  # the node that the scheduler tries first, and keeps room on
    # This is set only for a pod that has no node, and that a scheduler has turned down or an extender has annotated.
    wait: WaitNotes = _NO_NOTES

    @property
    def running(self) -> bool:
        return self.started is not None and self.ended is None and not self.finished

    @property
    def crashing(self) -> bool:
        return self.restarted == math.inf

    @property
    def steady_since(self) -> float:
        """Since when all of its containers have run without a break. It is infinite if they do not all run."""
        return math.inf if self.started is None else max(self.started, self.restarted)

    @property
    def role(self) -> Workload:
        """The name of the pods that share this one's size. A workload of several templates has one for each request."""
        workload = self.workload
        is_alone = workload.kind == "Pod" and not self.siblings
        return workload if is_alone or workload.kind in ONE_TEMPLATE_KINDS else role_of(workload, self.requests)

    @property
    def resources_digest(self) -> str:
        """A short text that changes with the pod's requests and limits."""
        return _digest(self.requests, self.limits)

    @property
    def has_claims(self) -> bool:
        """True if the pod has a volume claim or a resource claim."""
        return bool(self.claims) or RESOURCE_CLAIMS in self.constraints.features

    @property
    def is_placeholder(self) -> bool:
        """True for a pod that only tells an autoscaler to keep or add a node."""
        return self.priority < 0 and PLACEHOLDER_LABELS.items() <= self.labels.items()

    @property
    def can_be_handed_back(self) -> bool:
        """True if the pod's controller replaces it at no cost when it is deleted before it has a node."""
        return self.owner.kind in REPLACING_KINDS

    @property
    def concerns_other_extenders(self) -> bool:
        """True if the pod has a device or a claim, for which a cluster may have another extender."""
        return self.has_claims or bool(self.constraints.devices)

    @property
    def has_our_nomination(self) -> bool:
        """True if an extender nominated the pod. Any other nomination is the scheduler's, as after a preemption."""
        return bool(self.nominated) and self.nominated == self.wait.recalled_to

    def set_owner(self, owner: Workload) -> None:
        """Set the owner, and what follows from it and from the pod's labels."""
        self.owner, self.workload, self.batch = owner, workload_of(owner, self.labels), is_batch(owner, self.labels)


@lru_cache(maxsize=4096)
def _digest(requests: Resources, limits: Resources) -> str:
    return f"{zlib.crc32(' '.join(f'{amount:.12g}' for amount in (*requests, *limits)).encode()):08x}"


class Requested(NamedTuple):
    """The sum of the requests of the pods on one node."""

    cpu: float = 0.0
    memory: float = 0.0
    pods: int = 0
    other: Mapping[str, float] = MappingProxyType({})  # of every resource but CPU and memory

    def plus(self, pod: Pod, replicas: int) -> "Requested":
        other = dict(self.other)
        for name, amount in pod.constraints.other_requests.items():
            other[name] = other.get(name, 0.0) + replicas * amount
        cpu, memory = pod.requests
        return Requested(self.cpu + replicas * cpu, self.memory + replicas * memory, self.pods + replicas, other)


def sum_requests(pods: Iterable[Pod]) -> Requested:
    """Add up requests as kube-scheduler does. A pod counts until it has finished, even if it is terminating."""
    cpu, memory, count, other = 0.0, 0.0, 0, dict[str, float]()
    for pod in pods:
        if not pod.finished:
            cpu, memory, count = cpu + pod.requests.cpu, memory + pod.requests.memory, count + 1
            for name, amount in pod.constraints.other_requests.items():
                other[name] = other.get(name, 0.0) + amount
    return Requested(cpu, memory, count, other) if other else Requested(cpu, memory, count)
