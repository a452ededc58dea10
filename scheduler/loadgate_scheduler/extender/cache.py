"""The extender's memory of the cluster. Watches feed the stores, and the stores the view."""

import math
import threading
from collections.abc import Callable

from loadgate_cluster.api.sizes import Shard, joined
from loadgate_cluster.api.watching import Store, node_key, pod_key
from loadgate_policies.load.inference import Inference
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.decision import Placement
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Amounts
from loadgate_policies.sizes.learning import in_force
from loadgate_policies.waiting.recalls import Recalls


class Cache:
    """Hold `lock` to use `view`, `placement` or `recalls`."""

    def __init__(self, policy: Policy, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.lock = threading.Lock()
        self.view = LoadView(policy)
        self.placement = Placement(self.view)
        self.recalls = Recalls(self.view, self.placement)
        self.nodes = Store(node_key, on_put=self._put_node, on_drop=self._drop_node)
        self.pods = Store(pod_key, on_put=self._put_pod, on_drop=self._drop_pod, on_missed=self._miss_pod)

    def ready(self) -> bool:
        return self.nodes.synced.is_set() and self.pods.synced.is_set()

    def set_policy(self, policy: Policy) -> None:
        with self.lock:
            self.view.set_policy(policy, self.clock())

    def advance(self) -> None:
        with self.lock:
            self.view.advance(self.clock())

    def _put_node(self, node: Node) -> None:
        with self.lock:
            self.view.set_node(node, self.clock())

    def _drop_node(self, node: Node) -> None:
        with self.lock:
            self.view.drop_node(node.name)

    def _put_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.set_pod(pod, self.clock())

    def _drop_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.drop_pod(pod, self.clock())

    def _miss_pod(self, pod: Pod) -> None:
        with self.lock:
            self.view.drop_pod(pod, self.clock(), witnessed=False)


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
