"""Pods in flight: load that a reading cannot yet show in full."""

from typing import NamedTuple

from loadgate_policies.objects import Pod, Resources

FALLBACK_REQUEST = Resources(cpu=0.1, memory=200 * 2**20)
START_TIMEOUT = 600.0
# Long enough for a binding to get through the scheduler's rate limit in a burst.
HOLD_TIME = 30.0


def expected_use(pod: Pod) -> Resources:
    return Resources(pod.requests.cpu or FALLBACK_REQUEST.cpu, pod.requests.memory or FALLBACK_REQUEST.memory)


class Arrival(NamedTuple):
    """A pod on a node.

    A provisional one is our guess at a choice that the scheduler has yet to report. One that has left is the
    mirror image of an arrival: `started` is when it ended, and readings go on showing it for a window.
    """

    use: Resources
    bound: float
    started: float | None = None
    provisional: bool = False
    left: bool = False

    def ends(self, flight_time: float) -> float:
        """When it stops counting, whatever the readings say."""
        if self.started is not None:
            return self.started + flight_time
        return self.bound + (HOLD_TIME if self.provisional else START_TIMEOUT)

    def unseen(self, reading_time: float, window: float) -> float:
        """The part of the pod that an average over `window`, taken at `reading_time`, misses."""
        if self.started is None or reading_time <= self.started:
            return 1.0
        elapsed = reading_time - self.started
        return 1 - elapsed / window if elapsed < window else 0.0
