"""One query per metric per period, for the whole cluster."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from loadgate_annotator.sources.collecting import Collector
from loadgate_cluster import logs
from loadgate_cluster.runtime.tasks import Tasks
from loadgate_policies.model.readings import Reading
from loadgate_policies.policy.schema import Policy

# Time enough to schedule every metric before the first one runs.
_TOGETHER = 0.1


class Receiver(Protocol):
    """Where the results go."""

    def expect(self, metric: str) -> None:
        """A query has started."""

    def deliver(self, metric: str, readings: dict[str, Reading] | None) -> None:
        """Its readings by node uid, or None if it failed."""

    def set_policy(self, policy: Policy) -> None:
        """Nothing more will come of the previous policy."""

    def forget(self) -> None:
        """This annotator has gained or lost the lead."""


class Querying:
    """Runs the policy's queries while this annotator leads."""

    def __init__(self, collector: Collector, policy: Policy, receiver: Receiver, tasks: Tasks) -> None:
        self._collector, self._policy, self._receiver, self._tasks = collector, policy, receiver, tasks
        self._lock = threading.Lock()
        self._active = False
        self._cancels: list[Callable[[], None]] = []

    def set_active(self, active: bool) -> None:
        with self._lock:
            if active != self._active:
                self._active = active
                logs.info("leading: querying and writing" if active else "no longer leading")
                self._receiver.forget()
                self._schedule()

    def set_policy(self, policy: Policy) -> None:
        with self._lock:
            for name in self._policy.metrics.keys() - policy.metrics.keys():
                self._collector.forget(name)
            self._policy = policy
            self._receiver.set_policy(policy)
            self._schedule()

    def _schedule(self) -> None:
        """All metrics start at once and together, so that those due at the same time share a patch."""
        while self._cancels:
            self._cancels.pop()()
        for name, metric in self._policy.metrics.items() if self._active else ():
            run = partial(self._run, self._policy, name)
            self._cancels.append(self._tasks.every(metric.period, "querying", run, after=_TOGETHER))

    def _run(self, policy: Policy, name: str) -> None:
        self._receiver.expect(name)
        readings = self._collector.collect(policy, name)
        with self._lock:
            if self._active and policy is self._policy:
                self._receiver.deliver(name, readings)
