"""The ConfigMaps in which the services publish what only they know, for the reports to read."""

from typing import Generic, Literal, TypeVar

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.objects import ObjectMeta, Wire, decode_metadata
from loadgate_cluster.api.sizes import config_maps
from loadgate_policies.load.departures import SharedDeparture
from loadgate_policies.model.keys import OUR_APP, field_manager
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.shadow import ShadowLog

_KEY = "status.json"
_LABELS = OUR_APP | {"app.kubernetes.io/component": "status"}
STATUS_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())
HEARTBEAT = 5.0
BYTES_A_SECOND = 20_000  # A larger status is written less often, to spare etcd.
_DEAD_AFTER = 12.0  # seconds past its time for the next write


class AnnotatorStatus(msgspec.Struct, rename="camel"):
    version: Literal[1] = 1
    errors: dict[str, str] = {}  # by metric, while its query keeps failing


class _Heartbeat(msgspec.Struct, rename="camel", kw_only=True):
    """Its times are Unix times by the API server's clock."""

    version: Literal[1] = 1
    next_write_by: float = 0.0

    def is_live(self, now: float) -> bool:
        return now <= self.next_write_by + _DEAD_AFTER


class ExtenderStatus(_Heartbeat, kw_only=True):
    host: str
    asked_at: float = 0.0  # when a scheduler last called the filter, or 0
    bypassed: bool = False  # True if the scheduler has placed a pod that was created after that
    complete: bool = True  # False if there are too many departures to publish them all in time
    departures: list[SharedDeparture] = []
    inferred: str = ""  # the inferred sizes of the pods in flight, in the format of the table of sizes
    holds: list[str] = []  # the uids of the pods whose move it holds room for


class MoverStatus(_Heartbeat, kw_only=True):
    halted: str | None = None  # why it moves nothing at all, apart from what its record shows
    stuck: dict[str, str] = {}  # what relief does about each hot node, or why nothing
    waits: dict[str, str] = {}  # those of them that are not due for relief yet


_NAMES: dict[type, str] = {
    AnnotatorStatus: "annotator-status",
    ExtenderStatus: "extender-status",
    ShadowLog: "shadow",
    MoverStatus: "mover-status",
    MoveLog: "moves",
}
T = TypeVar("T", bound=msgspec.Struct)


class StatusMap(Wire, frozen=True):
    metadata: ObjectMeta
    data: dict[str, str] | None = None

    def content(self, kind: type[T]) -> T | None:
        """Return what it holds, or None if it is empty or cannot be read."""
        try:
            return msgspec.json.decode((self.data or {}).get(_KEY, ""), type=kind)
        except (ValueError, RecursionError):
            return None


def decode_moves(data: bytes | msgspec.Raw) -> MoveLog:
    return msgspec.json.decode(data, type=StatusMap).content(MoveLog) or MoveLog()


def status_name(kind: type, release: str | None) -> str:
    return f"{field_manager(release)}-{_NAMES[kind]}"


def status_names(release: str | None) -> list[str]:
    return [status_name(kind, release) for kind in _NAMES]


class StatusStore(Generic[T]):
    """One such ConfigMap. The chart creates it empty. Without the chart, the first write creates it."""

    def __init__(self, cluster: Cluster, namespace: str, kind: type[T]) -> None:
        self._cluster, self._namespace, self._kind = cluster, namespace, kind
        self._version: dict[str, str] = {}
        self._once = logs.Once()

    def read(self, release: str | None) -> T | None:
        try:
            data = self._cluster.request("GET", self._path(release), timeout=10)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            self._version = {}
            return None
        found = msgspec.json.decode(data, type=StatusMap)
        self._version = {"resourceVersion": found.metadata.resource_version}
        return found.content(self._kind)

    def write(self, release: str | None, content: T) -> bool:
        """Write the content. Return False if that is forbidden, or if someone else has written since the last read."""
        metadata = {"name": status_name(self._kind, release), "labels": _LABELS, **self._version}
        data = {_KEY: msgspec.json.encode(content).decode()}
        try:
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
            stored = self._cluster.apply(self._path(release), body)
        except ApiError as error:
            if error.status in (403, 404):
                self._once.warning("cannot publish this service's status, so the reports know less", error=error)
            elif error.status != 409:
                raise
            return False
        self._version = {"resourceVersion": decode_metadata(stored).resource_version}
        return True

    def _path(self, release: str | None) -> str:
        return f"{config_maps(self._namespace)}/{status_name(self._kind, release)}"
