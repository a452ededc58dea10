"""From candidates' loads to raw scores, by the policy's strategy."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from loadgate_policies.load.sizing import Size
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.placement.scores.scoreboard import Candidates, Scoreboard
from loadgate_policies.placement.scores.siblings import Crowding, count_on
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.placement.strategies.protocol import Floats, Prospect
from loadgate_policies.policy.schema import Policy


def raw_scores(
    view: LoadView, board: Scoreboard, pod: Pod, names: Sequence[str], crowding: Crowding | None
) -> Floats | None:
    """Each candidate's score with the arriving pod on it. None when nothing is known that would tell them apart."""
    sizes = {resource: view.sizing.size(pod, resource) for resource in RESOURCES}
    replaced = count_on(view.residents.predecessors_by_node(pod), names)
    raw = _by_load(view.policy, board.candidates(names), sizes, replaced)
    if raw is not None and crowding:
        raw -= strategy_of(view.policy).sibling_penalty * crowding.cost()
    return raw


def _by_load(
    policy: Policy, candidates: Candidates, sizes: Mapping[Resource, Size], replaced: Floats | None
) -> Floats | None:
    """An unknown candidate gets the median of the known."""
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
    scores = strategy_of(policy).scores(policy, Prospect(columns, demand, leaving))
    if scores is None or len(scores) == len(unknown):
        return scores
    raw = np.full(len(unknown), np.median(scores))
    raw[known] = scores
    return raw


def _without_gaps(loads: Floats) -> Floats | None:
    """A gap takes the median of the rest. A metric that is known nowhere drops out."""
    gaps = np.isnan(loads)
    if not gaps.any():
        return loads
    return None if gaps.all() else np.where(gaps, np.median(loads[~gaps]), loads)
