"""Chooses the nodes on which a pod may evict, so that preferring a cool node never costs more pods than stock would."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cachetools import TTLCache

from loadgate_policies.load.elapsed import Elapsed
from loadgate_policies.load.pod_index import PodIndex

# kube-scheduler adds this to each victim's priority, so that more victims always make a larger sum.
_PRIORITY_OFFSET = 2**31
# By this many seconds after a preemption, the scheduler has seen that its victims are terminating.
_EVICTING_TAKES = 5.0
_MOST_PREEMPTORS = 100


class Victims(NamedTuple):
    """The pods that a preemption would evict on one node."""

    uids: Sequence[str]
    budget_violations: int = 0


class Cost(NamedTuple):
    """kube-scheduler evicts on the node for which this is lowest."""

    budget_violations: int
    highest_priority: int
    sum_of_priorities: int
    victims: int


def cost_of(pods: PodIndex, victims: Victims) -> Cost | None:
    """Return the cost of evicting these pods, or None if one of them is not known."""
    priorities = [pod.priority for uid in victims.uids if (pod := pods.get(uid))]
    if len(priorities) < len(victims.uids):
        return None
    total = sum(priority + _PRIORITY_OFFSET for priority in priorities)
    return Cost(victims.budget_violations, max(priorities, default=-_PRIORITY_OFFSET), total, len(priorities))


def no_costlier_than_stock(pods: PodIndex, candidates: Mapping[str, Victims]) -> list[str]:
    """Return the nodes with no more victims and no more broken disruption budgets than the scheduler's own choice."""
    costs = {name: cost for name, victims in candidates.items() if (cost := cost_of(pods, victims))}
    if not costs or len(costs) < len(candidates):
        return list(candidates)  # The scheduler's choice cannot be told.
    stock = min(costs.values())
    return [
        name
        for name, cost in costs.items()
        if cost.victims <= stock.victims and cost.budget_violations <= stock.budget_violations
    ]


class RecentPreemptions:
    """Keeps a pod from evicting on a second node.

    The scheduler may try a pod again before it sees that the victims are terminating. On its own it then picks the
    same victims. It would pick others if a reading had changed its candidates in between.
    """

    def __init__(self, elapsed: Elapsed) -> None:
        self._allowed = TTLCache[str, Mapping[str, Victims]](_MOST_PREEMPTORS, _EVICTING_TAKES, elapsed)  # by pod uid

    def note(self, uid: str, allowed: Mapping[str, Victims]) -> None:
        self._allowed[uid] = allowed

    def nodes(self) -> set[str]:
        """Return the nodes where the scheduler may be making room, although no watch has shown a nomination yet."""
        return {name for allowed in self._allowed.values() for name in allowed}

    def repeated(self, uid: str, candidates: Mapping[str, Victims]) -> list[str]:
        """Return the candidates whose victims the pod has only just been allowed to evict."""
        allowed = self._allowed.get(uid, {})
        return [
            name
            for name, victims in candidates.items()
            if name in allowed and set(victims.uids).issubset(allowed[name].uids)
        ]
