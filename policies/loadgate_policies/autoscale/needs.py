"""Works out how many nodes each pool's real load needs, and so how many placeholders the pool gets.

Only one placeholder fits on a node. One that is Pending makes an autoscaler add a node, and one that runs keeps its
node from being removed.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from loadgate_policies.autoscale.pools import NodePool
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.load.pools import NO_POOL
from loadgate_policies.model.constraints import Constraints
from loadgate_policies.model.nodes import Node
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources
from loadgate_policies.placement.fit import could_fit, one_of_each_kind
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Autoscale
from loadgate_policies.sizes.kinds import PODS_SHARE_OF_READING, Sizing

# With the usual window of five minutes, the peak is that of ten minutes, and a new node is kept for half an hour.
_PEAK_OF_WINDOWS, _KEPT_FOR_WINDOWS = 2, 6
_DEFAULT_MAX_IN_TIMES_REQUESTED = 4

Limit = Literal["autoscaler", "maxNodes", "doubling", "shadow"]
LIMIT_WORDS: dict[Limit, str] = {
    "autoscaler": "the autoscaler has yet to add them; the pool may be at its maximum, or its instance type sold out",
    "maxNodes": "autoscale.maxNodes allows no more",
    "doubling": "it has doubled, and its pods' own use does not account for its readings",
    "shadow": "shadow mode or a pause keeps loadgate from asking for more",
}


class Asked(NamedTuple):
    """What a pool's Deployment of placeholders says. It outlasts a restart."""

    replicas: int = 0
    grew_at: float = 0.0  # when the pool last lacked a node that was asked for
    base: int = 0  # the pool's working nodes when they were last enough


class PoolNeed(msgspec.Struct, rename="camel", kw_only=True):
    """A pool's nodes, and those that its load needs."""

    nodes: int
    needed: int | None = None  # None while it cannot be told
    resource: Resource | None = None  # the one that needs the most nodes
    reason: str
    limit: Limit | None = None  # why the pool has fewer nodes than it needs


class Decision(NamedTuple):
    need: PoolNeed
    asked: Asked
    constraints: Constraints  # of its placeholders


class _Sample(NamedTuple):
    time: float
    use: Resources
    lasting: Resources  # the least use of the last `after` seconds


