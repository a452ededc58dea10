"""From nodes' loads to raw scores, by the policy's strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.model.quantities import Resources
from loadgate_policies.placement.strategies.choice import strategy_of
from loadgate_policies.placement.strategies.protocol import Columns
from loadgate_policies.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class Outlook:
    """What scores need to know of a node."""

    loads: tuple[float | None, ...]  # in the order of the policy's metrics; None is unknown
    per_unit: Resources  # the share of the node that one core and one byte take


def outlook_of(policy: Policy, load: NodeLoad, use_ratios: Mapping[str, float]) -> Outlook | None:
    """None when nothing that is scored is known."""
    weighted = (name for name, metric in policy.metrics.items() if metric.weight)
    if all(load.metrics[name].projected is None for name in weighted):
        return None
    strategy = strategy_of(policy)
    loads = [strategy.load_of(metric, use_ratios.get(name, 1.0)) for name, metric in load.metrics.items()]
    per_unit = [1 / size if size else 0.0 for size in load.node.capacity]
    return Outlook(tuple(loads), Resources(*per_unit))


def raw_scores(policy: Policy, outlooks: Sequence[Outlook | None], use: Resources) -> list[float]:
    """Each candidate's score with the arriving pod on it. An unknown one gets the median of the known."""
    known = [outlook for outlook in outlooks if outlook]
    if not known:
        return [0.0] * len(outlooks)
    scores = strategy_of(policy).scores(policy, _columns(policy, known, use)) or [0.0] * len(known)
    if len(known) == len(outlooks):
        return scores
    middle, rest = median(scores), iter(scores)
    return [next(rest) if outlook else middle for outlook in outlooks]


def _columns(policy: Policy, outlooks: list[Outlook], use: Resources) -> Columns:
    """Load by metric, with the pod added. A metric that is known nowhere drops out."""
    by_metric = zip(*[outlook.loads for outlook in outlooks], strict=True)
    columns = {}
    for (name, metric), loads in zip(policy.metrics.items(), by_metric, strict=True):
        if not (metric.weight or metric.deviation_of) or not (column := _without_gaps(loads)):
            continue
        if metric.resource:
            amount = use.of(metric.resource)
            units = map(attrgetter(f"per_unit.{metric.resource}"), outlooks)
            column = [load + amount * unit for load, unit in zip(column, units, strict=True)]
        columns[name] = column
    return columns


def _without_gaps(loads: Sequence[float | None]) -> list[float]:
    """A gap takes the median of the rest."""
    present = [load for load in loads if load is not None]
    if len(present) in (0, len(loads)):
        return present
    middle = median(present)
    return [middle if load is None else load for load in loads]
