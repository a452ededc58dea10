"""Gathering the results of queries into rounds, and handing out one node at a time."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from loadgate_annotator.writing.foreign_writes import ForeignWrites
from loadgate_annotator.writing.pacing import RETRY, Pace
from loadgate_annotator.writing.patches import Patch, Patcher, annotation_patch
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError
from loadgate_cluster.api.watching import Store
from loadgate_cluster.runtime.service import Tasks
from loadgate_policies.annotations.rounds import Turn, plan_round, readings_of
from loadgate_policies.annotations.writes import ABANDONED_AFTER, Urgency, Write, plan_write
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.readings import Reading
from loadgate_policies.policy.schema import Policy

# Queries that start within this of each other are one round, and share a patch.
_ROUND = 0.5
_SETTLE = 0.05
# How long a round waits for a slow query, at most.
_STRAGGLER = 5.0
# With many metrics a plan takes seconds. Writing then gets this many times as long before the next.
_REST = 2


class WriteQueue:
    """Sources call `expect` and `deliver`. Workers call `take`, and then `succeeded` or `failed`."""

    def __init__(self, policy: Policy, nodes: Store[Node], awaited: Callable[[], Container[str]]) -> None:
        self._policy, self._nodes, self._find_awaited = policy, nodes, awaited
        self._awaited: Container[str] = ()
        self._changed = threading.Condition()
        self._pace = Pace()
        self._measured: dict[str, Mapping[str, Reading]] = {}
        self._running: dict[str, float] = {}  # metric → until when its round waits for it
        self._round_began = -math.inf
        self._written: set[str] = set()  # in this round
        self._failed_at: dict[str, float] = {}
        self._dropped: dict[str, float] = {}
        self._turns: deque[Turn] = deque()
        self._plan_at, self._rested_at = math.inf, -math.inf

    def __len__(self) -> int:
        return len(self._turns)

    def set_policy(self, policy: Policy) -> None:
        with self._changed:
            old, self._policy = self._policy, policy
            self._running.clear()
            now = time.time()
            recent = {key: when for key, when in self._dropped.items() if now - when <= ABANDONED_AFTER}
            self._dropped = recent | dict.fromkeys(old.metric_keys - policy.metric_keys, now)
            self._measured = {
                name: readings
                for name, readings in self._measured.items()
                if name in policy.metrics and _meaning(policy, name) == _meaning(old, name)
            }

    def forget(self) -> None:
        """On losing the lease: what we measured must not follow our successor's readings."""
        with self._changed:
            self._measured, self._plan_at = {}, math.inf
            self._turns.clear()

    def expect(self, metric: str) -> None:
        with self._changed:
            now = time.monotonic()
            if now - self._round_began > _ROUND:
                self._round_began, self._written = now, set()
            self._running[metric] = now + min(_STRAGGLER, self._policy.shortest_period / 2)

    def deliver(self, metric: str, readings: Mapping[str, Reading] | None) -> None:
        """Readings by node uid, or None for a query that failed."""
        with self._changed:
            self._running.pop(metric, None)
            if readings is not None:
                self._measured = self._measured | {metric: readings}
            self._plan_at = min(self._plan_at, time.monotonic() + _SETTLE)
            self._changed.notify_all()

    def take(self) -> Turn:
        """Blocks until it is some node's turn."""
        with self._changed:
            while True:
                now = time.monotonic()
                replan = max([self._plan_at, self._rested_at, *self._running.values()])
                ready = self._time_of(self._turns[0]) if self._turns else math.inf
                if replan <= now:
                    self._plan()
                elif ready <= now:
                    turn = self._turns.popleft()
                    self._pace.taken(turn.urgency, now)
                    self._written.add(turn.node)
                    self._changed.notify()
                    return turn
                else:
                    self._changed.wait(min(replan - now, ready - now, 1.0))

    def write_for(self, turn: Turn, node: Node) -> Write | None:
        """Worked out at the last moment, from the newest measurements and the node as it is by then."""
        readings, early = readings_of(node, self._measured), turn.urgency == Urgency.EARLY
        now, waiting = time.time(), node.name in self._awaited
        return plan_write(
            self._policy, node, readings, now=now, dropped=self._dropped, pods_waiting=waiting, early=early
        )

    def succeeded(self, turn: Turn) -> None:
        with self._changed:
            self._pace.succeeded()
            self._failed_at.pop(turn.node, None)

    def failed(self, turn: Turn) -> None:
        with self._changed:
            now = time.monotonic()
            self._pace.failed(now)
            self._failed_at[turn.node] = now
            self._written.discard(turn.node)
            self._plan_at = min(self._plan_at, now + RETRY)

    def _time_of(self, turn: Turn) -> float:
        return self._pace.turn_of(turn.urgency, failed_before=turn.node in self._failed_at)

    def _plan(self) -> None:
        began = time.monotonic()
        self._awaited = self._find_awaited()
        turns = plan_round(
            self._policy,
            self._nodes.all(),
            self._measured,
            now=time.time(),
            awaited=self._awaited,
            written=self._written,
            failed_at=self._failed_at,
            dropped=self._dropped,
        )
        self._turns, self._plan_at = deque(turns), math.inf
        self._failed_at = {turn.node: self._failed_at[turn.node] for turn in turns if turn.node in self._failed_at}
        self._pace.spread(len(turns), self._policy.shortest_period)
        self._rested_at = time.monotonic() + _REST * (time.monotonic() - began)


