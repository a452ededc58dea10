"""Which nodes refuse a pod. Its own size is left out, or a large pod would never fit."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.exemptions import exemption, is_overdue
from loadgate_policies.placement.waiting.overdue import last_resort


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
    if refused and not passed and is_overdue(view.policy, view.waits.since(pod.uid), now):
        chosen = last_resort(view, pod, names)
        del refused[chosen]
        return Split([chosen], refused, overdue=True)
    return Split(passed, refused)
