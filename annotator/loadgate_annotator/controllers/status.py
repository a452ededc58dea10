"""Publishes the errors of the queries, so that `loadgate status` can name them."""

import math
from collections.abc import Callable

from loadgate_annotator.sources.querying import Collector
from loadgate_cluster.api.statuses import AnnotatorStatus, StatusStore
from loadgate_cluster.state import ClusterState
from loadgate_policies.policy.schema import Policy

_AFTER_FAILURE = 30.0


class StatusController:
    def __init__(
        self, state: ClusterState, collector: Collector, policy: Callable[[], Policy], leading: Callable[[], bool]
    ) -> None:
        self._collector, self._policy, self._leading, self._clock = collector, policy, leading, state.cluster.clock
        self._store = StatusStore(state.cluster, state.namespace, AnnotatorStatus)
        self._published: AnnotatorStatus | None = None
        self._rests_until = -math.inf

    def step(self) -> None:
        status, release = AnnotatorStatus(errors=dict(self._collector.errors)), self._policy().name
        if not self._leading():
            self._published = None
        elif status != self._published and self._clock.monotonic() >= self._rests_until:
            if status == (self._store.read(release) or AnnotatorStatus()) or self._store.write(release, status):
                self._published = status
            else:
                self._rests_until = self._clock.monotonic() + _AFTER_FAILURE
