"""Decides which scheduler a new pod gets. A pod is routed only if loadgate's can place it as well as the default."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Literal

from cachetools import TTLCache

from loadgate_policies.model.constraints import POD_GROUP, POD_LEVEL_RESOURCES, RESOURCE_CLAIMS
from loadgate_policies.model.keys import DEFAULT_SCHEDULER, OUR_APP, ROUTING_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.workloads import ONE_TEMPLATE_KINDS

Scope = Literal["labelled", "all"]
HandBack = Literal["scheduler_down", "lost_room"]  # why a pending pod is given back to the default scheduler
_POD_LEVEL_RESOURCES_FROM = 1, 34  # the first version in which that feature gate is on by default


def turns_routing_off(before: str | None, after: str | None) -> bool:
    """Return whether this change of a namespace's routing label takes the namespace away from loadgate."""
    return before != after and (before == "enabled" or after == "disabled")


def minor_version(version: str | None) -> tuple[int, int] | None:
    """Return the first two numbers of a Kubernetes version such as v1.34.3-eks-1, or None if it has none."""
    found = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", version or "")
    return (int(found[1]), int(found[2])) if found else None


class Liveness(Enum):
    """Whether a scheduler is running, as far as its Lease tells."""

    LIVE = auto()
    DEAD = auto()  # its Lease has expired, or there is none
    UNKNOWN = auto()


class Route(StrEnum):
    """What the router does with a new pod."""

    ROUTED = auto()  # moved to loadgate's scheduler
    RESCUED = auto()  # moved from loadgate's scheduler to the default one, because loadgate's is not running
    LEFT = auto()  # left with the default scheduler, only because loadgate's is not known to be running
    UNSUITED = auto()  # given to the default scheduler because of an `Obstacle`
    UNCHANGED = auto()


class Obstacle(StrEnum):
    """Why a pod goes to the default scheduler although its labels or its spec ask for loadgate's."""

    VERSION = auto()
    RESOURCE_CLAIMS = auto()
    POD_GROUP = auto()
    UNLISTED_RESOURCE = auto()
    FEATURE = auto()
    NAMES_DEFAULT_SCHEDULER = auto()
    REPLACED_BY_OPERATOR = auto()
    WOULD_PREEMPT = auto()
    HANDED_BACK = auto()


OBSTACLE_WORDS = {
    Obstacle.VERSION: "loadgate's scheduler has another minor version than the API server",
    Obstacle.RESOURCE_CLAIMS: "it needs resource claims, and two schedulers could allocate one device twice",
    Obstacle.POD_GROUP: "it is in a pod group, which needs a single scheduler",
    Obstacle.UNLISTED_RESOURCE: "it requests a resource that no node lists",
    Obstacle.FEATURE: "it uses a scheduling feature that loadgate's scheduler lacks",
    Obstacle.NAMES_DEFAULT_SCHEDULER: "its manifest names the default scheduler",
    Obstacle.REPLACED_BY_OPERATOR: "its operator keeps replacing routed pods",
    Obstacle.WOULD_PREEMPT: "it may preempt, and the nodes have too little room for it",
    Obstacle.HANDED_BACK: "it replaces a pod that loadgate's scheduler could not place",
}


@dataclass
class Abilities:
    """What loadgate's scheduler supports in this cluster. A version that is not known is None."""

    scheduler_version: str | None = None
    api_server_version: str | None = None
    feature_gates: str = ""  # as in the scheduler's flag
    listed_resources: Container[str] = field(default_factory=set)  # the extended resources that some node has
    served_by_claims: Container[str] = frozenset()  # those for which the scheduler may create a resource claim

    @property
    def versions_differ(self) -> bool:
        ours, theirs = minor_version(self.scheduler_version), minor_version(self.api_server_version)
        return bool(ours and theirs) and ours != theirs

    def obstacle_to(self, pod: Pod) -> Obstacle | None:
        rules = pod.constraints
        if self.versions_differ:
            return Obstacle.VERSION
        if RESOURCE_CLAIMS in rules.features or any(name in self.served_by_claims for name in rules.devices):
            return Obstacle.RESOURCE_CLAIMS
        if POD_GROUP in rules.features:
            return Obstacle.POD_GROUP
        if not all(name in self.listed_resources for name in rules.devices):
            return Obstacle.UNLISTED_RESOURCE
        compares_taints = any(each.operator not in ("", "Equal", "Exists") for each in rules.tolerations)
        if compares_taints or (POD_LEVEL_RESOURCES in rules.features and not self._has_pod_level_resources):
            return Obstacle.FEATURE
        return None

    @property
    def _has_pod_level_resources(self) -> bool:
        if given := re.findall(r"\bPodLevelResources=(\w+)", self.feature_gates):
            return bool(given[-1].lower() == "true")
        version = minor_version(self.scheduler_version or self.api_server_version)
        return version is not None and version >= _POD_LEVEL_RESOURCES_FROM