def _meaning(policy: Policy, name: str) -> object:
    """While this stays the same, what was measured under an older policy still holds."""
    return policy.query(name) or policy.metrics[name].resource


WORKERS = 8


def start_workers(queue: WriteQueue, patcher: Patcher, foreign_writes: ForeignWrites, tasks: Tasks) -> None:
    for _ in range(WORKERS):
        tasks.keep_doing("annotating", lambda: _write_next(queue, patcher, foreign_writes))


def _write_next(queue: WriteQueue, patcher: Patcher, foreign_writes: ForeignWrites) -> None:
    turn = queue.take()

    def change(node: Node) -> Patch | None:
        write = queue.write_for(turn, node)
        if write is None:
            return None
        foreign_writes.expect(node, write.annotations)
        return annotation_patch(write.annotations)

    try:
        patcher.update(turn.node, change)
    except Exception as error:
        logs.recurring("annotating failed", node=turn.node, error=logs.describe(error))
        queue.failed(turn)
    else:
        queue.succeeded(turn)


# A pass then gives way to the next, which may have something more urgent.
_LONGEST_PASS = 3.0


class Sweep:
    """For one kind of patch, since a node may refuse one kind and take another. Call `run` again and again."""

    def __init__(self, patcher: Patcher, failure: str, on_patched: Callable[[Node], None] = lambda _: None) -> None:
        """`failure` is what the log says."""
        self._patcher, self._failure, self._on_patched = patcher, failure, on_patched
        self._pool = ThreadPoolExecutor(WORKERS)
        self.failing: dict[str, float] = {}  # node → when its last patch failed

    def run(self, names: Iterable[str], change: Callable[[Node], Patch | None]) -> None:
        """In the order given. Nodes that failed before come last, and only for as long as some succeed."""
        began, names = time.monotonic(), list(names)
        self.failing = {name: when for name, when in self.failing.items() if self._patcher.nodes.get(name)}
        untried = [name for name in names if name not in self.failing]
        again = [name for name in names if began - self.failing.get(name, began) >= RETRY]
        again.sort(key=self.failing.__getitem__)
        for queue, is_retry in ((untried, False), (again, True)):
            for start in range(0, len(queue), WORKERS):
                succeeded = list(self._pool.map(lambda name: self._patch(name, change), queue[start : start + WORKERS]))
                if time.monotonic() - began > _LONGEST_PASS or (is_retry and not any(succeeded)):
                    return

    def _patch(self, name: str, change: Callable[[Node], Patch | None]) -> bool:
        try:
            patched = self._patcher.update(name, change)
        except ApiError as error:
            self.failing[name] = time.monotonic()
            logs.recurring(self._failure, node=name, error=error)
            return False
        self.failing.pop(name, None)
        if patched:
            self._on_patched(patched)
        return True
