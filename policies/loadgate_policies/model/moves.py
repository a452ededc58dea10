"""The record of relief's moves. It is stored, so that the limits on moves survive a restart or a new leader."""

from collections import Counter
from typing import Literal

import msgspec

from loadgate_policies.model.quantities import Resources

HOUR = 3600
_TOTALS_KEPT_FOR = 31 * 24 * HOUR
_MAX_MOVES = 400  # With the longest names, this many still fit in a ConfigMap.

# A move starts as "released" if the replacement starts first, and otherwise as "evicted". It is "placed" once the
# replacement has a node, and "ready" once that serves in the place of the old pod. It ends as "helped" or "failed", or
# as "undone" if something else got in its way. A move in shadow mode is only a record.
MoveState = Literal["planned", "released", "evicted", "placed", "ready", "helped", "failed", "undone", "shadow"]
COUNTED_STATES: tuple[MoveState, ...] = ("evicted", "helped", "failed", "undone", "shadow")


class Move(msgspec.Struct, rename="camel", kw_only=True):
    """The move of one pod off a hot node, and what became of its replacement."""

    state: MoveState = "planned"
    starts_first: bool = False  # True if the replacement starts before the pod is evicted
    time: float  # when it was planned
    changed: float  # when its state last changed
    deadline: float  # The replacement must have taken over by then.
    note: str = ""  # why it failed or was undone
    blamed: str = ""  # what made it fail, such as a node or its workload

    pod: str  # namespace/name
    uid: str
    workload: str
    workload_uid: str = ""
    siblings: str
    newest_sibling: float  # when that was created; a sibling that is newer still is the replacement
    replacement: str = ""  # its uid
    ready_since: float | None = None  # when the replacement was first seen ready

    # These describe the replacement.
    priority: int = 0
    requests: Resources
    other_requests: dict[str, float] = {}
    use: Resources

    source: str = msgspec.field(name="from")
    target: str = msgspec.field(name="to")
    # The two nodes' loads of this metric before the move, and as they are expected after it.
    metric: str
    source_load: float
    source_expected: float
    target_load: float
    target_expected: float

    @property
    def awaits_placement(self) -> bool:
        return self.state in ("planned", "released", "evicted")

    @property
    def is_under_way(self) -> bool:
        return self.awaits_placement or self.state == "placed"

    @property
    def is_open(self) -> bool:
        """True until the readings have shown whether it helped."""
        return self.is_under_way or self.state == "ready"

    def figures(self) -> str:
        return (
            f"{self.metric} is expected to go from {self.source_load:.0%} to {self.source_expected:.0%} on "
            f"{self.source}, and from {self.target_load:.0%} to {self.target_expected:.0%} on {self.target}"
        )


class MoveLog(msgspec.Struct, rename="camel"):
    """The recent moves, and hourly totals of the older ones too."""

    version: Literal[1, 2] = 2  # Version 2 adds the moves whose replacement starts first.
    moves: list[Move] = []  # the oldest is first
    hours: dict[int, dict[str, int]] = {}  # how many moves reached each of `COUNTED_STATES`, by the hour's start

    def set_state(self, move: Move, state: MoveState, now: float, note: str = "") -> None:
        move.state, move.changed, move.note = state, now, note
        if state in COUNTED_STATES:
            self.count(state, now, 1)

    def count(self, state: MoveState, now: float, change: int) -> None:
        counts = self.hours.setdefault(int(now // HOUR * HOUR), {})
        counts[state] = counts.get(state, 0) + change

    def start(self, moves: list[Move], now: float) -> list[Move]:
        """Add planned moves that are about to be carried out, and return them."""
        for move in moves:
            self.version = 2
            self.set_state(move, "released" if move.starts_first else "evicted", now)
        self.moves += moves
        return moves

    def show(self, moves: list[Move], now: float) -> list[Move]:
        """Add planned moves in shadow mode. Return those that it has not shown before."""
        shown, new = {move.uid: move for move in self.moves if move.state == "shadow"}, []
        for move in moves:
            if move.uid in shown:
                shown[move.uid].deadline = move.deadline
            else:
                self.set_state(move, "shadow", now)
                new.append(move)
        self.moves += new
        return new

    def cancel(self, move: Move) -> None:
        """Forget a move that did not start after all."""
        self.moves.remove(move)
        if move.state == "evicted":
            self.count("evicted", move.changed, -1)

    def expire(self, remembered_for: float, now: float) -> None:
        """Drop what is old. If that leaves too many moves, those that limit no further move are dropped first."""
        self.hours = {hour: counts for hour, counts in self.hours.items() if now - hour < _TOTALS_KEPT_FOR}
        self.moves = [move for move in self.moves if move.is_open or now - move.changed < remembered_for]
        by_value = sorted(self.moves, key=lambda move: (move.is_open, move.state == "failed", move.state != "shadow"))
        for move in by_value[:-_MAX_MOVES]:
            self.moves.remove(move)

    def totals_since(self, start: float) -> Counter[str]:
        return sum((Counter(counts) for hour, counts in self.hours.items() if hour > start - HOUR), Counter())
