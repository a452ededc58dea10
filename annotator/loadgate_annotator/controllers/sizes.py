"""Learning each workload's size from the use of its pods, and keeping the table in ConfigMaps."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from loadgate_annotator.sources.pods import use_by_pod
from loadgate_annotator.sources.protocol import Source
from loadgate_cluster import logs
from loadgate_cluster.api.client import PODS, ApiError, Cluster
from loadgate_cluster.api.decoding.pods import decode_pod
from loadgate_cluster.api.sizes import SHARD_NAMES, joined, table_watch, write_shard
from loadgate_cluster.api.store import Store, pod_key
from loadgate_cluster.api.watching import LIVE_PODS, Watch
from loadgate_policies.errors import Failure
from loadgate_policies.model.quantities import Resource
from loadgate_policies.model.readings import FUTURE_TOLERANCE
from loadgate_policies.policy.schema import Policy, Sizes
from loadgate_policies.upkeep.learning import Table, learn
from loadgate_policies.upkeep.table import split_table

_WITHOUT_SERIES = "no series of pods' own use; sizes are inferred from readings instead. `loadgate check` says why"
_WITHOUT_RIGHT = "cannot write the table of learned sizes; going on without it"


class Learning:
    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        source: Source,
        sync: Callable[[Watch[Any]], bool],
        registry: CollectorRegistry | None = None,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        """`sync` brings a watch's store up to date and says whether it is. So nothing is watched until it is needed."""
        self._cluster, self._namespace, self._source = cluster, namespace, source
        self._sync, self._may_write = sync, may_write
        self._stored = table_watch(cluster, namespace)
        self._pods = Watch(cluster, PODS, decode_pod, Store(pod_key), fields=LIVE_PODS, name="bound-pods", gather=1)
        self._table: Table = {}
        self._awaiting_pods = False
        self._last_round: tuple[Policy, float] | None = None
        self._once = logs.Once()
        counter = partial(Counter, registry=registry)
        self._queries = counter("loadgate_size_queries_total", "Queries of pods' use.", ["resource", "result"])
        self._writes = counter("loadgate_size_writes_total", "Writes of a part of the table of sizes.", ["result"])

    def step(self, policy: Policy) -> None:
        """Call it often. It runs a round when one is due."""
        settings, began = policy.sizes, time.monotonic()
        if settings is None or not self._is_due(policy, settings, began) or not self._sync(self._stored):
            return
        if self._awaiting_pods and not self._sync(self._pods):
            return
        self._last_round = policy, began
        use = {resource: found for resource in settings.queries if (found := self._measure(policy, resource))}
        self._awaiting_pods = bool(use) and not self._sync(self._pods)
        if self._awaiting_pods:
            self._last_round = None  # due again as soon as they are listed
            return
        self._table = learn(settings, self._newest(), self._pods.store.all(), use, time.time())
        self._store()

    def _store(self) -> None:
        stored = {shard.name: shard.table for shard in self._stored.store.all()}
        for name, shard in zip(SHARD_NAMES, split_table(self._table), strict=True):
            if shard != stored.get(name, {}) and not self._write(name, shard):
                break

    def _is_due(self, policy: Policy, settings: Sizes, now: float) -> bool:
        if self._last_round is None:
            return True
        last_policy, began = self._last_round
        return policy is not last_policy or now - began >= settings.period

    def _newest(self) -> Table:
        """What is stored may be another leader's, and newer. What we remember rebuilds a damaged part."""
        table = dict(self._table)
        for workload, entry in joined(self._stored.store.all()).items():
            if workload not in table or table[workload].seen < entry.seen <= time.time() + FUTURE_TOLERANCE:
                table[workload] = entry
        return table

    def _measure(self, policy: Policy, resource: Resource) -> dict[tuple[str, str], float]:
        try:
            use = use_by_pod(self._source.ask_about_pods(policy, resource))
        except Failure as error:
            self._queries.labels(resource, "failure").inc()
            logs.recurring(
                "query of pods' use failed; sizes stay as they are", resource, resource=resource, error=error
            )
            return {}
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