class Needs:
    """Follows each pool's use over time. After a restart no pool shrinks until its peak is known again."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[_Sample]] = {}  # by pool, since its readings were last missing

    def decide(
        self,
        policy: Policy,
        nodes: Iterable[Node],
        pods: Iterable[Pod],
        waiting: Sequence[Pod],
        sizing: Sizing,
        asked: Mapping[str, Asked],
        now: float,
    ) -> dict[str, Decision]:
        """Return the decision for each pool that has nodes. `waiting` has the pods that wait for load."""
        settings, index, members = policy.autoscale or Autoscale(), PodIndex(pods), dict[str, list[Node]]()
        for node in nodes:
            if node.out_of_service != "serverless" and not node.is_control_plane:
                members.setdefault(policy.pool_name(node) or NO_POOL, []).append(node)
        self._samples = {name: self._samples.get(name, deque()) for name in members}
        decisions = {}
        for name in sorted(members):
            pool = NodePool(policy, members[name], index, sizing, settings.min_node_age, now)
            # A pod that several pools could take counts in the first.
            kinds = {pod.constraints for pod in one_of_each_kind(policy, waiting) if could_fit(pod, pool.usual)}
            its_waiting = [pod for pod in waiting if pod.constraints in kinds]
            waiting = [pod for pod in waiting if pod.constraints not in kinds]
            need, after = _decide(settings, pool, its_waiting, self._samples[name], asked.get(name, Asked()))
            decisions[name] = Decision(need, after, pool.constraints)
        return decisions


def _decide(
    settings: Autoscale, pool: NodePool, waiting: Sequence[Pod], samples: deque[_Sample], before: Asked
) -> tuple[PoolNeed, Asked]:
    present, others, now = len(pool.suitable) + len(pool.others), len(pool.others), pool.now
    if not pool.thresholds:
        return PoolNeed(nodes=present, reason="neither CPU nor memory has a threshold there"), before._replace(
            replicas=0
        )
    if (use := pool.use()) is None:
        samples.clear()
        return PoolNeed(nodes=present, reason="over a fifth of its nodes have no fresh reading"), before
    window, of_waiting = (
        max(pool.policy.metrics[name].window for name, _ in pool.thresholds.values()),
        pool.size_of(waiting),
    )
    peak_time = _PEAK_OF_WINDOWS * window
    if (peak := _note(samples, _sum(use, of_waiting), now, settings.after, peak_time)) is None:
        return PoolNeed(nodes=present, reason="its load has not been followed for long enough"), before

    def placeholders(amounts: Resources, below_target: float = 0.0) -> dict[Resource, int]:
        targets = {resource: settings.target * threshold for resource, (_, threshold) in pool.thresholds.items()}
        levels = {resource: max(target - below_target, target / 2) for resource, target in targets.items()}
        return {each: pool.placeholders_for(each, amounts.of(each) / level) for each, level in levels.items()}

    resource, needed = max(placeholders(peak).items(), key=lambda entry: entry[1])
    filled = pool.nodes_filled_by_requests()
    base = len(pool.working) if needed + others <= len(pool.working) else before.base or present
    # A pool may double on the readings alone. Beyond that, its pods have to account for them.
    by_pods = Resources(*(amount / PODS_SHARE_OF_READING for amount in _sum(pool.use_of_pods(), of_waiting)))
    is_settled = now - samples[0].time >= peak_time and now - before.grew_at >= _KEPT_FOR_WINDOWS * window
    # Requests fall as soon as pods go, and that must not take away a node that has just been added.
    default_most = max(_DEFAULT_MAX_IN_TIMES_REQUESTED * filled, 0 if is_settled else before.replicas + others)
    most: dict[Limit, int] = {
        "maxNodes": (settings.max_nodes or default_most) - others,
        "doubling": max(2 * max(base, filled) - others, *placeholders(by_pods).values()),
    }
    replicas = max(before.replicas, min(needed, *most.values()))
    if is_settled:
        replicas = min(replicas, max(placeholders(peak, settings.hysteresis).values()))
    # A node that was asked for, has not come and is no longer needed is given up at once.
    replicas = max(0, min(replicas, most["maxNodes"], max(needed, len(pool.suitable))))
    limit: Limit | None = None
    if needed > len(pool.suitable):
        limit = "autoscaler" if replicas > len(pool.suitable) else min(most, key=most.__getitem__)
    need = PoolNeed(nodes=present, needed=needed + others, resource=resource, reason="", limit=limit)
    need.reason = _reason(resource, peak, settings.target * pool.thresholds[resource][1])
    if not pool.policy.enforced:
        need.limit = "shadow" if limit and before.replicas <= len(pool.suitable) else limit
        return need, before
    return need, Asked(replicas, now if limit == "autoscaler" else before.grew_at, base)


def _note(samples: deque[_Sample], use: Resources, now: float, after: float, peak_time: float) -> Resources | None:
    """Add a sample. Return the highest use that has lasted for `after` seconds, or None until there is one."""
    recent = [each.use for each in samples if now - each.time <= after]
    has_lasted = now - (samples[0].time if samples else now) >= after
    samples.append(
        _Sample(now, use, Resources(*map(min, zip(use, *recent, strict=True))) if has_lasted else Resources())
    )
    while len(samples) > 1 and now - samples[1].time >= max(peak_time, after):
        samples.popleft()
    return Resources(*map(max, zip(*(each.lasting for each in samples), strict=True))) if has_lasted else None


def _sum(first: Resources, second: Resources) -> Resources:
    return Resources(*(first.of(each) + second.of(each) for each in RESOURCES))


def _reason(resource: Resource, peak: Resources, level: float) -> str:
    amount = f"{peak.cpu:,.1f} cores" if resource == "cpu" else f"{peak.memory / 2**30:,.1f} GiB"
    return f"it lately used {amount}, and its nodes are to run at {level:.0%}"
