"""List, then watch: follow bookmarks, list again on 410, and give up on a connection that goes silent."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec
from prometheus_client import Counter, Gauge

from loadgate_cluster import logs
from loadgate_cluster.client import ApiError, Cluster

# The server ends each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 20
_GRACE = 5
_BLOCKED = 0.002  # a read that took this long found nothing waiting
_MAX_BACKOFF = 5.0

BOUND_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
UNBOUND_PODS = "spec.nodeName="

_UP = Gauge("loadgate_watch_up", "1 while the list or watch of a resource works.", ["resource"])
_LISTS = Counter("loadgate_watch_lists_total", "Full lists of a resource.", ["resource"])
_ERRORS = Counter("loadgate_watch_errors_total", "Failed lists and watches.", ["resource"])


class _Identified(Protocol):
    @property
    def uid(self) -> str: ...


T = TypeVar("T", bound=_Identified)


@dataclass(frozen=True, kw_only=True)
class Sink(Generic[T]):
    put: Callable[[T], None]
    drop: Callable[[T], None]
    # After a full list: the uids that exist.
    keep: Callable[[set[str]], None]
    # An object that the watch saw enter the selection, before it is put.
    added: Callable[[T], None] | None = None
    # Seconds to let events gather once caught up. Waking for each costs more than handling it.
    gather: float = 0.0


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Header(msgspec.Struct):
    metadata: _Version
    code: int = 0
    message: str = ""


_event_decoder = msgspec.json.Decoder(_Event)
_header_decoder = msgspec.json.Decoder(_Header)


class Watch(Generic[T]):
    def __init__(
        self,
        cluster: Cluster,
        path: str,
        decode: Callable[[msgspec.Raw], T],
        sink: Sink[T],
        *,
        fields: str = "",
        labels: str = "",
    ) -> None:
        self._cluster, self._path, self._decode, self._sink = cluster, path, decode, sink
        self._params = {key: text for key, text in (("fieldSelector", fields), ("labelSelector", labels)) if text}
        self._resource = path.rpartition("/")[2]
        self._version = ""
        self.synced = threading.Event()
        self._up, self._errors = _UP.labels(self._resource), _ERRORS.labels(self._resource)

    def start(self, stop: threading.Event) -> None:
        threading.Thread(target=self._run, args=(stop,), name=f"watch {self._resource}", daemon=True).start()

    def list(self) -> None:
        """Objects reach the sink page by page, so the old state keeps answering and no second copy is built."""
        uids, version = set(), ""
        for page in self._cluster.pages(self._path, self._params):
            version = page.metadata.version
            for raw in page.items or ():
                if item := self._read(raw):
                    uids.add(item.uid)
                    self._sink.put(item)
        self._sink.keep(uids)
        self._version = version
        _LISTS.labels(self._resource).inc()
        self.synced.set()

    def _run(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            try:
                if not self._version:
                    self.list()
                    logs.info("listed", resource=self._resource)
                self._follow()
                failures, wait = 0, 0.1
            except Exception as error:
                failures += 1
                wait = min(0.25 * 2 ** min(failures, 8), _MAX_BACKOFF) * random.uniform(0.5, 1)
                status = error.status if isinstance(error, ApiError) else None
                if isinstance(error, ApiError) and status == 429:
                    wait = max(wait, error.retry_after)
                # 410: our version is too old. 504: it is ahead of the server's, as after a restore of etcd.
                if status in (410, 504, None):
                    self._version = ""
                if status != 410:
                    self._up.set(0)
                    self._errors.inc()
                    topic = f"{self._resource} {status}"
                    logs.recurring("watch failed", topic, resource=self._resource, error=logs.describe(error))
            stop.wait(wait)

    def _follow(self) -> None:
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        lines = self._cluster.lines(self._path, params, silence=WATCH_SECONDS + _GRACE, opened=lambda: self._up.set(1))
        idle_since = time.monotonic()
        for line in lines:
            caught_up = time.monotonic() - idle_since > _BLOCKED
            event = _event_decoder.decode(line)
            header = _header_decoder.decode(event.object)
            if event.type == "ERROR":
                raise ApiError(f"the API server ended the watch: {header.message}", header.code)
            if event.type != "BOOKMARK" and (item := self._read(event.object)):
                if event.type == "ADDED" and self._sink.added:
                    self._sink.added(item)
                (self._sink.drop if event.type == "DELETED" else self._sink.put)(item)
            self._version = header.metadata.resource_version
            if caught_up and self._sink.gather:
                time.sleep(self._sink.gather)
            idle_since = time.monotonic()

    def _read(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decode(raw)
        except ValueError as error:
            logs.recurring("skipped an unreadable object", self._resource, resource=self._resource, error=error)
            return None
