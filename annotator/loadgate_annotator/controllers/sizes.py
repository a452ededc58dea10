"""Learning each workload's size from the use of its pods, and keeping the table in ConfigMaps."""

import math
import time
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter

from loadgate_annotator.controllers.pods import BoundPods, Sync
from loadgate_annotator.sources.measuring import use_by_pod
from loadgate_annotator.sources.protocol import Source, TooCostly
from loadgate_annotator.sources.querying import Backoff, Outcome
from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.sizes import Shard, TableWatches, joined, shard_names, write_shard
from loadgate_policies.errors import Failure
from loadgate_policies.model.quantities import Resource
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Sizes
from loadgate_policies.sizes.learning import PodUse, Table, learn
from loadgate_policies.sizes.table import split_table

_FAILED = "query of pods' use failed; sizes stay as they are"
_WITHOUT_SERIES = "no series of pods' own use; sizes are inferred from readings instead. `loadgate check` says why"
_WITHOUT_RIGHT = "cannot write the table of learned sizes; going on without it"


class Learning:
    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        source: Source,
        pods: BoundPods,
        sync: Sync,
        registry: CollectorRegistry | None = None,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        """Nothing is watched until it is needed."""
        self._cluster, self._namespace, self._source = cluster, namespace, source
        self._sync, self._may_write = sync, may_write
        self._watches, self._pods = TableWatches(cluster, namespace), pods
        self._table: Table = {}
        self._awaiting_pods = False
        self._last_round: tuple[Policy, float] | None = None
        self._backoff, self._retry_at = Backoff(), math.inf
        self._once = logs.Once()
        counter = partial(Counter, registry=registry)
        self._queries = counter("loadgate_size_queries_total", "Queries of pods' use.", ["resource", "result"])
        self._writes = counter("loadgate_size_writes_total", "Writes of a part of the table of sizes.", ["result"])

    def step(self, policy: Policy) -> None:
        """Call it often. It runs a round when one is due."""
        settings, stored, began = policy.sizes, self._watches.of(policy.name), time.monotonic()
        if settings is None or not self._is_due(policy, settings, began) or not self._sync(stored):
            return
        if self._awaiting_pods and not self._pods.listed():
            return
        self._last_round = policy, began
        use = self._measure_all(policy, settings)
        self._awaiting_pods = bool(use) and not self._pods.listed()
        if self._awaiting_pods:
            self._last_round = None  # due again as soon as they are listed
            return
        self._table = learn(settings, self._newest(stored.store.all()), self._pods.known(), use, time.time())
        self._store(policy.name, stored.store.all())

    def _store(self, release: str | None, shards: list[Shard]) -> None:
        stored = {shard.name: shard.table for shard in shards}
        for name, shard in zip(shard_names(release), split_table(self._table), strict=True):
            if shard != stored.get(name, {}) and not self._write(name, shard):
                break

    def _is_due(self, policy: Policy, settings: Sizes, now: float) -> bool:
        if self._last_round is None:
            return True
        last_policy, began = self._last_round
        return policy is not last_policy or now - began >= settings.period or now >= self._retry_at

    def _newest(self, shards: list[Shard]) -> Table:
        """What is stored may be another leader's, and newer. What we remember rebuilds a damaged part."""
        table = dict(self._table)
        for workload, entry in joined(shards).items():
            if workload not in table or table[workload].seen < entry.seen <= time.time() + FUTURE_TOLERANCE:
                table[workload] = entry
        return table

    def _measure_all(self, policy: Policy, settings: Sizes) -> PodUse:
        use, outcome = {}, Outcome.GOOD
        for resource in settings.resources:
            try:
                if found := self._measure(policy, resource):
                    use[resource] = found
            except Failure as error:
                outcome = Outcome.COSTLY if isinstance(error, TooCostly) else Outcome.LACKING
                self._queries.labels(resource, "failure").inc()
                logs.recurring(_FAILED, resource, resource=resource, error=error)
        self._retry_at = time.monotonic() + (self._backoff.after(outcome) or math.inf)
        return use

    def _measure(self, policy: Policy, resource: Resource) -> dict[tuple[str, str], float]:
        use = self._source.ask_about_pods(policy, resource, use_by_pod)
        self._queries.labels(resource, "success" if use else "empty").inc()
        if not use:
            self._once.warning(_WITHOUT_SERIES, resource=resource)
        return use

    def _write(self, name: str, shard: Table) -> bool:
        """Returns whether to go on with the other shards."""
        if not self._may_write():
            return False
        try:
            write_shard(self._cluster, self._namespace, name, shard)
        except ApiError as error:
            self._writes.labels("failure").inc()
            self._once.warning(_WITHOUT_RIGHT, namespace=self._namespace, error=error)
            return error.status == 422  # that one is at fault, and the others may do
        self._writes.labels("success").inc()
        return True
