"""One query per metric per period, for the whole cluster, and sooner again after one that went badly."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from loadgate_annotator.sources.backoff import Backoff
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

    def deliver(self, metric: str, readings: Mapping[str, Reading] | None) -> None:
        """Its readings by node uid, or None if it failed."""

    def set_policy(self, policy: Policy) -> None:
        """Nothing more will come of the previous policy."""

    def forget(self) -> None:
        """This annotator has gained or lost the lead."""


class _Job:
    """One metric's query, under one policy and one term as leader."""

    def __init__(self, policy: Policy, metric: str) -> None:
        self.policy, self.metric, self.period = policy, metric, policy.metrics[metric].period
        self.running = threading.Lock()
        self.backoff = Backoff()
        self.runs = 0


class Querying:
    """Runs the policy's queries while this annotator leads."""

    def __init__(self, collector: Collector, policy: Policy, receiver: Receiver, tasks: Tasks) -> None:
        self._collector, self._policy, self._receiver, self._tasks = collector, policy, receiver, tasks
        self._lock = threading.Lock()
        self._active = False
        self._jobs: list[_Job] = []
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
        self._jobs = [_Job(self._policy, name) for name in self._policy.metrics] if self._active else []
        for job in self._jobs:
            self._cancels.append(self._tasks.every(job.period, "querying", partial(self._run, job), after=_TOGETHER))

    def _run(self, job: _Job) -> None:
        if not job.running.acquire(blocking=False):
            return
        try:
            job.runs += 1
            self._receiver.expect(job.metric)
            readings, outcome, _ = self._collector.collect(job.policy, job.metric, recovering=job.backoff.recovering)
            with self._lock:
                if job in self._jobs:
                    self._receiver.deliver(job.metric, readings)
            wait = job.backoff.after(outcome)
            if wait is not None and wait < job.period:
                self._tasks.once(wait, "querying", partial(self._retry, job, job.runs))
        finally:
            job.running.release()

    def _retry(self, job: _Job, runs: int) -> None:
        """Unless the period, or a new policy, came first."""
        if job.runs == runs and job in self._jobs:
            self._run(job)
