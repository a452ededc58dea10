"""Decides which scheduler a new pod gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Literal

from loadgate_policies.model.keys import DEFAULT_SCHEDULER, OUR_APP, ROUTING_LABEL
from loadgate_policies.model.pods import Pod

Scope = Literal["labelled", "all"]
_ROUTED = {"enabled": True, "disabled": False}


def turns_routing_off(before: str | None, after: str | None) -> bool:
    """Return whether this change of a namespace's routing label takes the namespace away from loadgate."""
    return before != after and (before == "enabled" or after == "disabled")


class Liveness(Enum):
    """Whether a scheduler is running, as far as its Lease tells."""

    LIVE = auto()
    DEAD = auto()  # its Lease has expired, or there is none
    UNKNOWN = auto()


class Route(StrEnum):
    ROUTED = auto()  # moved to loadgate's scheduler
    RESCUED = auto()  # moved from loadgate's scheduler, which is not running, to the default one
    LEFT = auto()  # left with the default scheduler, only because loadgate's is not known to be running
    UNCHANGED = auto()


@dataclass(frozen=True)
class Routing:
    scheduler: str
    scope: Scope

    def route(self, pod: Pod, namespace_labels: Mapping[str, str] | None, liveness: Liveness) -> Route:
        """Return what to do with the pod. `namespace_labels` is None until the namespaces have been listed."""
        # What the cluster and loadgate need in order to start must never depend on loadgate.
        if pod.node or pod.of_daemon_set or pod.namespace == "kube-system" or OUR_APP.items() <= pod.labels.items():
            return Route.UNCHANGED
        if pod.scheduler == self.scheduler:
            return Route.RESCUED if liveness is Liveness.DEAD else Route.UNCHANGED
        if pod.scheduler != DEFAULT_SCHEDULER or not self._is_routed(pod, namespace_labels):
            return Route.UNCHANGED
        return Route.ROUTED if liveness is Liveness.LIVE else Route.LEFT

    def new_scheduler(self, route: Route) -> str | None:
        return {Route.ROUTED: self.scheduler, Route.RESCUED: DEFAULT_SCHEDULER}.get(route)

    def _is_routed(self, pod: Pod, namespace_labels: Mapping[str, str] | None) -> bool:
        if (own := _ROUTED.get(pod.labels.get(ROUTING_LABEL, ""))) is not None:
            return own
        if namespace_labels is None:
            return False
        return _ROUTED.get(namespace_labels.get(ROUTING_LABEL, ""), self.scope == "all")
