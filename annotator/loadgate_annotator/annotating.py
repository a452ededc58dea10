"""Getting measurements onto Nodes: one patch a node, urgent ones first, the rest spread over the period."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from prometheus_client import Gauge

from loadgate_annotator.nodes import NodeStore, Patch, annotation_patch
from loadgate_cluster import logs
from loadgate_policies.objects import Node
from loadgate_policies.policy import Policy
from loadgate_policies.readings import Reading
from loadgate_policies.writing import Urgency, Write, brought_forward, plan_write

WORKERS = 8
# Queries that start within this of each other are one round, and share a patch.
_ROUND = 0.5
_SETTLE = 0.05
# How long a round waits for a slow query, at most.
_STRAGGLER = 5.0
_SPREAD = 0.4  # of the shortest period
_SLOWEST_PACE = 0.02
_RETRY = 2.0
# After this many failures in a row the trouble is not one node's, so stop hammering the API server.
_OUTAGE = 20

_BACKLOG = Gauge("loadgate_annotation_backlog", "Nodes queued for a patch.")


class Annotating:
    def __init__(self, store: NodeStore, policy: Policy, pods_waiting: Callable[[], bool]) -> None:
        self._store, self._policy, self._pods_waiting = store, policy, pods_waiting
        self._changed = threading.Condition()
        # metric → node uid → reading. By uid, so a node re-created under its old name inherits nothing.
        self._measured: dict[str, dict[str, Reading]] = {}
        self._running: dict[str, float] = {}  # metric → until when its round waits for it
        self._round_began = -math.inf
        self._written: set[str] = set()  # in this round
        self._queue: deque[tuple[Urgency, str]] = deque()
        self._plan_at = math.inf
        self._pace = self._next_turn = self._paused_until = 0.0
        self._failures = 0
        self._failed_at: dict[str, float] = {}

    def start(self, stop: threading.Event) -> None:
        _BACKLOG.set_function(lambda: len(self._queue))
        for _ in range(WORKERS):
            logs.repeat("annotating", self._write_next, every=0, stop=stop)

    def set_policy(self, policy: Policy) -> None:
        with self._changed:
            old, self._policy = self._policy, policy
            self._running.clear()
            self._measured = {
                name: readings
                for name, readings in self._measured.items()
                if name in policy.metrics and policy.query(name) == old.query(name)
            }

    def forget(self) -> None:
        """On losing the lease: what we measured must not follow our successor's readings."""
        with self._changed:
            self._measured, self._plan_at = {}, math.inf
            self._queue.clear()

    def expect(self, metric: str) -> None:
        with self._changed:
            now = time.monotonic()
            if now - self._round_began > _ROUND:
                self._round_began, self._written = now, set()
            self._running[metric] = now + min(_STRAGGLER, self._policy.shortest_period / 2)

    def deliver(self, metric: str, readings: dict[str, Reading] | None) -> None:
        """None for a query that failed."""
        with self._changed:
            self._running.pop(metric, None)
            if readings is not None:
                self._measured = self._measured | {metric: readings}
            self._plan_at = min(self._plan_at, time.monotonic() + _SETTLE)
            self._changed.notify_all()

    def _write_for(self, node: Node, now: float, *, early: bool) -> Write | None:
        measured = {name: by_uid[node.uid] for name, by_uid in self._measured.items() if node.uid in by_uid}
        return plan_write(self._policy, node, measured, now=now, pods_waiting=self._pods_waiting(), early=early)

    def _patch_for(self, urgency: Urgency, node: Node) -> Patch | None:
        write = self._write_for(node, time.time(), early=urgency == Urgency.EARLY)
        return annotation_patch(write.annotations) if write else None

    def _plan(self) -> None:
        now, entries = time.time(), []
        for node in self._store.all():
            write = self._write_for(node, now, early=True)
            if write and not (write.urgency >= Urgency.CHANGE and node.name in self._written):
                # Longest unwritten first, so that a tight rate limit starves nobody. Nodes that refuse
                # our patches go last.
                last = max((text[-20:] for text in node.annotations.values()), default="")
                entries.append((self._failed_at.get(node.name, 0.0), write.urgency, last, node.name))
        self._failed_at = {name: failed for failed, _, _, name in entries if failed}
        entries.sort()
        self._queue = deque((urgency, name) for _, urgency, _, name in entries if urgency != Urgency.EARLY)
        due_next = [name for _, urgency, _, name in entries if urgency == Urgency.EARLY]
        early = brought_forward(due_next, len(self._queue) + len(self._written))
        self._queue.extend((Urgency.EARLY, name) for name in early)
        self._pace = min(_SLOWEST_PACE, _SPREAD * self._policy.shortest_period / max(1, len(self._queue)))
        self._plan_at = math.inf

    def _take(self) -> tuple[Urgency, str]:
        with self._changed:
            while True:
                now = time.monotonic()
                wake = max(self._plan_at, self._paused_until, *self._running.values())
                if wake <= now:
                    self._plan()
                    continue
                if self._queue:
                    paced = self._queue[0][0] >= Urgency.REFRESH
                    turn = max(self._paused_until, self._next_turn if paced else 0.0)
                    if turn <= now:
                        self._next_turn = max(self._next_turn, now - self._pace) + self._pace if paced else now
                        urgency, name = self._queue.popleft()
                        self._written.add(name)
                        self._changed.notify()
                        return urgency, name
                    wake = min(wake, turn)
                self._changed.wait(min(wake - now, 1.0))

    def _write_next(self) -> None:
        urgency, name = self._take()
        try:
            self._store.update(name, partial(self._patch_for, urgency))
        except Exception as error:
            logs.recurring("annotating failed", node=name, error=logs.describe(error))
            with self._changed:
                now = time.monotonic()
                self._failures += 1
                self._failed_at[name] = now
                self._written.discard(name)
                self._plan_at = min(self._plan_at, now + _RETRY)
                if self._failures >= _OUTAGE:
                    self._paused_until = now + _RETRY
        else:
            self._failures = 0
            self._failed_at.pop(name, None)
