"""The objects that a watch has reported, by key."""

import threading
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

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
