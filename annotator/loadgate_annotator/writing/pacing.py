"""When the next patch may go."""

import threading
import time

from loadgate_policies.annotations.writes import Urgency

_SPREAD = 0.4  # of the shortest period
_SLOWEST_PACE = 0.02
RETRY = 2.0
# After this many failures in a row the trouble may be the API server's, so stop hammering it.
_OUTAGE = 20


class Pace:
    """Spreads the writes that can wait over the first part of a period. Times are the caller's."""

    def __init__(self) -> None:
        self._paused_until = 0.0
        self._gap = self._next_turn = 0.0
        self._failures = 0

    def spread(self, writes: int, period: float) -> None:
        self._gap = min(_SLOWEST_PACE, _SPREAD * period / max(1, writes))

    def turn_of(self, urgency: Urgency, *, failed_before: bool = False) -> float:
        """A pause holds back only second tries, or nodes that refuse our patches would starve the rest."""
        return max(self._paused_until if failed_before else 0.0, self._next_turn if _can_wait(urgency) else 0.0)

    def taken(self, urgency: Urgency, now: float) -> None:
        if _can_wait(urgency):
            # A late turn is made up for, but by no more than one gap.
            self._next_turn = max(self._next_turn + self._gap, now)
        else:
            self._next_turn = now

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, now: float) -> None:
        self._failures += 1
        if self._failures >= _OUTAGE:
            self._paused_until = now + RETRY


def _can_wait(urgency: Urgency) -> bool:
    return urgency >= Urgency.REFRESH


class RateLimit:
    """For patches of every kind, across threads."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._lock = threading.Lock()
        self._next = self._paused_until = 0.0

    def wait(self) -> None:
        while True:
            with self._lock:
                turn = max(self._next, self._paused_until, time.monotonic())
                self._next = turn + self._interval
            time.sleep(max(0.0, turn - time.monotonic()))
            if time.monotonic() >= self._paused_until:
                return

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
