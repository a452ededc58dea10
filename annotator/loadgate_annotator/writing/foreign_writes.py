"""Notices when someone else keeps writing this release's annotations, as a second release without a name does."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter

from loadgate_cluster import logs
from loadgate_cluster.clock import Clock
from loadgate_policies.model.nodes import Node
from loadgate_policies.policy.schema import Policy

_OURS_KEPT = 4  # the watch may be this many of the annotator's own patches behind
# An edit by hand, or the last write of a former leader, is no cause for a warning.
_TIMES, _WITHIN = 3, 3600.0
_WARNING = "someone else keeps writing our annotations; give a second release's policy a name, or use --leader-elect"


@dataclass(slots=True)
class _History:
    """The recent writes to one node. Each is known by the hash of the readings that it left."""

    seen: int
    ours: tuple[int, ...] = ()
    foreign: int = 0
    first_foreign: float = -math.inf


class ForeignWrites:
    def __init__(
        self, policy: Callable[[], Policy], leading: Callable[[], bool], clock: Clock, registry: CollectorRegistry
    ) -> None:
        self._policy, self._leading, self._clock = policy, leading, clock
        self._lock = threading.Lock()
        self._keys: frozenset[str] = frozenset()
        self._nodes: dict[str, _History] = {}
        self._writes = Counter(
            "loadgate_foreign_writes_total", "Changes to the readings that another program made.", registry=registry
        )

    def expect(self, node: Node, annotations: Mapping[str, str | None]) -> None:
        """Note a patch that the annotator is about to send."""
        with self._lock:
            history = self._history(node)
            ours = self._hash({**node.annotations, **annotations})
            if ours not in history.ours:
                history.ours = (ours, *history.ours)[:_OURS_KEPT]

    def see(self, node: Node) -> None:
        with self._lock:
            history = self._history(node)
            before, history.seen = history.seen, self._hash(node.annotations)
            if history.seen == before or history.seen in history.ours or not self._leading():
                return
            self._writes.inc()
            if self._clock.monotonic() - history.first_foreign > _WITHIN:
                history.foreign, history.first_foreign = 0, self._clock.monotonic()
            history.foreign += 1
            if history.foreign >= _TIMES:
                logs.recurring(_WARNING, node=node.name)

    def forget(self, node: Node) -> None:
        with self._lock:
            self._nodes.pop(node.name, None)

    def _history(self, node: Node) -> _History:
        if self._keys != self._policy().metric_keys:
            self._keys, self._nodes = self._policy().metric_keys, {}
        return self._nodes.setdefault(node.name, _History(self._hash(node.annotations)))

    def _hash(self, annotations: Mapping[str, str | None]) -> int:
        return hash(tuple(map(annotations.get, self._keys)))
