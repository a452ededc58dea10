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
_OUR_SAMPLE = "scheduler alone, at our sample"
_CONTEXT_EVERY = 4  # rounds, for the arms that have no target

# Each starts what it needs, and returns the scheduler's configuration.
Arms = Mapping[str, Callable[[], Mapping[str, Any]]]
Rates = dict[str, float]  # of one round, by arm


def run(rig: Rig) -> None:
    rig.grow(rig.settings.nodes)
    burst = Burst(rig.lab, rig.settings.burst)

    def ours(**overrides: Any) -> dict[str, Any]:
        return scheduler_configuration(rig.start_extender(classes=CLASSES, **overrides).url)

    # Each run gets a new extender, so that none works off the events of another's run. Arms that are compared
    # with each other run back to back, because a shared machine's speed drifts.
    headline: Arms = {_OURS: ours, _ALONE: dict, "loadgate, shortlist 1": lambda: ours(scoring={"shortlist": 1})}
    context: Arms = {
        _OUR_SAMPLE: lambda: {"percentageOfNodesToScore": OUR_PERCENT},
        f"loadgate, shortlist {SHORTLIST}": lambda: ours(scoring={"shortlist": SHORTLIST}),
        _DO_NOTHING: lambda: scheduler_configuration(rig.start_baseline().url),
        f"do-nothing, shortlist {SHORTLIST}": lambda: scheduler_configuration(f"{rig.start_baseline().url}/short"),
    }
    rounds = [
        _race(rig, burst, headline if turn % _CONTEXT_EVERY else {**headline, **context}, limit=LIFTED_LIMIT)
        for turn in range(rig.settings.rounds)
    ]
    for name in rounds[0]:
        rig.note(name, median(rates[name] for rates in rounds if name in rates), "pods/s")
    for name in (name for name in rounds[0] if name != _ALONE):
        _compare(rig, f"{name} / alone", rounds, name, _ALONE)
    _compare(rig, "loadgate / do-nothing", rounds, _OURS, _DO_NOTHING)
    _compare(rig, "loadgate / alone at our sample", rounds, _OURS, _OUR_SAMPLE)

    pair: Arms = {_OURS: ours, _ALONE: dict}
    picky = [_race(rig, burst, pair, picky=True) for _ in range(rig.settings.rounds)]
    _compare(rig, "every pod has a preferred affinity: loadgate / alone", picky, _OURS, _ALONE)

    for name, rate in _race(rig, burst, pair, limit=None).items():
        rig.note(f"{name}, at the usual limit of 50 binds a second", rate, "pods/s")

    frozen = rig.start_extender()
    frozen.process.send(signal.SIGSTOP)
    rig.note("a frozen extender costs each pod", 1 / burst.rate(scheduler_configuration(frozen.url), most=5), "s")


def _race(rig: Rig, burst: Burst, arms: Arms, **options: Any) -> Rates:
    rates, before = {}, len(rig.lab.processes.started)
    for name, start in arms.items():
        rates[name] = burst.rate(start(), **options)
        rig.lab.processes.stop_after(before)
    rig.say("Round: " + "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
    return rates


def _compare(rig: Rig, name: str, rounds: list[Rates], ours: str, theirs: str) -> None:
    ratios = [rates[ours] / rates[theirs] for rates in rounds if ours in rates and theirs in rates]
    rig.note(name, median(ratios), "×")
    if len(ratios) > 1:
        lower, _, upper = quantiles(ratios, method="inclusive")
        rig.note(f"{name}, lower quartile", lower, "×")
        rig.note(f"{name}, upper quartile", upper, "×")
        rig.note(f"{name}, worst round", min(ratios), "×")
