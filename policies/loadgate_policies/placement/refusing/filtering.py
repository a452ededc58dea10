"""Which nodes refuse a pod. A threshold leaves its own size out, or a large pod would never fit."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.refusing.ceilings import NO_CEILINGS, Ceilings, Victims, ceilings_for
from loadgate_policies.placement.refusing.exemptions import exemption, is_overdue
from loadgate_policies.placement.refusing.overdue import last_resort
from loadgate_policies.placement.scores.scoreboard import Scoreboard


class Split(NamedTuple):
    passed: Sequence[str]
    refused: dict[str, str]  # node → metric
    overdue: bool = False  # the one node that passed is hot, and maxWait let the pod have it
    ceilings: Ceilings = NO_CEILINGS


def split(
    view: LoadView,
    board: Scoreboard,
    pod: Pod,
    names: Sequence[str],
    now: float,
    victims: Victims,
    *,
    patient: bool = False,
) -> Split:
    hot = view.hot_for(view.policy.class_of(pod)).by_node
    if not (hot or view.policy.ceilings) or exemption(view.policy, pod):
        return Split(names, {})
    ceilings = ceilings_for(view, board, pod, names, victims)
    # `filter` and `filterfalse` keep the loop over thousands of names out of the interpreter.
    refused = {name: hot[name] for name in filter(hot.__contains__, names)}
    refused.update(ceilings.refused)
    passed = tuple(filterfalse(refused.__contains__, names)) if refused else names
    if not (passed or patient) and is_overdue(view.policy, pod, view.waits.since(pod.uid), now):
        only_hot = [name for name in names if name not in ceilings.refused]
        if only_hot:
            chosen = last_resort(view, pod, only_hot)
            del refused[chosen]
            return Split([chosen], refused, True, ceilings)
    return Split(passed, refused, False, ceilings)
