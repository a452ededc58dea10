"""Pods a second through the real scheduler."""

import signal
from statistics import median
from typing import Any

from loadgate_lab.bench import population
from loadgate_lab.bench.baseline import SHORTLIST
from loadgate_lab.bench.rig import Rig
from loadgate_lab.lab import Service
from loadgate_lab.processes import wait_for
from loadgate_scheduler.configuration import scheduler_configuration

# The default of 50 binds a second would hide every difference.
_QPS = 5000
_WARM_UP = 0.1  # of a burst


def _burst(rig: Rig, configuration: dict[str, Any] | None, count: int, extender: Service | None = None) -> float:
    """Pods wait for a scheduler that starts after them; its log tells when it bound each.

    With `extender`, that process is frozen first.
    """
    lab = rig.lab
    lab.create(population.pod(f"burst-{n}", "default", size=n) for n in range(count))
    if extender:
        extender.process.send(signal.SIGSTOP)
    scheduler = lab.start_scheduler(configuration, qps=_QPS, flags=["--vmodule=schedule_one=2"])

    def bound() -> list[str] | None:
        lines = [line for line in scheduler.process.log().splitlines() if "Successfully bound pod" in line]
        return lines if len(lines) >= count else None

    lines = wait_for("the burst to be placed", bound, 600, every=0.5)
    scheduler.process.stop()
    if extender:
        extender.process.send(signal.SIGCONT)
    lab.delete_pods()
    clocks = (line.split()[1].split(":") for line in lines[int(count * _WARM_UP) :])
    times = [int(hours) * 3600 + int(minutes) * 60 + float(seconds) for hours, minutes, seconds in clocks]
    return (len(times) - 1) / ((times[-1] - times[0]) % 86400)


def run(rig: Rig) -> None:
    settings = rig.settings
    rig.grow(settings.nodes)
    baseline = rig.start_baseline()
    services = {
        "do-nothing extender": baseline,
        f"do-nothing, shortlist {SHORTLIST}": Service(baseline.process, f"{baseline.url}/short"),
        "loadgate": rig.start_extender(),
        f"loadgate, shortlist {SHORTLIST}": rig.start_extender(scoring={"shortlist": SHORTLIST}),
    }
    rates: dict[str, list[float]] = {name: [] for name in ("scheduler alone", *services)}
    for turn in range(settings.rounds):
        rig.say(f"Round {turn + 1} of {settings.rounds}")
        for name in rates:
            # The others are frozen, so that their watches take no CPU from this one.
            for service in services.values():
                service.process.send(signal.SIGSTOP)
            if name in services:
                services[name].process.send(signal.SIGCONT)
            configuration = scheduler_configuration(services[name].url) if name in services else None
            rates[name].append(_burst(rig, configuration, settings.burst))
    for name, values in rates.items():
        rig.note(name, median(values), "pods/s")
    for name in services:
        rig.note(f"{name} / alone", _ratio(rates[name], rates["scheduler alone"]), "×")
    rig.note("loadgate / do-nothing", _ratio(rates["loadgate"], rates["do-nothing extender"]), "×")
    frozen = services["loadgate"]
    rig.note("a frozen extender costs each pod", 1 / _burst(rig, scheduler_configuration(frozen.url), 5, frozen), "s")


def _ratio(ours: list[float], theirs: list[float]) -> float:
    return median(a / b for a, b in zip(ours, theirs, strict=True))
