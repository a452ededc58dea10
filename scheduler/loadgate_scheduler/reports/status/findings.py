"""What `status` finds. The field names are the JSON output; None means that it could not be told."""

from msgspec import field

from loadgate_scheduler.reports.nodes import Report


class Fault(Report):
    problem: str
    mend: str


class PolicyStatus(Report, kw_only=True):
    source: str
    name: str | None
    mode: str
    strategy: str
    autoscale: bool


class LeaderStatus(Report, kw_only=True):
    lease: str
    holder: str | None
    live: bool


class ReadingsStatus(Report, kw_only=True):
    fresh: int
    nodes: int  # that should have one


class RoutingStatus(Report, kw_only=True):
    scope: str  # labelled or all
    namespaces: list[str] | None = None  # those that are routed
    working: bool | None = None


class Status(Report, kw_only=True):
    ok: bool = True
    faults: list[Fault] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    policy: PolicyStatus | None = None
    leaders: dict[str, LeaderStatus] = field(default_factory=dict)  # annotator, scheduler
    scheduler: str | None = None
    scheduler_version: str | None = None
    api_server_version: str | None = None
    nodes: int = 0
    readings: dict[str, ReadingsStatus] = field(default_factory=dict)
    hot_nodes: int = 0  # by their readings alone
    tainted_nodes: int = 0
    learned_sizes: int | None = None  # workloads
    routing: RoutingStatus | None = None
    waiting_pods: list[str] | None = None  # for load
    stranded_pods: list[str] | None = None
    dependants: list[str] | None = None  # the workloads that name our scheduler

    def is_dead(self, role: str) -> bool:
        return role in self.leaders and not self.leaders[role].live

    def fault(self, problem: str, mend: str) -> None:
        self.ok = False
        self.faults.append(Fault(problem, mend))
