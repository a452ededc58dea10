"""Tells of each move in Events, metrics and the log, and publishes why the other hot nodes get none."""

import math
from functools import partial
from itertools import islice

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge

from loadgate_cluster import logs
from loadgate_cluster.api.events import ObjectRef, record_event
from loadgate_cluster.api.evictions import workload_ref
from loadgate_cluster.api.statuses import BYTES_A_SECOND, HEARTBEAT, MoverStatus, StatusStore
from loadgate_cluster.state import ClusterState
from loadgate_policies.errors import printable
from loadgate_policies.model.moves import COUNTED_STATES, Move, MoveLog
from loadgate_policies.relief.planner import Plan

_MOST_NODES = 500


class Reporter:
    def __init__(self, state: ClusterState, registry: CollectorRegistry) -> None:
        self._cluster, self._nodes = state.cluster, state.nodes
        self._store = StatusStore(state.cluster, state.namespace, MoverStatus)
        self._status: MoverStatus | None = None
        self._written: MoverStatus | None = None
        self._due = self._rests_until = -math.inf
        moves = Counter("loadgate_moves_total", "Moves, by what became of them.", ["result"], registry=registry)
        self._counters = {state: moves.labels(state) for state in COUNTED_STATES}
        gauge = partial(Gauge, registry=registry)
        self._under_way = gauge("loadgate_moves_under_way", "Moves whose replacement is not ready yet.")
        self._stuck = gauge("loadgate_nodes_unrelieved", "Hot nodes for which no new move is planned.")
        self._stopped = gauge("loadgate_relief_stopped", "1 while failed moves have stopped the mover.")

    def stand_by(self) -> None:
        self._status = None
        for gauge in (self._under_way, self._stuck, self._stopped):
            gauge.set(0)

    def note_halt(self, reason: str) -> None:
        self._status = MoverStatus(halted=reason)

    def note_round(
        self, log: MoveLog, plan: Plan, waits: dict[str, str], halted: str | None, stopped: str | None
    ) -> None:
        self._under_way.set(sum(move.is_under_way for move in log.moves))
        self._stuck.set(len(plan.stuck))
        self._stopped.set(stopped is not None)
        if stopped:
            logs.recurring("failed moves have stopped the mover", reason=stopped)
        reasons = {move.source: f"{move.pod} is being moved to {move.target}" for move in plan.moves} | plan.stuck
        stuck = {name: printable(reason, 700) for name, reason in islice(reasons.items(), _MOST_NODES)}
        self._status = MoverStatus(halted=halted, stuck=stuck, waits=dict(islice(waits.items(), _MOST_NODES)))

    def publish(self) -> None:
        now, status = self._cluster.clock.monotonic(), self._status
        if status is None or now < self._rests_until or (now < self._due and status == self._written):
            return
        rest = len(msgspec.json.encode(status)) / BYTES_A_SECOND
        self._written, self._due, self._rests_until = status, now + max(HEARTBEAT, rest), now + rest
        next_write_by = round(self._cluster.server_time() + max(HEARTBEAT, rest))
        if not self._store.write(None, timed := msgspec.structs.replace(status, next_write_by=next_write_by)):
            self._store.read(None)  # A former leader has written since.
            self._store.write(None, timed)

    def announce(self, move: Move) -> None:
        """Tell that a move has come into its state."""
        self._counters[move.state].inc()
        logs.info("move", state=move.state, pod=move.pod, source=move.source, target=move.target, note=move.note)
        if move.state == "helped":
            return
        reason, message = {
            "evicted": ("PodMoved", f"Evicted {move.pod} to cool {move.source}: {move.figures()}."),
            "shadow": ("PodWouldBeMoved", f"In shadow mode. Relief would evict {move.pod}: {move.figures()}."),
            "failed": ("MoveFailed", f"Moving {move.pod} failed: {move.note}. Its workload is left alone for a while."),
        }[move.state]
        node = self._nodes.get(move.source)
        for target in (workload_ref(move), *([ObjectRef("v1", "Node", "", node.name, node.uid)] if node else ())):
            record_event(self._cluster, target, reason, message, warning=move.state == "failed")
