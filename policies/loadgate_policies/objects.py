"""Nodes and pods, cut down to what decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

IGNORE_ANNOTATION = "loadgate.io/ignore"
ZONE_LABEL = "topology.kubernetes.io/zone"


class Resources(NamedTuple):
    cpu: float = 0.0  # cores
    memory: float = 0.0  # bytes


@dataclass(slots=True)
class Node:
    name: str
    capacity: Resources = field(default_factory=Resources)
    allocatable: Resources = field(default_factory=Resources)
    max_pods: int = 110
    devices: tuple[str, ...] = ()  # the extended resources that it has, such as GPUs
    # Our annotations only, by the name after the prefix.
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    addresses: tuple[str, ...] = ()
    # Exactly as the API server gave them, because they are written back as a whole.
    taints: tuple[Mapping[str, str | None], ...] = ()
    cordoned: bool = False
    created: float = 0.0
    uid: str = ""
    version: str = ""


@dataclass(slots=True)
class Pod:
    uid: str
    name: str = ""
    namespace: str = "default"
    requests: Resources = field(default_factory=Resources)
    priority: int = 0
    of_daemon_set: bool = False
    ignored: bool = False
    scheduler: str = "default-scheduler"
    created: float | None = None
    node: str = ""
    bound: float | None = None
    started: float | None = None
    finished: bool = False
    # kube-scheduler's last word on why the pod is not placed.
    pending_message: str = ""
