"""Keeps a copy of a collection of objects: it lists them once, and can then follow them with a watch."""

import random
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster

T = TypeVar("T")

# The server ends each watch after this long, so a longer silence means that the connection is dead.
WATCH_SECONDS = 20
_GRACE = 5
_IDLE_READ = 0.002  # a read that took this long found no event waiting
_MAX_BACKOFF = 5.0
_RETRY_IF_FORBIDDEN = 30.0  # the wait after a 403, if the service can do without the permission

BOUND_PODS = "spec.nodeName!="
UNBOUND_PODS = "spec.nodeName="
UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"


def _ignore(_: object) -> None:
    pass


class _Subscriber(NamedTuple, Generic[T]):
    on_put: Callable[[T], None]
    on_drop: Callable[[T], None]
    on_missed: Callable[[T], None]
    on_added: Callable[[T], None]


class Store(Generic[T]):
    """A thread-safe cache of objects by key, which tells subscribers of changes. It holds only what `wants` accepts."""

    def __init__(self, key: Callable[[T], str], wants: Callable[[T], bool] = lambda _: True) -> None:
        self._key, self._wants = key, wants
        self.synced = threading.Event()  # set once a full list has arrived
        self._lock = threading.Lock()
        self._items: dict[str, T] = {}
        self._subscribers: list[_Subscriber[T]] = []

    def __len__(self) -> int:
        return len(self._items)

    def subscribe(
        self,
        on_put: Callable[[T], None] = _ignore,
        on_drop: Callable[[T], None] = _ignore,
        *,
        on_missed: Callable[[T], None] | None = None,
        on_added: Callable[[T], None] = _ignore,
    ) -> None:
        """Add callbacks, which run after each change on the thread that made it.

        `on_missed` replaces `on_drop` for an object whose deletion was not seen, and which a later list lacks.
        `on_added` gets each object that a watch saw appear, whether the store wants it or not.
        """
        self._subscribers.append(_Subscriber(on_put, on_drop, on_missed or on_drop, on_added))

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def all(self) -> list[T]:
        with self._lock:
            return list(self._items.values())

    def put(self, item: T, *, added: bool = False) -> None:
        for subscriber in self._subscribers if added else ():
            subscriber.on_added(item)
        if not self._wants(item):
            self.drop(item)
            return
        with self._lock:
            # Subscribers may hold the known copy, so storing an equal one would double the memory after a new list.
            if (known := self._items.get(key := self._key(item))) is not None and known == item:
                item = known
            self._items[key] = item
        for subscriber in self._subscribers:
            subscriber.on_put(item)

    def drop(self, item: T, *, missed: bool = False) -> None:
        with self._lock:
            known = self._items.pop(self._key(item), None) is not None
        for subscriber in self._subscribers if known else ():
            (subscriber.on_missed if missed else subscriber.on_drop)(item)

    def keep(self, keys: Collection[str]) -> None:
        """Finish a full list by dropping the objects that it lacked."""
        for item in self.all():
            if self._key(item) not in keys:
                self.drop(item, missed=True)
        self.synced.set()

    def swap(self, old: T, new: T) -> None:
        """Store what one of this process's own requests returned, unless the watch was faster. No callback runs."""
        with self._lock:
            if self._items.get(self._key(old)) == old:
                self._items[self._key(old)] = new


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Identity(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Header(msgspec.Struct):
    """The fields that are read from every event's object, which may also be a bookmark or an error."""

    metadata: _Identity
    code: int = 0
    message: str = ""


_event_decoder = msgspec.json.Decoder(_Event)
_header_decoder = msgspec.json.Decoder(_Header)


class Watching:
    """Runs a process's watches, each on a thread of its own, and holds their metrics."""

    def __init__(self, registry: CollectorRegistry | None = None, stopped: threading.Event | None = None) -> None:
        shared: dict[str, Any] = {"labelnames": ["resource"], "registry": registry}
        self.up = Gauge("loadgate_watch_up", "1 while the list or watch of a resource works.", **shared)
        self.lists = Counter("loadgate_watch_lists_total", "Full lists of a resource.", **shared)
        self.errors = Counter("loadgate_watch_errors_total", "Failed lists and watches.", **shared)
        self.stopped = stopped or threading.Event()
        self._started: set[Watch[Any]] = set()
        self._lock = threading.Lock()

    def follow(self, watch: "Watch[Any]") -> None:
        """Start the watch, unless it is running already."""
        with self._lock:
            if watch not in self._started:
                self._started.add(watch)
                threading.Thread(target=watch.run, args=(self,), name="watch", daemon=True).start()


class Watch(Store[T]):
    """A store that fills itself from the API server. It sends no request until `sync` is called."""

    def __init__(
        self,
        cluster: Cluster,
        watching: Watching | None,
        path: str,
        decode: Callable[[msgspec.Raw], T | None],
        key: Callable[[T], str],
        *,
        wants: Callable[[T], bool] = lambda _: True,
        fields: str = "",
        labels: str = "",
        batch_for: float = 0.0,
        name: str = "",
        if_forbidden: str = "",
    ) -> None:
        """Without `watching`, the collection is listed only once.

        `batch_for` is how many seconds of events are handled together, to save waking up for each one.
        `name` is for metrics and logs. With `if_forbidden`, a 403 is not a fault, and that message is logged once.
        """
        super().__init__(key, wants)
        self._cluster, self._watching, self._path, self._decode = cluster, watching, path, decode
        self._params = {key: text for key, text in (("fieldSelector", fields), ("labelSelector", labels)) if text}
        self._batch_for, self._resource = batch_for, name or path.rpartition("/")[2]
        self._if_forbidden, self._once = if_forbidden, logs.Once()
        self._version = ""
        self._has_failed = False

    @property
    def attempted(self) -> bool:
        """True once the first list has arrived or failed."""
        return self._has_failed or self.synced.is_set()

    def sync(self) -> bool:
        """Start following the collection, or list it if it is not to be followed. Return whether it is complete."""
        if self._watching:
            self._watching.follow(self)
        elif not self.synced.is_set():
            self._list(ahead=True)
        return self.synced.is_set()

    def listed(self) -> list[T]:
        """Sync, and return the objects."""
        self.sync()
        return self.all()

    def _list(self, *, ahead: bool = False) -> None:
        """Store a full list page by page, so that the old objects keep answering and no second copy is built."""
        keys, version = set(), ""
        for page in (self._cluster.pages_ahead if ahead else self._cluster.pages)(self._path, self._params):
            version = page.metadata.version
            for raw in page.items or ():
                if item := self._read(raw):
                    self.put(item)
                    # The key of the stored copy takes no more memory.
                    keys.add(self._key(self.get(self._key(item)) or item))
        self.keep(keys)
        self._version = version

    def run(self, watching: Watching) -> None:
        """List and watch until `watching` stops. After an error, wait a little and go on."""
        up, errors = partial(watching.up.labels, self._resource), watching.errors.labels(self._resource)
        up().set(0)
        failures, got_events = 0, True
        while not watching.stopped.is_set():
            try:
                if self._version and (failures or not got_events) and self._version_is_ahead():
                    logs.warning("resourceVersion has gone back, as after a restore of etcd", resource=self._resource)
                    self._version = ""
                if not self._version:
                    self._list()
                    watching.lists.labels(self._resource).inc()
                    logs.info("listed", resource=self._resource)
                got_events = self._follow(opened=lambda: up().set(1))
                failures, wait = 0, 0.1
            except Exception as error:
                if watching.stopped.is_set():
                    return
                failures, self._has_failed = failures + 1, True
                wait = min(0.25 * 2 ** min(failures, 8), _MAX_BACKOFF) * random.uniform(0.5, 1)
                status = error.status if isinstance(error, ApiError) else None
                if isinstance(error, ApiError) and status == 429:
                    wait = max(wait, error.retry_after)
                # 410 means that our version is too old, and 504 that it is ahead, as after a restore of etcd.
                if status in (410, 504, None):
                    self._version = ""
                if status == 403 and self._if_forbidden:
                    self._once.warning(self._if_forbidden, error=error)
                    watching.up.remove(self._resource)
                    wait = _RETRY_IF_FORBIDDEN
                elif status != 410:
                    up().set(0)
                    errors.inc()
                    topic = f"{self._resource} {status}"
                    logs.recurring("watch failed", topic, resource=self._resource, error=logs.describe(error))
            watching.stopped.wait(wait)

    def _version_is_ahead(self) -> bool:
        """Return whether the API server has yet to reach our version. A watch from there would stay silent."""
        newest = self._cluster.newest_version(self._path)
        return newest.isdecimal() and self._version.isdecimal() and int(newest) < int(self._version)

    def _follow(self, opened: Callable[[], None]) -> bool:
        """Watch until the server ends the watch. Return whether it sent anything, if only a bookmark."""
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        clock = self._cluster.clock
        idle_since, got_events = clock.monotonic(), False
        for line in self._cluster.lines(self._path, params, silence=WATCH_SECONDS + _GRACE, opened=opened):
            caught_up = clock.monotonic() - idle_since > _IDLE_READ
            event = _event_decoder.decode(line)
            header = _header_decoder.decode(event.object)
            if event.type == "ERROR":
                raise ApiError(f"the API server ended the watch: {header.message}", header.code)
            if event.type != "BOOKMARK":
                self._apply(event, header)
            self._version = header.metadata.resource_version
            if caught_up and self._batch_for:
                clock.sleep(self._batch_for)
            idle_since, got_events = clock.monotonic(), True
        return got_events

    def _apply(self, event: _Event, header: _Header) -> None:
        """Store a change. An object that cannot be read is dropped, because a new list would lack it too."""
        is_deleted = event.type == "DELETED"
        if item := self._read(event.object):
            if is_deleted:
                self.drop(item)
            else:
                self.put(item, added=event.type == "ADDED")
            return
        # The header alone decodes to an empty object with the same key. If it does not, `run` lists again.
        empty = self._decode(msgspec.Raw(msgspec.json.encode(header)))
        if empty and (known := self.get(self._key(empty))):
            self.drop(known, missed=not is_deleted)

    def _read(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decode(raw)
        except ValueError as error:
            logs.recurring("skipped an unreadable object", self._resource, resource=self._resource, error=error)
            return None
