"""Chooses the nodes on which a pod may evict, so that preferring a cool node never costs more pods than stock would."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loadgate_policies.load.pod_index import PodIndex

# kube-scheduler adds this to each victim's priority, so that more victims always make a larger sum.
_PRIORITY_OFFSET = 2**31


class Victims(NamedTuple):
    """The pods that a preemption would evict on one node."""

    uids: Sequence[str]
    budget_violations: int = 0


def no_costlier_than_stock(pods: PodIndex, candidates: Mapping[str, Victims]) -> list[str]:
    """Return the nodes with no more victims and no more broken disruption budgets than the scheduler's own choice."""
    costs = []
    for uids, violations in candidates.values():
        priorities = [pod.priority for uid in uids if (pod := pods.get(uid))]
        if len(priorities) < len(uids):
            return list(candidates)  # The scheduler's choice cannot be told.
        total = sum(priority + _PRIORITY_OFFSET for priority in priorities)
        costs.append((violations, max(priorities, default=-_PRIORITY_OFFSET), total, len(uids)))
    most_violations, _, _, most_victims = min(costs, default=(0, 0, 0, 0))
    return [
        name
        for name, (uids, violations) in candidates.items()
        if len(uids) <= most_victims and violations <= most_violations
    ]
