"""Which nodes a pod may have, and in what order. The extender, the reports and the simulator all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from loadgate_policies.flight import expected_use
from loadgate_policies.objects import IGNORE_ANNOTATION, ZONE_LABEL, Pod
from loadgate_policies.policy import Policy
from loadgate_policies.scoring import raw_scores, stretch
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
    refused = {name: hot[name] for name in names if name in hot}
    passed = [name for name in names if name not in hot] if refused else names
    if refused and not passed and is_overdue(view.policy, pod, now):
        least_loaded = min(refused, key=lambda name: view.loads[name].pressure)
        del refused[least_loaded]
        return Split([least_loaded], refused, overdue=True)
    return Split(passed, refused)


def rank(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> tuple[list[int], str | None]:
    """The candidates' scores from 0 to 10, and the best of them."""
    raw = _raw(view, pod, names, now)
    return stretch(raw), names[raw.index(max(raw))] if raw else None


def shortlist(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> Sequence[str]:
    """The best `scoring.shortlist` candidates, taken from each zone in turn so that zone spreading has a choice."""
    size = view.policy.scoring.shortlist
    if size is None or len(names) <= size or exemption(view.policy, pod):
        return names
    raw, loads = _raw(view, pod, names, now), view.loads
    if max(raw) == min(raw):
        return names  # nothing is known that would make some the best
    zones: dict[str | None, list[str]] = {}
    for index in sorted(range(len(names)), key=raw.__getitem__, reverse=True):
        load = loads.get(names[index])
        zones.setdefault(load.node.labels.get(ZONE_LABEL) if load else None, []).append(names[index])
    in_turn = (name for turn in zip_longest(*zones.values()) for name in turn if name is not None)
    return list(islice(in_turn, size))


def _raw(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> list[float]:
    view.advance(now)
    view.release(pod, now)
    return raw_scores(view.policy, list(map(view.rows.get, names)), expected_use(pod))
