"""The three ways in which a pod and its node's reading can disagree."""

from dataclasses import dataclass

from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resources

FALLBACK_REQUEST = Resources(cpu=0.1, memory=200 * 2**20)
START_TIMEOUT = 600.0
# Long enough for a binding to get through the scheduler's rate limit in a burst.
HOLD_TIME = 30.0


def expected_use(pod: Pod) -> Resources:
    return Resources(pod.requests.cpu or FALLBACK_REQUEST.cpu, pod.requests.memory or FALLBACK_REQUEST.memory)


@dataclass(frozen=True, slots=True)
class ProvisionalPlace:
    """Our guess at a choice that the scheduler has yet to report."""

    use: Resources
    held: float

    def expires(self, flight_time: float) -> float:
        return self.held + HOLD_TIME

    def unseen(self, reading_time: float, window: float) -> float:
        return 1.0


@dataclass(frozen=True, slots=True)
class Arrival:
    """A bound pod that readings do not yet show in full."""

    use: Resources
    bound: float
    started: float | None

    def expires(self, flight_time: float) -> float:
        return self.bound + START_TIMEOUT if self.started is None else self.started + flight_time

    def unseen(self, reading_time: float, window: float) -> float:
        return 1.0 if self.started is None else _before(self.started, reading_time, window)


@dataclass(frozen=True, slots=True)
class Departure:
    """A pod that has ended, and that readings go on showing for a window."""

    use: Resources
    ended: float

    def expires(self, flight_time: float) -> float:
        return self.ended + flight_time

    def unseen(self, reading_time: float, window: float) -> float:
        return _before(self.ended, reading_time, window)


# `expires` is when one stops counting, whatever the readings say. `unseen` is the part of the change that an
# average over `window`, taken at `reading_time`, misses.
Movement = ProvisionalPlace | Arrival | Departure


def _before(moment: float, reading_time: float, window: float) -> float:
    """The part of a reading's window that lies before the moment."""
    if reading_time <= moment:
        return 1.0
    elapsed = reading_time - moment
    return 1 - elapsed / window if elapsed < window else 0.0
