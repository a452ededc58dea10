"""Scores a pod's candidate nodes by their load, and fits the scores to 0-10."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.columns import Candidates, Floats
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.placement.strategies import Forecast, strategy_of
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Size


def knows_any(view: LoadView, names: Sequence[str]) -> bool:
    """Return whether a metric that is scored has a fresh reading on any of these nodes."""
    loads = (view.loads[name].metrics for name in names if name in view.loads)
    metrics = view.policy.metrics
    return any(metrics[name].weight and load.projected is not None for each in loads for name, load in each.items())


def raw_scores(view: LoadView, pod: Pod, names: Sequence[str]) -> Floats | None:
    """Return each candidate's score with the pod on it, or None if nothing is known that would tell them apart."""
    sizes = {resource: view.sizing.size(pod, resource) for resource in RESOURCES}
    counts = view.pods.predecessors_by_node(pod)
    replaced = np.fromiter(map(counts.get, names, repeat(0)), float, len(names)) if counts else None
    return _by_load(view.policy, view.columns.of(names), pod, sizes, replaced)


def _by_load(
    policy: Policy, candidates: Candidates, pod: Pod, sizes: Mapping[Resource, Size], replaced: Floats | None
) -> Floats | None:
    """Score the candidates by load alone. One of unknown load is taken to be typical, but for its pods in flight."""
    weighted = [candidates.loads[name] for name, metric in policy.metrics.items() if metric.weight]
    if not weighted or (unknown := np.count_nonzero(gaps := np.isnan(reduce(np.fmax, weighted)))) == len(gaps):
        return None
    known = ~gaps if unknown else slice(None)
    # The floor for starting up is left out here, because it would hide which resource the pod needs most.
    amounts = {
        resource: min(size.worst_case, max(size.amount, pod.requests.of(resource))) for resource, size in sizes.items()
    }
    columns, demand, leaving, requested, request = {}, {}, {}, {}, {}
    for name, metric in policy.metrics.items():
        scored = metric.weight or metric.deviation_of
        if scored and (column := _without_gaps(candidates.loads[name][known])) is not None:
            if metric.resource:
                demand[name] = amounts[metric.resource] * candidates.per_unit[metric.resource][known]
                if replaced is not None and sizes[metric.resource].trust == "current":
                    leaving[name] = np.minimum(column, demand[name] * replaced[known])
                column = column + demand[name]
                request[name] = pod.requests.of(metric.resource) * candidates.per_request[metric.resource][known]
                requested[name] = candidates.requested[metric.resource][known] + request[name]
            columns[name] = column
    scores = strategy_of(policy).scores(policy, Forecast(columns, demand, leaving, requested, request))
    if scores is None or not unknown:
        return scores
    raw: Floats = np.median(scores) - 100 * np.maximum(0, candidates.arriving - np.median(candidates.arriving[known]))
    raw[known] = scores
    return raw


def _without_gaps(loads: Floats) -> Floats | None:
    """Replace each unknown load with the median of the others. Return None if the metric is known for no candidate."""
    gaps = np.isnan(loads)
    if not np.count_nonzero(gaps):
        return loads
    return None if gaps.all() else np.where(gaps, np.median(loads[~gaps]), loads)


MAX_SCORE = 10
# Candidates closer together than this many raw points are not stretched over the whole of 0-10.
MIN_SPAN = 12.0
# If there are more candidates than this, only the best are stretched and the rest score 0. The ten steps then tell
# the best nodes apart, and the reply is short.
CONTENDERS = 100
# This is the extender's weight in kube-scheduler, and the points that one step of its score is then worth there.
EXTENDER_WEIGHT = 4
STEP_POINTS = 10 * EXTENDER_WEIGHT


class Ranking(NamedTuple):
    scores: Mapping[str, int]  # from 0 to 10; among many candidates, those that score 0 are left out
    best: str | None  # the node that the pod will probably get

    @classmethod
    def of(cls, scores: Mapping[str, int], names: Sequence[str], best: str) -> "Ranking":
        """Return the ranking of these candidates. Any that has no score gets 0."""
        if len(names) <= CONTENDERS:
            return cls({name: scores.get(name, 0) for name in names}, best)
        # Only differences matter to the scheduler.
        least = min(scores.values()) if len(scores) == len(names) else 0
        return cls({name: score - least for name, score in scores.items() if score > least}, best)


def equal_scores(names: Sequence[str]) -> Mapping[str, int]:
    """Return the scores that change nothing, so that the scheduler chooses as if there were no extender."""
    return dict.fromkeys(names, 0) if len(names) <= CONTENDERS else {}


def best_of(view: LoadView, names: Sequence[str], raw: Floats | None) -> str:
    """Return the candidate with the highest raw score. Of equals, it is the one with the least requested."""
    tied = names if raw is None else [names[index] for index in (raw == raw[raw.argmax()]).nonzero()[0].tolist()]
    if len(tied) == 1:
        return tied[0]

    def requested(name: str) -> tuple[float, int]:
        if not (load := view.loads.get(name)):
            return 0.0, 0
        (cpu, memory, pods, _), allocatable = view.pods.requested_on(name), load.node.allocatable
        return cpu / (allocatable.cpu or math.inf) + memory / (allocatable.memory or math.inf), pods

    return min(tied[:CONTENDERS], key=requested)


def graded(view: LoadView, names: Sequence[str], raw: Floats | None, best: str) -> dict[str, int]:
    """Return scores that leave it to the scheduler to choose among nodes of about the same load."""
    scores = stretch(np.zeros(len(names)) if raw is None else raw)
    # The pod's provisional place is held on the best node, so the scheduler should choose that one. If it chose
    # others in a burst, they would fill unseen, and the best would seem to fill with pods that it never got.
    if not view.with_pods_in_flight.isdisjoint(names):
        scores = np.minimum(scores, MAX_SCORE - 1)
    return dict(zip(names, scores.tolist(), strict=True)) | {best: MAX_SCORE}


def _bottom_of_span(raw: Floats) -> float:
    """Return the raw score that becomes 0."""
    last = np.partition(raw, -CONTENDERS)[-CONTENDERS] if len(raw) > CONTENDERS else raw.min()
    return float(min(last, raw.max() - MIN_SPAN))


def stretch(raw: Floats) -> NDArray[np.int64]:
    """Turn raw scores into whole scores, with the best at 10. Halves round up."""
    best = float(raw.max())
    scale = MAX_SCORE / (best - _bottom_of_span(raw))
    offset = MAX_SCORE + 0.5 + 1e-9 - best * scale
    return np.maximum(raw * scale + offset, 0).astype(np.int64)
