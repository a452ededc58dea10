"""Which nodes a pod may have, and in what order. The extender, the reports and the simulator all ask here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice, repeat, zip_longest

from loadgate_policies.flight import expected_use
from loadgate_policies.objects import IGNORE_ANNOTATION, Pod
from loadgate_policies.policy import Policy
from loadgate_policies.scoring import CONTENDERS, MAX_SCORE, MIN_SPAN, Row, raw_scores, stretch
from loadgate_policies.view import LoadView

REASON_PREFIX = "loadgate:"


@dataclass(slots=True)
class Split:
    passed: Sequence[str]
    refused: dict[str, str] = field(default_factory=dict)  # node → metric
    overdue: bool = False  # the one node that passed is hot, and maxWait let the pod have it


def reason(metric: str) -> str:
    """kube-scheduler counts reasons by their text and uses them as format strings: no values, no percent sign."""
    return f"{REASON_PREFIX} {metric} is over its threshold"


def exemption(policy: Policy, pod: Pod) -> str | None:
    """Why the pod passes everywhere, if it does."""
    if pod.ignored:
        return f"it is annotated {IGNORE_ANNOTATION}"
    if pod.of_daemon_set and policy.exempt.daemon_sets:
        return "it belongs to a DaemonSet"
    if pod.namespace in policy.exempt.namespaces:
        return "its namespace is in exempt.namespaces"
    if pod.priority >= policy.exempt.min_priority:
        return "its priority reaches exempt.minPriority"
    return None


def deadline(policy: Policy, pod: Pod) -> float | None:
    """When `maxWait` lets the pod through."""
    return None if policy.max_wait is None or pod.created is None else pod.created + policy.max_wait


def is_overdue(policy: Policy, pod: Pod, now: float) -> bool:
    return (limit := deadline(policy, pod)) is not None and now > limit


def split(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> Split:
    """The rule of both filter and preempt. The pod's own request is left out, or a large pod would never fit."""
    view.advance(now)
    view.release(pod, now)
    hot = view.hot
    if not hot or exemption(view.policy, pod):
        return Split(names)
    refused = {name: hot[name] for name in filter(hot.__contains__, names)}
    passed = list(filterfalse(refused.__contains__, names)) if refused else names
    if refused and not passed and is_overdue(view.policy, pod, now):
        least_loaded = min(refused, key=lambda name: view.loads[name].pressure)
        del refused[least_loaded]
        return Split([least_loaded], refused, overdue=True)
    return Split(passed, refused)


def rank(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> tuple[dict[str, int], str | None]:
    """Scores from 0 to 10, and the best candidate. Of many candidates, those that score 0 are left out."""
    view.advance(now)
    view.release(pod, now)
    many, typical = len(names) > CONTENDERS, None
    if many and view.policy.scoring.strategy != "pack":
        # The arriving pod shifts all scores much alike, so nodes far behind without it need no exact score.
        standings, typical = _standings(view, names)
        ordered = sorted(standings)
        cut = min(ordered[-CONTENDERS], ordered[-1] - MIN_SPAN)
        contenders = [name for name, standing in zip(names, standings, strict=True) if standing >= cut]
    else:
        contenders = list(names)
    rows = list(map(view.rows.get, contenders))
    raw = raw_scores(view.policy, [row or typical for row in rows] if typical else rows, expected_use(pod))
    scores, best = stretch(raw), contenders[raw.index(max(raw))] if raw else None
    if best and scores.count(MAX_SCORE) > 1 and view.any_in_flight(names):
        # The pod's provisional place is held on the best node. Left to break a tie, the scheduler would choose
        # another, and in a burst the best would fill with pods that it never got.
        scores = [min(score, MAX_SCORE - 1) for score in scores]
        scores[contenders.index(best)] = MAX_SCORE
    if not many:
        return dict(zip(contenders, scores, strict=True)), best
    # Only differences matter to the scheduler.
    floor = min(scores) if len(contenders) == len(names) else 0
    return {name: score - floor for name, score in zip(contenders, scores, strict=True) if score > floor}, best


def shortlist(view: LoadView, pod: Pod, names: Sequence[str]) -> Sequence[str]:
    """After `split`: the best `scoring.shortlist` nodes, from each zone in turn so that zone spreading has a choice."""
    size = view.policy.scoring.shortlist
    if size is None or len(names) <= size or exemption(view.policy, pod):
        return names
    if view.standing.keys().isdisjoint(names):
        return names  # nothing is known that would make some the best
    if view.policy.scoring.strategy == "pack":
        raw = raw_scores(view.policy, list(map(view.rows.get, names)), expected_use(pod))
    else:
        raw = _standings(view, names)[0]
    lacking = len(view.zone_sizes)
    enough, zones = math.ceil(size / lacking), dict[str | None, list[str]]()
    for index in sorted(range(len(names)), key=raw.__getitem__, reverse=True):
        (members := zones.setdefault(zone := view.zones.get(names[index]), [])).append(names[index])
        lacking -= len(members) == enough and zone in view.zone_sizes
        if not lacking:
            break
    in_turn = (name for turn in zip_longest(*zones.values()) for name in turn if name is not None)
    return list(islice(in_turn, size))


def _standings(view: LoadView, names: Sequence[str]) -> tuple[list[float], Row | None]:
    """Raw scores before the pod arrives, and the row of the median node if it has to stand in for unknown ones."""
    try:
        return list(map(view.standing.__getitem__, names)), None
    except KeyError:
        known = sorted(filter(view.standing.__contains__, names), key=view.standing.__getitem__)
        if not known:
            return [0.0] * len(names), None
        middle = known[len(known) // 2]
        return list(map(view.standing.get, names, repeat(view.standing[middle]))), view.rows[middle]
