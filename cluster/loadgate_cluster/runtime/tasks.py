"""A service's background work. A step that fails is logged, and the next one still runs."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Self

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from loadgate_cluster import logs
from loadgate_policies.policy.schema import MAX_METRICS

# A thread for every metric, as many for those of a policy that was just replaced, and some for the rest.
# They are started only when needed.
_THREADS = 2 * MAX_METRICS + 16


class Tasks:
    """A context manager: all work stops on leaving it."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_THREADS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )

    def __enter__(self) -> Self:
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self._scheduler.shutdown(wait=False)

    def every(self, seconds: float, name: str, step: Callable[[], object], *, after: float = 0) -> Callable[[], None]:
        """Run a step periodically, skipping a turn while the last is still running. Returns how to cancel it."""
        first = datetime.now(UTC) + timedelta(seconds=after)
        job = self._scheduler.add_job(_guarded, "interval", args=(name, step), seconds=seconds, next_run_time=first)
        cancel: Callable[[], None] = job.remove
        return cancel

    def once(self, after: float, name: str, step: Callable[[], object]) -> None:
        moment = datetime.now(UTC) + timedelta(seconds=after)
        self._scheduler.add_job(_guarded, "date", args=(name, step), run_date=moment)

    def keep_doing(self, name: str, step: Callable[[], object]) -> None:
        """Repeat a step that blocks until it has work, on a thread of its own."""

        def loop() -> None:
            while not self.stopped.is_set():
                _guarded(name, step)

        threading.Thread(target=loop, name=name, daemon=True).start()


def _guarded(name: str, step: Callable[[], object]) -> None:
    try:
        step()
    except Exception as problem:
        logs.recurring("background task failed", name, task=name, error=logs.describe(problem))
