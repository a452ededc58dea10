"""Which nodes refuse a pod. Its own size is left out, or a large pod would never fit."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import IGNORE_ANNOTATION, REASON_PREFIX
from loadgate_policies.model.pods import Pod
from loadgate_policies.policy.schema import Policy


class Split(NamedTuple):
    passed: Sequence[str]
    refused: dict[str, str]  # node → metric
    overdue: bool = False  # the one node that passed is hot, and maxWait let the pod have it


def split(view: LoadView, pod: Pod, names: Sequence[str], now: float) -> Split:
    hot = view.hot
    if not hot or exemption(view.policy, pod):
        return Split(names, {})
    # `filter` and `filterfalse` keep the loop over thousands of names out of the interpreter.
    refused = {name: hot[name] for name in filter(hot.__contains__, names)}
    passed = tuple(filterfalse(refused.__contains__, names)) if refused else names
    if refused and not passed and is_overdue(view.policy, pod, now):
        least_loaded = min(refused, key=lambda name: view.loads[name].pressure)
        del refused[least_loaded]
        return Split([least_loaded], refused, overdue=True)
    return Split(passed, refused)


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
