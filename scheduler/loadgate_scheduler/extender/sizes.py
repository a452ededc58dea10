"""Keeping the view's learned and inferred sizes current, away from the requests."""

import math
from collections.abc import Callable

from loadgate_cluster.api.sizes import Shard, joined
from loadgate_policies.load.inference.evidence import Inference
from loadgate_policies.load.sizing import Amounts
from loadgate_policies.policy.schema import Policy
from loadgate_policies.upkeep.learning import in_force
from loadgate_scheduler.extender.cache import Cache


class Resizing:
    def __init__(self, cache: Cache, shards: Callable[[str | None], list[Shard]]) -> None:
        self._cache, self._shards = cache, shards
        self._inference = Inference()
        self._basis: tuple[Policy, list[Shard]] | None = None
        self._updated = -math.inf
        self.ready = False  # the first sizes have been worked out

    def step(self) -> None:
        """Call it often. It works once a period, and when the table or the policy has changed."""
        cache, policy, now = self._cache, self._cache.view.policy, self._cache.clock()
        basis = policy, self._shards(policy.name) if policy.sizes else []
        if not cache.ready() or (basis == self._basis and abs(now - self._updated) < policy.shortest_period):
            return
        self._basis, self._updated = basis, now
        try:
            self._update(in_force(policy, joined(basis[1]), now), now)
        finally:
            self.ready = True

    def _update(self, learned: Amounts, now: float) -> None:
        """The lock is held only for short steps, so requests go on."""
        cache = self._cache
        with cache.lock:
            census = cache.view.census()
        inferred = self._inference.update(census, learned, now)
        with cache.lock:
            changed = cache.view.set_sizes(learned, inferred)
        for name in changed:
            with cache.lock:
                cache.view.judge(name, cache.clock())
