"""The arithmetic of scores. Loads are shares; raw scores run from 0 to 100, higher is better.

Candidates are scored a metric at a time, over columns, because this runs for every pod on hundreds of nodes.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from loadgate_policies.load import MetricLoad, NodeLoad
from loadgate_policies.objects import Resources
from loadgate_policies.policy import Policy

MAX_SCORE = 10
# Candidates closer together than this many raw points are not stretched over the whole of 0-10.
MIN_SPAN = 12.0
# Of more candidates than this, only the best are stretched and the rest score 0. The ten steps then go where
# the winner is, and the reply is short.
CONTENDERS = 100
# The extender's weight in kube-scheduler: one step of our score is worth 10 × this.
EXTENDER_WEIGHT = 4
# For spread, tuned on the simulator. What a pod uses is a guess, and overfilling a cool node costs more than
# leaving it a little cool, so pods in flight count for more than expected and pods that left for less.
IN_FLIGHT_FACTOR = 1.3
LINGERING_FACTOR = 0.7
# However light its weight, no load counts for less than its value minus this many points.
WORST_MARGIN = 30

# Each metric's projected load (None: unknown), then the share that one core and one byte take.
Row = tuple[float | None, ...]


def row_of(policy: Policy, load: NodeLoad, use_ratios: Mapping[str, float]) -> Row | None:
    """None when nothing that is scored is known."""
    if not any(m.weight and load.metrics[name].projected is not None for name, m in policy.metrics.items()):
        return None
    units = [1 / size if size else 0.0 for size in load.node.capacity]
    if policy.scoring.strategy == "spread":
        return (*[_outlook(metric, use_ratios.get(name, 1.0)) for name, metric in load.metrics.items()], *units)
    return (*[metric.projected for metric in load.metrics.values()], *units)


def _outlook(load: MetricLoad, use_ratio: float) -> float | None:
    if load.projected is None:
        return None
    remaining = load.projected - load.in_flight - LINGERING_FACTOR * use_ratio * load.lingering
    return max(0.0, remaining) + IN_FLIGHT_FACTOR * use_ratio * load.in_flight


def pack(cpu: float, target: float) -> float:
    """Trimaran's TargetLoadPacking."""
    u, t = cpu * 100, target * 100
    if u <= t:
        return t + (100 - t) * u / t
    return max(0.0, t * (100 - u) / (100 - t))


def risk(mean: float, deviation: float, margin: float, sensitivity: float) -> float:
    """Trimaran's LoadVariationRiskBalancing."""
    swing = min(1.0, margin * math.pow(min(1.0, deviation), 1 / sensitivity))
    return 100 * (1 - (min(1.0, mean) + swing) / 2)


def raw_scores(policy: Policy, rows: Sequence[Row | None], use: Resources) -> list[float]:
    """Each candidate's score with the arriving pod on it. An unknown one gets the median of the known."""
    known = [row for row in rows if row]
    if not known:
        return [0.0] * len(rows)
    scores = _STRATEGIES[policy.scoring.strategy](policy, _columns(policy, known, use)) or [0.0] * len(known)
    if len(known) == len(rows):
        return scores
    middle, rest = median(scores), iter(scores)
    return [next(rest) if row else middle for row in rows]


def stretch(raw: Sequence[float]) -> list[int]:
    """Whole scores, with the best at 10. Halves round up."""
    if not raw:
        return []
    best, last = max(raw), sorted(raw)[-CONTENDERS] if len(raw) > CONTENDERS else min(raw)
    scale = MAX_SCORE / max(best - last, MIN_SPAN)
    offset, floor = MAX_SCORE + 0.5 + 1e-9 - best * scale, math.floor
    return [floor(points) if (points := score * scale + offset) > 0 else 0 for score in raw]


_Columns = dict[str, Sequence[float]]


def _columns(policy: Policy, rows: list[Row], use: Resources) -> _Columns:
    """Load by metric, with the pod added. A gap takes the metric's median; a metric known nowhere drops out."""
    table: list[Sequence[Any]] = list(zip(*rows, strict=False))
    columns: _Columns = {}
    for (name, metric), column in zip(policy.metrics.items(), table, strict=False):
        if not (metric.weight or metric.deviation_of):
            continue
        if None in column:
            present = [value for value in column if value is not None]
            if not present:
                continue
            middle = median(present)
            column = [middle if value is None else value for value in column]
        if metric.resource:
            amount, units = (use.cpu, table[-2]) if metric.resource == "cpu" else (use.memory, table[-1])
            column = [value + amount * unit for value, unit in zip(column, units, strict=False)]
        columns[name] = column
    return columns


def _spread(policy: Policy, columns: _Columns) -> list[float]:
    """100 less the weighted root mean square of the loads, so that one high load costs more than two middling."""
    weights = {name: weight for name in columns if (weight := policy.metrics[name].weight)}
    total = sum(weights.values())
    scaled = []
    for name, weight in weights.items():
        factor = 100 * math.sqrt(weight / total)
        scaled.append([value * factor for value in columns[name]])
    scores = [100 - length for length in map(math.hypot, *scaled)]
    for name in weights:
        # The margin binds only where a load is high and its weight low, so most columns need no second pass.
        if max(columns[name]) * (1 - math.sqrt(weights[name] / total)) * 100 > WORST_MARGIN:
            pairs = zip(scores, columns[name], strict=False)
            scores = [cap if (cap := 100 + WORST_MARGIN - 100 * load) < score else score for score, load in pairs]
    return scores


def _pack(policy: Policy, columns: _Columns) -> list[float]:
    target = policy.scoring.target
    cpu = next((columns[name] for name in columns if policy.metrics[name].resource == "cpu"), ())
    return [pack(value, target) for value in cpu]


def _risk(policy: Policy, columns: _Columns) -> list[float]:
    margin, sensitivity = policy.scoring.margin, policy.scoring.sensitivity
    deviations = {policy.metrics[name].deviation_of: column for name, column in columns.items()}
    by_resource = []
    for name, means in columns.items():
        if policy.metrics[name].resource:
            pairs = zip(means, deviations.get(name) or [0.0] * len(means), strict=True)
            by_resource.append([risk(mean, deviation, margin, sensitivity) for mean, deviation in pairs])
    return [min(scores) for scores in zip(*by_resource, strict=True)]


_STRATEGIES = {"spread": _spread, "pack": _pack, "risk": _risk}
