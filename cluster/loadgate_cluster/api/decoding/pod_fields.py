"""The fields of a Pod that we read."""

from datetime import datetime

from loadgate_cluster.api.decoding.wire import Metadata, Quantities, Wire


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class PodMetadata(Metadata, frozen=True):
    namespace: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[Owner] | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class Requirements(Wire, frozen=True):
    requests: Quantities = None
    limits: Quantities = None


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None


class _Attraction(Wire, frozen=True):
    preferred_during_scheduling_ignored_during_execution: list[Wire] | None = None


class Affinity(Wire, frozen=True):
    node_affinity: _Attraction | None = None
    pod_affinity: _Attraction | None = None
    pod_anti_affinity: _Attraction | None = None

    @property
    def prefers(self) -> bool:
        kinds = filter(None, (self.node_affinity, self.pod_affinity, self.pod_anti_affinity))
        return any(kind.preferred_during_scheduling_ignored_during_execution for kind in kinds)


class _Volume(Wire, frozen=True):
    persistent_volume_claim: Wire | None = None
    ephemeral: Wire | None = None


class PodSpec(Wire, frozen=True):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Requirements | None = None
    overhead: Quantities = None
    node_name: str = ""
    priority: int | None = None
    scheduler_name: str = ""
    scheduling_gates: list[Wire] | None = None
    topology_spread_constraints: list[Wire] | None = None
    affinity: Affinity | None = None
    volumes: list[_Volume] | None = None
    resource_claims: list[Wire] | None = None


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Running(Wire, frozen=True):
    started_at: datetime | None = None


class _Terminated(_Running, frozen=True):
    finished_at: datetime | None = None


class _Waiting(Wire, frozen=True):
    reason: str = ""


class _ContainerState(Wire, frozen=True):
    waiting: _Waiting | None = None
    running: _Running | None = None
    terminated: _Terminated | None = None


class _ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: Requirements | None = None  # what it runs with
    allocated_resources: Quantities = None
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class PodStatus(Wire, frozen=True):
    phase: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    resize: str = ""  # up to 1.32
    conditions: list[Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class WirePod(Wire, frozen=True):
    metadata: PodMetadata | None = None
    spec: PodSpec | None = None
    status: PodStatus | None = None
