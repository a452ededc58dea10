"""A pod, cut down to what decisions need."""

from dataclasses import dataclass, field

from loadgate_policies.model.quantities import Resources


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
