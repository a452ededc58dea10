"""The one place where the services read the time. A test passes in another clock to run on virtual time."""

import time


class Clock:
    def now(self) -> float:
        """Return the Unix time, which is what annotations and Kubernetes objects hold."""
        return time.time()

    def monotonic(self) -> float:
        """Return a time for measuring intervals. It never jumps."""
        return time.monotonic()

    def cpu_time(self) -> float:
        """Return the seconds that the calling thread has spent running."""
        return time.thread_time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


SYSTEM_CLOCK = Clock()
