"""Pods a second through the real scheduler."""

import signal
from collections.abc import Callable
from statistics import median, quantiles

from loadgate_lab.bench import population
from loadgate_lab.bench.baseline import SHORTLIST
from loadgate_lab.bench.rig import Rig
from loadgate_lab.host.processes import wait_for
from loadgate_scheduler.configuration import scheduler_configuration

# The default of 50 binds a second would hide every difference.
_QPS = 5000
_WARM_UP = 0.1  # of a burst


def _burst(rig: Rig, extender_url: str | None, count: int) -> float:
    """Pods wait for a scheduler that starts after them; its log tells when it bound each."""
    lab = rig.lab
    lab.create(population.pod(f"burst-{n}", "default", size=n) for n in range(count))
    configuration = scheduler_configuration(extender_url) if extender_url else None
    scheduler = lab.start_scheduler(configuration, qps=_QPS, flags=["--vmodule=schedule_one=2"])

    def bound() -> list[str] | None:
        lines = [line for line in scheduler.process.log().splitlines() if "Successfully bound pod" in line]
        return lines if len(lines) >= count else None

    lines = wait_for("the burst to be placed", bound, 600, every=0.5)
    scheduler.process.stop()
    lab.delete_pods()
    clocks = (line.split()[1].split(":") for line in lines[int(count * _WARM_UP) :])
    times = [int(hours) * 3600 + int(minutes) * 60 + float(seconds) for hours, minutes, seconds in clocks]
    return (len(times) - 1) / ((times[-1] - times[0]) % 86400)


def run(rig: Rig) -> None:
    settings, processes = rig.settings, rig.lab.processes
    rig.grow(settings.nodes)
    # Each run gets a new extender, so that none works off the events of another's run. Arms that are compared
    # with each other run back to back, because a shared machine's speed drifts.
    arms: dict[str, Callable[[], str | None]] = {
        "do-nothing extender": lambda: rig.start_baseline().url,
        "loadgate": lambda: rig.start_extender().url,
        "scheduler alone": lambda: None,
        f"loadgate, shortlist {SHORTLIST}": lambda: rig.start_extender(scoring={"shortlist": SHORTLIST}).url,
        f"do-nothing, shortlist {SHORTLIST}": lambda: f"{rig.start_baseline().url}/short",
    }
    rates: dict[str, list[float]] = {name: [] for name in arms}
    before = len(processes.started)
    for turn in range(settings.rounds):
        for name, start in arms.items():
            rates[name].append(_burst(rig, start(), settings.burst))
            processes.stop_after(before)
        rig.say(f"Round {turn + 1}: " + ", ".join(f"{values[-1]:.0f}" for values in rates.values()))
    for name, values in rates.items():
        rig.note(name, median(values), "pods/s")
    alone = rates.pop("scheduler alone")
    for name, values in rates.items():
        _compare(rig, f"{name} / alone", values, alone)
    _compare(rig, "loadgate / do-nothing", rates["loadgate"], rates["do-nothing extender"])
    frozen = rig.start_extender()
    frozen.process.send(signal.SIGSTOP)
    rig.note("a frozen extender costs each pod", 1 / _burst(rig, frozen.url, 5), "s")


def _compare(rig: Rig, name: str, ours: list[float], theirs: list[float]) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    rig.note(name, median(ratios), "×")
    if len(ratios) > 1:
        lower, _, upper = quantiles(ratios, method="inclusive")
        rig.note(f"{name}, lower quartile", lower, "×")
        rig.note(f"{name}, upper quartile", upper, "×")
