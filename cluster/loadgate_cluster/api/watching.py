"""List, then watch: follow bookmarks, list again on 410, and give up on a connection that goes silent."""

import random
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod

T = TypeVar("T")


def _ignore(_: object) -> None:
    pass


class Store(Generic[T]):
    """Safe to read from any thread. The callbacks run on the thread that feeds it, after the change."""

    def __init__(
        self,
        key: Callable[[T], str],
        *,
        wants: Callable[[T], bool] = lambda _: True,
        on_put: Callable[[T], None] = _ignore,
        on_drop: Callable[[T], None] = _ignore,
        on_missed: Callable[[T], None] | None = None,
    ) -> None:
        """An object that it no longer `wants` counts as dropped.

        `on_missed` replaces `on_drop` for an object that went unseen, and is only missing from a later list.
        """
        self.key = key
        self.synced = threading.Event()  # a full list has arrived
        self._wants, self._on_put, self._on_drop = wants, on_put, on_drop
        self._on_missed = on_missed or on_drop
        self._lock = threading.Lock()
        self._items: dict[str, T] = {}

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    def all(self) -> list[T]:
        with self._lock:
            return list(self._items.values())

    def put(self, item: T) -> None:
        if not self._wants(item):
            self.drop(item)
            return
        with self._lock:
            self._items[self.key(item)] = item
        self._on_put(item)

    def drop(self, item: T) -> None:
        if self._remove(item):
            self._on_drop(item)

    def keep(self, keys: Collection[str]) -> None:
        """After a full list: drop what it lacks."""
        for item in self.all():
            if self.key(item) not in keys and self._remove(item):
                self._on_missed(item)
        self.synced.set()

    def swap(self, old: T, new: T) -> None:
        """Note what a request of our own returned, unless the watch got there first. No callback runs."""
        with self._lock:
            if self._items.get(self.key(old)) == old:
                self._items[self.key(old)] = new

    def _remove(self, item: T) -> bool:
        with self._lock:
            return self._items.pop(self.key(item), None) is not None


def node_key(node: Node) -> str:
    return node.name


def pod_key(pod: Pod) -> str:
    """Not its name: a StatefulSet's next pod has the same one."""
    return pod.uid


# The server ends each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 20
_GRACE = 5
_BLOCKED = 0.002  # a read that took this long found nothing waiting
_MAX_BACKOFF = 5.0
_ASK_AGAIN = 30.0  # for a right that we can do without

BOUND_PODS = "spec.nodeName!="
LIVE_PODS = f"{BOUND_PODS},status.phase!=Succeeded,status.phase!=Failed"
UNBOUND_PODS = "spec.nodeName="
NOMINATED_PODS = f"{UNBOUND_PODS},status.nominatedNodeName!="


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


class _Health:
    def __init__(self, registry: CollectorRegistry) -> None:
        shared: dict[str, Any] = {"labelnames": ["resource"], "registry": registry}
        self.up = Gauge("loadgate_watch_up", "1 while the list or watch of a resource works.", **shared)
        self.lists = Counter("loadgate_watch_lists_total", "Full lists of a resource.", **shared)
        self.errors = Counter("loadgate_watch_errors_total", "Failed lists and watches.", **shared)


class Watch(Generic[T]):
    def __init__(
        self,
        cluster: Cluster,
        path: str,
        decode: Callable[[msgspec.Raw], T | None],
        store: Store[T],
        *,
        fields: str = "",
        labels: str = "",
        on_added: Callable[[T], None] | None = None,
        gather: float = 0.0,
        name: str = "",
        without_right: str = "",
    ) -> None:
        """`on_added` is told of objects that the watch itself saw enter the selection, not of those in a list.

        `gather` is the seconds to let events gather once caught up, where waking for each costs more than handling it.
        `name` is for metrics and logs. With `without_right`, a 403 is no fault, and that is said once.
        """
        self._cluster, self._path, self._decode, self.store = cluster, path, decode, store
        self._on_added, self._gather = on_added, gather
        self._params = {key: text for key, text in (("fieldSelector", fields), ("labelSelector", labels)) if text}
        self._resource = name or path.rpartition("/")[2]
        self._without_right, self._once = without_right, logs.Once()
        self._version = ""

    def list(self, *, ahead: bool = False) -> None:
        """Objects reach the store page by page, so the old state keeps answering and no second copy is built."""
        keys, version = set(), ""
        for page in (self._cluster.pages_ahead if ahead else self._cluster.pages)(self._path, self._params):
            version = page.metadata.version
            for raw in page.items or ():
                if item := self._read(raw):
                    keys.add(self.store.key(item))
                    self.store.put(item)
        self.store.keep(keys)
        self._version = version

    def run(self, health: _Health, stop: threading.Event) -> None:
        up, errors = partial(health.up.labels, self._resource), health.errors.labels(self._resource)
        up().set(0)
        failures = 0
        while not stop.is_set():
            try:
                if not self._version:
                    self.list()
                    health.lists.labels(self._resource).inc()
                    logs.info("listed", resource=self._resource)
                self._follow(opened=lambda: up().set(1))
                failures, wait = 0, 0.1
            except Exception as error:
                if stop.is_set():
                    return
                failures += 1
                wait = min(0.25 * 2 ** min(failures, 8), _MAX_BACKOFF) * random.uniform(0.5, 1)
                status = error.status if isinstance(error, ApiError) else None
                if isinstance(error, ApiError) and status == 429:
                    wait = max(wait, error.retry_after)
                # 410: our version is too old. 504: it is ahead of the server's, as after a restore of etcd.
                if status in (410, 504, None):
                    self._version = ""
                if status == 403 and self._without_right:
                    self._once.warning(self._without_right, error=error)
                    health.up.remove(self._resource)
                    wait = _ASK_AGAIN
                elif status != 410:
                    up().set(0)
                    errors.inc()
                    topic = f"{self._resource} {status}"
                    logs.recurring("watch failed", topic, resource=self._resource, error=logs.describe(error))
            stop.wait(wait)

    def _follow(self, opened: Callable[[], None]) -> None:
        params: dict[str, str | int] = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        lines = self._cluster.lines(self._path, params, silence=WATCH_SECONDS + _GRACE, opened=opened)
        idle_since = time.monotonic()
        for line in lines:
            caught_up = time.monotonic() - idle_since > _BLOCKED
            event = _event_decoder.decode(line)
            header = _header_decoder.decode(event.object)
            if event.type == "ERROR":
                raise ApiError(f"the API server ended the watch: {header.message}", header.code)
            if event.type != "BOOKMARK" and (item := self._read(event.object)):
                if event.type == "ADDED" and self._on_added:
                    self._on_added(item)
                (self.store.drop if event.type == "DELETED" else self.store.put)(item)
            self._version = header.metadata.resource_version
            if caught_up and self._gather:
                time.sleep(self._gather)
            idle_since = time.monotonic()

    def _read(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decode(raw)
        except ValueError as error:
            logs.recurring("skipped an unreadable object", self._resource, resource=self._resource, error=error)
            return None


class Watching:
    """Runs all of a process's watches, each on a thread of its own."""

    def __init__(self, registry: CollectorRegistry, stop: threading.Event) -> None:
        self._health, self._stop = _Health(registry), stop
        self._started: set[Watch[Any]] = set()

    def follow(self, watch: Watch[Any]) -> bool:
        """Start it, unless it runs already. Returns whether its store has had a full list."""
        if watch not in self._started:
            self._started.add(watch)
            threading.Thread(target=watch.run, args=(self._health, self._stop), name="watch", daemon=True).start()
        return watch.store.synced.is_set()
