"""Publishes what only the extender knows, so that the reports show what it sees."""

import math
import socket

import msgspec

from loadgate_cluster.api.statuses import BYTES_A_SECOND, HEARTBEAT, ExtenderStatus, StatusStore
from loadgate_policies.load.departures import MOST_SHARED, share
from loadgate_policies.load.ledger import Departure
from loadgate_policies.model.pods import Pod
from loadgate_policies.shadow import ShadowLog, ShadowPlacement
from loadgate_policies.sizes.table import format_shard
from loadgate_scheduler.extender.memory import Memory

PUBLISHING_STEP = 0.5
_LOOK_EVERY = 3.0  # for a replica that does not write
_TIMELY = 2.0  # A status that cannot be written this often trails the pods that leave.
_MOST_INFERRED = 500
_CLOCKS_DIFFER = 6.0  # `Cluster.server_time` corrects only for more than this


class StatusPublisher:
    """Of several replicas, the one that the scheduler last called writes. Another takes over if that one stops."""

    def __init__(self, memory: Memory, scheduler: str) -> None:
        self._memory, self._scheduler, self._cluster = memory, scheduler, memory.state.cluster
        self._store = StatusStore(self._cluster, memory.state.namespace, ExtenderStatus)
        self._written: ExtenderStatus | None = None
        self._is_writer, self._has_looked = False, False
        self._rests_until = self._due = -math.inf
        self._others_asked_at = 0.0
        self._bound_at: tuple[float, float] = (0.0, 0.0)  # when the last bound pod was created, and when it was seen
        memory.state.bound_pods.subscribe(on_added=self._note_binding)

    def step(self) -> None:
        now, release = self._cluster.clock.monotonic(), self._memory.cycle.view.policy.name
        with self._memory.lock:
            is_awaited = self._written is not None and self._written.holds != self._memory.cycle.held_room.confirmed
        if now < self._rests_until and not is_awaited:
            return
        if not (self._is_writer or self._takes_over(release)):
            self._rests_until = now + _LOOK_EVERY
            return
        status = self._status()
        if now < self._due and status == self._written:
            return
        self._written, rest = status, len(msgspec.json.encode(status)) / BYTES_A_SECOND
        self._due, self._rests_until = now + max(HEARTBEAT, rest), now + rest
        timed = msgspec.structs.replace(
            status,
            next_write_by=round(self._cluster.server_time() + max(HEARTBEAT, rest)),
            asked_at=self._asked_at(),
            complete=status.complete and rest <= _TIMELY,
        )
        self._is_writer = False  # A write that fails may have been carried out, so the next step reads first.
        self._is_writer = self._store.write(release, timed)
        if not self._is_writer:
            self._rests_until, self._written = now + _LOOK_EVERY, None

    def _takes_over(self, release: str | None) -> bool:
        stored, is_first_look = self._store.read(release), not self._has_looked
        self._has_looked = True
        if stored is None:
            return True
        self._others_asked_at = stored.asked_at
        was_restarted = is_first_look and stored.host == socket.gethostname()
        is_overdue = self._cluster.server_time() > stored.next_write_by + _LOOK_EVERY
        return was_restarted or is_overdue or self._memory.asked_at >= max(stored.asked_at, 1)

    def _asked_at(self) -> float:
        return max(self._memory.asked_at, self._others_asked_at)

    def _note_binding(self, pod: Pod) -> None:
        # A pod that names its node has no scheduler, and comes without the time of a binding.
        if pod.scheduler == self._scheduler and pod.bound is not None and pod.created is not None:
            self._bound_at = pod.created, self._cluster.server_time()

    def _status(self) -> ExtenderStatus:
        view, (created, seen) = self._memory.cycle.view, self._bound_at
        with self._memory.lock:
            movements, sizing, holds = view.movements(), view.sizing, self._memory.cycle.held_room.confirmed
        departures = [each for each in movements if isinstance(each, Departure)]
        roles = {each.pod.role for each in movements} if sizing.inferred else set()
        inferred = {role: sizing.inferred[role] for role in sorted(roles & sizing.inferred.keys())[:_MOST_INFERRED]}
        return ExtenderStatus(
            host=socket.gethostname(),
            bypassed=min(created + _CLOCKS_DIFFER, seen) > self._asked_at() + _CLOCKS_DIFFER,
            complete=len(departures) <= MOST_SHARED,
            departures=share(departures, sizing),
            holds=holds,
            inferred=format_shard(inferred) if inferred else "",
        )


class ShadowRecorder:
    """Adds the placements that shadow mode has seen to the stored record, and follows their nodes for a while."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._store = StatusStore(memory.state.cluster, memory.state.namespace, ShadowLog)
        self._unwritten: list[ShadowPlacement] = []
        self._is_following = True  # An earlier process may have left nodes to follow.
        self._rests_until = -math.inf

    def step(self) -> None:
        cycle, clock = self._memory.cycle, self._memory.clock
        placements, policy = cycle.shadow.placements, cycle.view.policy
        if clock.monotonic() < self._rests_until or not (placements or self._unwritten or self._is_following):
            return
        self._unwritten += (placements.popleft() for _ in range(len(placements)))
        del self._unwritten[: -(placements.maxlen or 0)]
        log = self._store.read(policy.name) or ShadowLog()
        before = msgspec.json.encode(log)
        for placement in self._unwritten:
            log.add(placement)
        with self._memory.lock:
            self._is_following = log.follow(policy, cycle.view.loads, clock.now())
        # The record is read and written as a whole, and is in less of a hurry than the status.
        self._rests_until = clock.monotonic() + 1 + 5 * len(before) / BYTES_A_SECOND
        if msgspec.json.encode(log) == before or self._store.write(policy.name, log):
            self._unwritten = []