class ReplacementLoops:
    """Notices an operator that keeps replacing its pods because they were routed.

    Some operators write `schedulerName: default-scheduler` into their pods, and at once delete any pod that differs
    from what they wrote. Their service then never starts. A new pod does not show this, because the API server fills in
    the same name for every pod that names no scheduler.

    `note_routed` and `note_replaced` may each be called from one thread, and `is_looping` from any.
    """

    _REPLACEMENTS_IN_A_LOOP, _MAX_OWNERS = 3, 10_000
    # A pod that is replaced at once may still take its grace period to stop, which operators set to minutes.
    _SHORT_LIFE = 300.0
    _BETWEEN_REPLACEMENTS, _NOT_ROUTED_FOR = 1800.0, 86400.0

    def __init__(self, clock: Callable[[], float]) -> None:
        # All three are by owner.
        self._newest_pod = TTLCache[str, Pod](self._MAX_OWNERS, self._SHORT_LIFE, clock)
        self._replacements = TTLCache[str, int](self._MAX_OWNERS, self._BETWEEN_REPLACEMENTS, clock)
        self._looping = TTLCache[str, bool](self._MAX_OWNERS, self._NOT_ROUTED_FOR, clock)

    def is_looping(self, pod: Pod) -> bool:
        return pod.siblings in self._looping

    def note_routed(self, pod: Pod) -> Pod | None:
        """Note a new pod of loadgate's scheduler. Return its owner's previous pod, if that one is still young.

        If that pod turns out to have been deleted, pass it to `note_replaced`.
        """
        if not pod.siblings or pod.batch or pod.owner.kind in ONE_TEMPLATE_KINDS:
            return None  # Kubernetes' own controllers do not compare a pod with its template.
        previous = self._newest_pod.get(pod.siblings)
        self._newest_pod[pod.siblings] = pod
        return previous

    def note_replaced(self, pod: Pod) -> None:
        count = self._replacements[pod.siblings] = self._replacements.get(pod.siblings, 0) + 1
        if count >= self._REPLACEMENTS_IN_A_LOOP:
            self._looping[pod.siblings] = True


class HandBacks:
    """Decides which of our pending pods to hand back, and keeps their replacements from being routed."""

    # Every router sees the same events. By this time each has noted that the replacement is not to be routed.
    _ROUTERS_AGREE_AFTER = 0.5
    _NOT_ROUTED_FOR, _MAX_OWNERS = 60.0, 10_000
    # If the webhook is not called, a replacement may name loadgate's scheduler again. This keeps that loop slow.
    _LEAST_AGE = 20.0

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._preempting: dict[str, Pod] = {}  # by uid
        self._lost_room: dict[str, tuple[Pod, float]] = {}  # by uid, each with the time of its loss
        self._not_routed = TTLCache[str, bool](self._MAX_OWNERS, self._NOT_ROUTED_FOR, clock)  # by owner

    def set_pending(self, pod: Pod) -> None:
        if pod.nominated and pod.pending_message and not pod.has_our_nomination:
            self._preempting[pod.uid] = pod
        else:
            self._preempting.pop(pod.uid, None)

    def drop_pending(self, pod: Pod) -> None:
        self._preempting.pop(pod.uid, None)
        self._lost_room.pop(pod.uid, None)

    def note_binding(self, theirs: Pod, has_lost_its_room: Callable[[Pod], bool]) -> None:
        """Note that another scheduler has bound a pod, perhaps into the room that a pod of ours has evicted for."""
        for pod in self._preempting.values():
            if pod.nominated == theirs.node and pod.priority > theirs.priority and has_lost_its_room(pod):
                self._lost_room.setdefault(pod.uid, (pod, self._clock()))
                if pod.siblings:
                    self._not_routed[pod.siblings] = True

    def replaces_one(self, pod: Pod) -> bool:
        return pod.siblings in self._not_routed

    def due(self, stranded: Iterable[Pod], now: float) -> list[tuple[Pod, HandBack]]:
        """Return the pods to hand back. `stranded` has those whose scheduler has been down for long enough."""
        due: list[tuple[Pod, HandBack]] = [
            (pod, "scheduler_down")
            for pod in stranded
            if not (pod.gated or pod.terminating or pod.finished) and now - (pod.created or 0) >= self._LEAST_AGE
        ]
        agreed_on = self._clock() - self._ROUTERS_AGREE_AFTER
        return due + [(pod, "lost_room") for pod, since in self._lost_room.values() if since <= agreed_on]


@dataclass(frozen=True)
class Routing:
    """The routing settings: the name of loadgate's scheduler, and which namespaces are routed to it."""

    scheduler: str
    scope: Scope

    def route(
        self,
        pod: Pod,
        namespace_labels: Mapping[str, str] | None,
        liveness: Liveness,
        obstacle: Obstacle | None = None,
        *,
        is_paused: bool = False,
    ) -> Route:
        """Return what to do with the pod. `namespace_labels` is None until the namespaces have been listed."""
        if pod.node or pod.namespace == "kube-system":
            return Route.UNCHANGED
        if pod.scheduler == self.scheduler:
            return Route.RESCUED if liveness is Liveness.DEAD else Route.UNSUITED if obstacle else Route.UNCHANGED
        # What the cluster and loadgate need in order to start must never depend on loadgate.
        if pod.of_daemon_set or OUR_APP.items() <= pod.labels.items():
            return Route.UNCHANGED
        if is_paused or pod.scheduler != DEFAULT_SCHEDULER or not self.selects(pod, namespace_labels):
            return Route.UNCHANGED
        if obstacle:
            return Route.UNSUITED
        return Route.ROUTED if liveness is Liveness.LIVE else Route.LEFT

    def new_scheduler(self, route: Route) -> str | None:
        if route is Route.ROUTED:
            return self.scheduler
        return DEFAULT_SCHEDULER if route in (Route.RESCUED, Route.UNSUITED) else None

    def selects(self, pod: Pod, namespace_labels: Mapping[str, str] | None) -> bool:
        """Return whether the labels ask for the pod to be routed. Either one can turn routing off."""
        if namespace_labels is None:
            return False
        said = {labels.get(ROUTING_LABEL) for labels in (pod.labels, namespace_labels)}
        return "disabled" not in said and ("enabled" in said or self.scope == "all")
