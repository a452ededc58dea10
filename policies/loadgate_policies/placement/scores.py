"""Scores a pod's candidate nodes by their load and by the pod's siblings, and fits the scores to 0-10."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import FULL_TWICE
from loadgate_policies.placement.sample import LEAST_SAMPLE, STOCK_PERCENT, sample_size
from loadgate_policies.placement.strategies import Floats, Forecast, strategy_of
from loadgate_policies.policy.schema import Policy
from loadgate_policies.sizes.kinds import Size

_UNKNOWN_NODE = 0  # the slot of every node that the view does not have
_FIRST_SLOTS = 64


@dataclass(frozen=True, slots=True)
class Candidates:
    """The loads of one pod's candidate nodes. Each array has an entry for each candidate."""

    loads: dict[str, Floats]  # by metric; an unknown load is NaN
    per_unit: dict[Resource, Floats]  # the share of the node that one core or one byte takes


class Scoreboard:
    """Keeps a view's loads in arrays, so that thousands of candidates can be scored in a few steps."""

    def __init__(self, view: LoadView) -> None:
        self.view = view
        self._slots: dict[str, int] = {}
        self._free = list(range(1, _FIRST_SLOTS))
        self._per_unit = {resource: np.zeros(_FIRST_SLOTS) for resource in RESOURCES}
        self._loads: dict[str, Floats] = {}
        view.on_node_change(self._refresh)

    def candidates(self, names: Sequence[str]) -> Candidates:
        slots = np.fromiter(map(self._slots.get, names, repeat(_UNKNOWN_NODE)), np.intp, len(names))
        return Candidates(
            loads={metric: column[slots] for metric, column in self._columns().items()},
            per_unit={resource: column[slots] for resource, column in self._per_unit.items()},
        )

    def _columns(self) -> dict[str, Floats]:
        """Return the array of each metric. If the policy's metrics have changed, the view refills new arrays."""
        if self._loads.keys() != self.view.policy.metrics.keys():
            self._loads = {metric: np.full_like(self._per_unit["cpu"], np.nan) for metric in self.view.policy.metrics}
        return self._loads

    def _refresh(self, name: str) -> None:
        load = self.view.loads.get(name)
        if load is None:
            if name in self._slots:
                self._free.append(self._slots.pop(name))
            return
        slot = self._slot_of(name)
        for metric, column in self._columns().items():
            # Without a cap, one node that is far above full would leave no steps of the score for the others.
            value = load.metrics[metric].projected if metric in load.metrics else None
            column[slot] = np.nan if value is None else min(value, FULL_TWICE)
        for resource, column in self._per_unit.items():
            capacity = load.node.capacity.of(resource)
            column[slot] = 1 / capacity if capacity else 0.0

    def _slot_of(self, name: str) -> int:
        if name not in self._slots:
            if not self._free:
                self._double()
            self._slots[name] = self._free.pop()
        return self._slots[name]

    def _double(self) -> None:
        size = len(self._per_unit["cpu"])
        self._free = list(range(size, 2 * size))
        self._loads = {metric: np.resize(column, 2 * size) for metric, column in self._loads.items()}
        self._per_unit = {resource: np.resize(column, 2 * size) for resource, column in self._per_unit.items()}


# A sibling in the same zone counts for this much of one on the same node.
_ZONE_PART = 0.5
# These are the skews for hosts and for zones, and the weight, of kube-scheduler's default topology spreading.
_HOST_SKEW, _ZONE_SKEW, _WEIGHT = 3, 5, 2


