"""What the router decides from: the namespaces, the nodes' resources, the versions, and the pods that it has routed."""

from collections import Counter, deque
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import NODES, PODS, ApiError, namespaced
from loadgate_cluster.api.objects import ObjectMeta, decode_labels, decode_node
from loadgate_cluster.api.pods import decode_pod, names_default_scheduler
from loadgate_cluster.api.watching import UNBOUND_PODS, Watch
from loadgate_cluster.runtime.leases import Lease
from loadgate_cluster.runtime.service import Service
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.pods import Pod
from loadgate_policies.routing import Abilities, Obstacle, ReplacementLoops, Route, Routing

_MOST_SUSPECTS = 20


class _Devices(NamedTuple):
    node: str
    names: tuple[str, ...]


class _NewPod(NamedTuple):
    pod: Pod
    names_default_scheduler: bool


@lru_cache(maxsize=64)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names


def _decode_devices(raw: msgspec.Raw) -> _Devices:
    node = decode_node(raw)
    return _Devices(node.name, _shared(node.devices))


def _decode_new_pod(raw: msgspec.Raw) -> _NewPod:
    pod = decode_pod(raw)
    return _NewPod(pod, pod.scheduler == DEFAULT_SCHEDULER and names_default_scheduler(raw))


class Decisions:
    def __init__(self, service: Service, routing: Routing, abilities: Abilities, lease: Lease) -> None:
        """Add the watches and the tasks to the service."""
        self._cluster, self._routing, self._abilities, self._lease = service.cluster, routing, abilities, lease
        cluster, watching = service.cluster, service.watching
        self._namespaces = Watch[ObjectMeta](cluster, watching, "/api/v1/namespaces", decode_labels, attrgetter("name"))
        forbidden = "cannot watch nodes, so no pod that requests a device is routed"
        self._nodes = Watch[_Devices](
            cluster, watching, NODES, _decode_devices, attrgetter("node"), gather=1, if_forbidden=forbidden
        )
        self.pending = Watch[_NewPod](
            cluster,
            watching,
            PODS,
            _decode_new_pod,
            lambda new: new.pod.uid,
            wants=lambda new: new.pod.scheduler == routing.scheduler,
            fields=UNBOUND_PODS,
            gather=0.05,
        )
        self._loops, self._suspects = ReplacementLoops(), deque[Pod](maxlen=_MOST_SUSPECTS)
        self._listed: dict[str, tuple[str, ...]] = {}  # by node, for those that have any
        self._counts = Counter[str]()
        abilities.listed_resources = self._counts
        self._nodes.subscribe(self._note_devices, lambda each: self._note_devices(_Devices(each.node, ())))
        self.pending.subscribe(on_added=self._note_new_pod)
        service.every(5, "reading the API server's version", self._read_version)
        service.every(0.2, "looking for replaced pods", self._check_suspects)
        matches = "0 while no pod is routed, because the scheduler's minor version is not the API server's."
        service.gauge("loadgate_router_version_matches", matches, lambda: not abilities.versions_differ)
        for watch in (self._namespaces, self._nodes, self.pending):
            watch.sync()

    def is_ready(self) -> bool:
        return self._namespaces.synced.is_set() and self._nodes.attempted and bool(self._abilities.api_server_version)

    def decide(self, pod: Pod, names_default: bool) -> tuple[Route, Obstacle | None]:
        labels = (self._namespaces.get(pod.namespace) or ObjectMeta()).labels or {}
        obstacle = self._abilities.obstacle_to(pod) or (Obstacle.NAMES_DEFAULT_SCHEDULER if names_default else None)
        if self._loops.is_looping(pod, self._cluster.clock.monotonic()):
            obstacle = obstacle or Obstacle.REPLACED_BY_OPERATOR
        known = labels if labels or self._namespaces.synced.is_set() else None
        return self._routing.route(pod, known, self._lease.liveness(), obstacle), obstacle

    def _read_version(self) -> None:
        abilities, differed = self._abilities, self._abilities.versions_differ
        abilities.api_server_version = self._cluster.json("GET", "/version", timeout=5)["gitVersion"]
        if abilities.versions_differ and not differed:
            message = (
                "no pod is routed, because the scheduler's minor version is not the API server's; upgrade the release"
            )
            logs.error(message, scheduler=abilities.scheduler_version, apiserver=abilities.api_server_version)

    def _note_devices(self, devices: _Devices) -> None:
        before = self._listed.pop(devices.node, ())
        if devices.names:
            self._listed[devices.node] = devices.names
        if before != devices.names:
            self._counts.update(devices.names)
            self._counts -= Counter(before)

    def _note_new_pod(self, new: _NewPod) -> None:
        is_ours = new.pod.scheduler == self._routing.scheduler
        if is_ours and (earlier := self._loops.note_routed(new.pod, self._cluster.clock.monotonic())):
            self._suspects.append(earlier)

    def _check_suspects(self) -> None:
        while self._suspects:
            pod = self._suspects.popleft()
            params = {"fieldSelector": f"metadata.name={pod.name}"}
            with suppress(ApiError):
                if all(
                    decode_pod(raw).terminating
                    for raw in self._cluster.items(namespaced("v1", "pods", pod.namespace), params)
                ):
                    self._loops.note_replaced(pod, self._cluster.clock.monotonic())
