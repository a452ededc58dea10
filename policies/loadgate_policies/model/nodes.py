"""A node, cut down to what decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loadgate_policies.model.keys import TAINT_KEY, release_of
from loadgate_policies.model.quantities import Resources

ZONE_LABEL = "topology.kubernetes.io/zone"


@dataclass(slots=True)
class Node:
    name: str
    capacity: Resources = field(default_factory=Resources)
    allocatable: Resources = field(default_factory=Resources)
    max_pods: int = 110
    devices: tuple[str, ...] = ()  # the extended resources that it has, such as GPUs
    # The annotations of every release of loadgate, by their short keys.
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    addresses: tuple[str, ...] = ()
    # Exactly as the API server gave them, because they are written back as a whole.
    taints: tuple[Mapping[str, str | None], ...] = ()
    cordoned: bool = False
    created: float = 0.0
    uid: str = ""
    version: str = ""

    def keys_of(self, release: str | None) -> list[str]:
        return [key for key in self.annotations if release_of(key) == release]

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE_LABEL)

    @property
    def is_discouraged(self) -> bool:
        """As by an autoscaler that means to remove it."""
        return any(taint.get("effect") == "PreferNoSchedule" for taint in self.taints)

    @property
    def has_our_taint(self) -> bool:
        return any(taint.get("key") == TAINT_KEY for taint in self.taints)
