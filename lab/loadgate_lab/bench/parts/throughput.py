"""Pods a second through the real scheduler."""

import signal
from collections.abc import Callable, Mapping
from statistics import median, quantiles
from typing import Any

from loadgate_lab.bench.baseline import SHORTLIST
from loadgate_lab.bench.burst import CLASSES, LIFTED_LIMIT, Burst
from loadgate_lab.bench.rig import Rig
from loadgate_policies.placement.sample import OUR_PERCENT
from loadgate_scheduler.configuration import scheduler_configuration

_ALONE, _OURS, _DO_NOTHING = "scheduler alone", "loadgate", "do-nothing extender"
_UNDER_THE_LIMIT = 400  # pods are enough, as the rate hardly varies there

# Each starts what it needs, and returns the scheduler's configuration.
Arms = Mapping[str, Callable[[], Mapping[str, Any]]]


def run(rig: Rig) -> None:
    rig.grow(rig.settings.nodes)
    burst = Burst(rig.lab, rig.settings.burst)

    def ours(**overrides: Any) -> dict[str, Any]:
        return scheduler_configuration(rig.start_extender(classes=CLASSES, **overrides).url)

    # Each run gets a new extender, so that none works off the events of another's run. Arms that are compared
    # with each other run back to back, because a shared machine's speed drifts.
    arms: Arms = {
        _DO_NOTHING: lambda: scheduler_configuration(rig.start_baseline().url),
        _OURS: ours,
        _ALONE: dict,
        "loadgate, shortlist 1": lambda: ours(scoring={"shortlist": 1}),
        f"{_ALONE}, at our sample": lambda: {"percentageOfNodesToScore": OUR_PERCENT},
        f"loadgate, shortlist {SHORTLIST}": lambda: ours(scoring={"shortlist": SHORTLIST}),
        f"do-nothing, shortlist {SHORTLIST}": lambda: scheduler_configuration(f"{rig.start_baseline().url}/short"),
    }
    rates = _race(rig, burst, arms, rig.settings.rounds, limit=LIFTED_LIMIT)
    for name, values in rates.items():
        rig.note(name, median(values), "pods/s")
    for name in (name for name in rates if name != _ALONE):
        _compare(rig, f"{name} / alone", rates[name], rates[_ALONE])
    _compare(rig, "loadgate / do-nothing", rates[_OURS], rates[_DO_NOTHING])
    _compare(rig, "loadgate / alone at our sample", rates[_OURS], rates[f"{_ALONE}, at our sample"])

    for name, values in _race(rig, burst, {_OURS: ours, _ALONE: dict}, 1, limit=None, most=_UNDER_THE_LIMIT).items():
        rig.note(f"{name}, at the usual limit of 50 binds a second", median(values), "pods/s")

    frozen = rig.start_extender()
    frozen.process.send(signal.SIGSTOP)
    rig.note("a frozen extender costs each pod", 1 / burst.rate(scheduler_configuration(frozen.url), most=5), "s")


def _race(rig: Rig, burst: Burst, arms: Arms, rounds: int, **options: Any) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in arms}
    before = len(rig.lab.processes.started)
    for turn in range(rounds):
        for name, start in arms.items():
            rates[name].append(burst.rate(start(), **options))
            rig.lab.processes.stop_after(before)
        rig.say(f"Round {turn + 1}: " + ", ".join(f"{values[-1]:.0f}" for values in rates.values()))
    return rates


def _compare(rig: Rig, name: str, ours: list[float], theirs: list[float]) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    rig.note(name, median(ratios), "×")
    if len(ratios) > 1:
        lower, _, upper = quantiles(ratios, method="inclusive")
        rig.note(f"{name}, lower quartile", lower, "×")
        rig.note(f"{name}, upper quartile", upper, "×")
        rig.note(f"{name}, worst round", min(ratios), "×")