@dataclass(frozen=True, slots=True)
class SiblingCounts:
    """For each candidate, the number of the arriving pod's siblings on that node and in its zone."""

    on_node: Floats
    in_zone: Floats | None = None  # None if the cluster has no zones
    zones: int = 0

    def cost(self) -> Floats:
        """Return the cost of the siblings. The first one on a node costs 1, and each further one costs less."""
        cost: Floats = np.log2(1 + self.on_node)
        return cost if self.in_zone is None else cost + _ZONE_PART * np.log2(1 + self.in_zone)

    def stock_points(self) -> Floats:
        """Return the points that kube-scheduler's PodTopologySpread plugin gives each candidate by default."""
        crowded = self.on_node * math.log(len(self.on_node) + 2) + _HOST_SKEW - 1
        if self.in_zone is not None:
            crowded += self.in_zone * math.log(self.zones + 2) + _ZONE_SKEW - 1
        crowded = np.round(crowded)
        points: Floats = _WEIGHT * (100 * (crowded.max() + crowded.min() - crowded) // crowded.max())
        return points


def siblings_near(view: LoadView, pod: Pod, names: Sequence[str]) -> SiblingCounts | None:
    """Count the pod's siblings for each candidate. Return None if it has none."""
    by_node = view.pods.siblings_by_node(pod)
    if (on_node := _count_on(by_node, names)) is None:
        return None
    zones = len(view.zones.sizes.keys() - {None})
    if not zones:
        return SiblingCounts(on_node)
    by_zone: dict[str | None, int] = {}
    for name, count in by_node.items():
        if (zone := view.zones.of.get(name)) is not None:
            by_zone[zone] = by_zone.get(zone, 0) + count
    in_zone = np.fromiter(map(by_zone.get, map(view.zones.of.get, names), repeat(0)), float, len(names))
    return SiblingCounts(on_node, in_zone, zones)


def _count_on(by_node: Mapping[str, int], names: Sequence[str]) -> Floats | None:
    """Return the count for each candidate, or None if there are no pods to count."""
    return np.fromiter(map(by_node.get, names, repeat(0)), float, len(names)) if by_node else None


def raw_scores(board: Scoreboard, pod: Pod, names: Sequence[str], siblings: SiblingCounts | None) -> Floats | None:
    """Return each candidate's score with the pod on it, or None if nothing is known that would tell them apart."""
    view = board.view
    sizes = {resource: view.sizing.size(pod, resource) for resource in RESOURCES}
    replaced = _count_on(view.pods.predecessors_by_node(pod), names)
    raw = _by_load(view.policy, board.candidates(names), sizes, replaced)
    if raw is not None and siblings:
        raw -= strategy_of(view.policy).sibling_penalty * siblings.cost()
    return raw


def _by_load(
    policy: Policy, candidates: Candidates, sizes: Mapping[Resource, Size], replaced: Floats | None
) -> Floats | None:
    """Score the candidates by load alone. One whose load is unknown gets the median of the others' scores."""
    gaps = [np.isnan(candidates.loads[name]) for name, metric in policy.metrics.items() if metric.weight]
    if not gaps or (unknown := reduce(np.logical_and, gaps)).all():
        return None
    known = ~unknown if unknown.any() else slice(None)
    columns, demand, leaving = {}, {}, {}
    for name, metric in policy.metrics.items():
        scored = metric.weight or metric.deviation_of
        if scored and (column := _without_gaps(candidates.loads[name][known])) is not None:
            if metric.resource:
                size = sizes[metric.resource]
                demand[name] = size.amount * candidates.per_unit[metric.resource][known]
                if replaced is not None and size.kind != "guessed":
                    leaving[name] = np.minimum(column, demand[name] * replaced[known])
                column = column + demand[name]
            columns[name] = column
    scores = strategy_of(policy).scores(policy, Forecast(columns, demand, leaving))
    if scores is None or len(scores) == len(unknown):
        return scores
    raw = np.full(len(unknown), np.median(scores))
    raw[known] = scores
    return raw


def _without_gaps(loads: Floats) -> Floats | None:
    """Replace each unknown load with the median of the others. Return None if the metric is known for no candidate."""
    gaps = np.isnan(loads)
    if not gaps.any():
        return loads
    return None if gaps.all() else np.where(gaps, np.median(loads[~gaps]), loads)


MAX_SCORE = 10
# Candidates closer together than this many raw points are not stretched over the whole of 0-10.
MIN_SPAN = 12.0
# If there are more candidates than this, only the best are stretched and the rest score 0. The ten steps then tell
# the best nodes apart, and the reply is short.
CONTENDERS = 100
_FEWEST_CONTENDERS = 20
# This is the extender's weight in kube-scheduler, and the points that one step of its score is then worth there.
EXTENDER_WEIGHT = 4
STEP_POINTS = 10 * EXTENDER_WEIGHT


class Ranking(NamedTuple):
    scores: Mapping[str, int]  # from 0 to 10; among many candidates, those that score 0 are left out
    best: str | None  # the node that the pod will probably get


def rank(board: Scoreboard, pod: Pod, names: Sequence[str]) -> Ranking:
    view = board.view
    if not names:
        return Ranking({}, None)
    siblings = siblings_near(view, pod, names)
    raw = raw_scores(board, pod, names, siblings)
    if raw is None:
        raw, siblings = np.zeros(len(names)), None
    contenders = _contenders(len(names), len(view.loads))
    scores, winner = stretch(raw, contenders), int(raw.argmax())
    # The pod's provisional place is held on the best node, so the scheduler should choose that one. If it chose
    # others in a burst, they would fill unseen, and the best would seem to fill with pods that it never got.
    if not view.with_pods_in_flight.isdisjoint(names):
        scores = np.minimum(scores, MAX_SCORE - 1)
    if siblings and strategy_of(view.policy).sibling_penalty:
        scores = np.minimum(scores, _despite_spreading(siblings, winner))
    scores[winner] = MAX_SCORE
    if len(names) <= contenders:
        return Ranking(dict(zip(names, scores.tolist(), strict=True)), names[winner])
    # Only differences matter to the scheduler.
    scores -= scores.min()
    (scored,) = scores.nonzero()
    by_name = zip(map(names.__getitem__, scored.tolist()), scores[scored].tolist(), strict=True)
    return Ranking(dict(by_name), names[winner])


def _contenders(candidates: int, nodes: int) -> int:
    """Return how many candidates to stretch. A smaller sample gets fewer, so that a step means the same load."""
    if candidates > LEAST_SAMPLE or nodes <= LEAST_SAMPLE:
        return CONTENDERS
    return max(_FEWEST_CONTENDERS, CONTENDERS * LEAST_SAMPLE // sample_size(nodes, STOCK_PERCENT))


def _despite_spreading(siblings: SiblingCounts, winner: int) -> NDArray[np.int64]:
    """Return the most that each candidate may score without the scheduler's own spreading lifting it over the best."""
    points = siblings.stock_points()
    advantage = np.ceil((points - points[winner]) / STEP_POINTS).astype(np.int64)
    return np.where(advantage > 0, MAX_SCORE - 1 - advantage, MAX_SCORE)


def _bottom_of_span(raw: Floats, contenders: int) -> float:
    """Return the raw score that becomes 0."""
    last = np.partition(raw, -contenders)[-contenders] if len(raw) > contenders else raw.min()
    return float(min(last, raw.max() - MIN_SPAN))


def stretch(raw: Floats, contenders: int = CONTENDERS) -> NDArray[np.int64]:
    """Turn raw scores into whole scores, with the best at 10. Halves round up."""
    best = float(raw.max())
    scale = MAX_SCORE / (best - _bottom_of_span(raw, contenders))
    offset = MAX_SCORE + 0.5 + 1e-9 - best * scale
    return np.maximum(raw * scale + offset, 0).astype(np.int64)
