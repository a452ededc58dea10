"""Which nodes refuse a pod. Its own size is left out, or a large pod would never fit."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import REASON_PREFIX
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.exemptions import exemption, is_overdue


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
