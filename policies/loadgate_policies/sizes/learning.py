"""Learns one size for each workload from the measured use of its pods."""

import heapq
import math
from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple

from loadgate_policies.model.pods import Pod, Workload
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Sizes
from loadgate_policies.sizes.kinds import NO_AMOUNTS, Amounts

MAX_WORKLOADS = 20_000
# A pod is used as a sample from this many windows after its start. In its first window its average reads low, and in
# its second the average still includes its start-up.
_SETTLED = 2.0
_SETTLED_ENOUGH = 1.5  # for a workload that has no size yet
_WHOLE_WINDOW = 1.0  # for a Job, whose start-up is part of its work
_JOBS = ("Job", "CronJob")
# These kinds rarely run again, so they are dropped first when the table is full.
_ONE_OFF = ("Job", "Pod")
# A smaller change is not worth a write.
_SMALL_CHANGE = 0.1
_NEGLIGIBLE = Resources(cpu=0.005, memory=4 * 2**20)
# To save writes, `seen` is updated only this many times within `maxAge`.
_SEEN_STEPS = 8


class Learned(NamedTuple):
    amounts: Mapping[Resource, float]  # of one pod
    seen: float  # when one of its pods was last measured, roughly


Table = Mapping[Workload, Learned]
# For each resource, the cores or bytes that each pod uses, by the pod's namespace and name.
PodUse = Mapping[Resource, Mapping[tuple[str, str], float]]


def learn(settings: Sizes, table: Table, pods: Iterable[Pod], use: PodUse, now: float) -> dict[Workload, Learned]:
    """Return the table after one round of measurements."""
    replicas: dict[Workload, list[Pod]] = {}
    for pod in pods:
        if pod.running:
            replicas.setdefault(pod.workload, []).append(pod)
    updated = {workload: entry for workload, entry in table.items() if now - entry.seen <= settings.max_age}
    for workload, members in replicas.items():
        if entry := _learn_one(settings, updated.get(workload), members, use, now):
            updated[workload] = entry
    if len(updated) <= MAX_WORKLOADS:
        return updated
    kept = heapq.nlargest(MAX_WORKLOADS, updated, lambda each: (each.kind not in _ONE_OFF, updated[each].seen))
    return {workload: updated[workload] for workload in kept}


def usable_sizes(policy: Policy, table: Table, now: float) -> Amounts:
    """Return the sizes that the policy asks for and that have not expired. No annotator may be left to prune them."""
    settings = policy.sizes
    if settings is None:
        return NO_AMOUNTS
    current = [(workload, entry) for workload, entry in table.items() if now - entry.seen <= settings.max_age]
    return {
        resource: {workload: entry.amounts[resource] for workload, entry in current if resource in entry.amounts}
        if resource in settings.resources
        else {}
        for resource in RESOURCES
    }


def _learn_one(settings: Sizes, old: Learned | None, pods: list[Pod], use: PodUse, now: float) -> Learned | None:
    amounts, measured = dict(old.amounts if old else {}), False
    for resource, by_pod in use.items():
        previous = amounts.get(resource)
        started_by = now - _windows_to_wait(pods[0].workload, previous) * settings.window
        found = [(pod, by_pod[pod.namespace, pod.name]) for pod in pods if (pod.namespace, pod.name) in by_pod]
        samples = [value for pod, value in found if pod.started is not None and pod.started <= started_by]
        measured = measured or bool(found)
        # The last few old replicas of a rollout must not decide the workload's size.
        if samples and (previous is None or pods[0].workload.kind in _JOBS or 2 * len(samples) >= len(found)):
            amounts[resource] = _size_from(samples, previous, resource)
    if not amounts or not measured:
        return old
    unchanged = old and amounts == old.amounts and now - old.seen < settings.max_age / _SEEN_STEPS
    return old if unchanged else Learned(amounts, math.floor(now))


def _windows_to_wait(workload: Workload, previous: float | None) -> float:
    if workload.kind in _JOBS:
        return _WHOLE_WINDOW
    return _SETTLED_ENOUGH if previous is None else _SETTLED


def _size_from(samples: list[float], previous: float | None, resource: Resource) -> float:
    """Return the median. With two replicas, either may be unusual, so the one closer to the previous size is kept."""
    if len(samples) == 2:
        samples = [*samples, previous or 0.0]
    amount = median(samples)
    if previous is not None and abs(amount - previous) <= max(_SMALL_CHANGE * previous, _NEGLIGIBLE.of(resource)):
        return previous
    return float(f"{amount:.3g}")
