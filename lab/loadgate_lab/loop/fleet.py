"""A mixed fleet: Deployments with wrong requests that roll at random, short Jobs, and unequal nodes."""

import math
import random
import time
from operator import attrgetter
from statistics import fmean, pstdev
from typing import NamedTuple

from loadgate_lab.lab import Lab
from loadgate_lab.loop.arena import Arena, Arm, Shape
from loadgate_lab.quick import paced_policy
from loadgate_policies.model.quantities import Resources

_CORES = (4, 8, 16) * 5
_BUSY_NODES = 4  # that have load of their own
_OWN_CPU = (0.1, 0.4)
_DEPLOYMENTS = 12
_REPLICAS = (3, 12)
_REQUEST_RATIO = (0.2, 3.0)  # drawn evenly on a logarithmic scale
_DEPLOYMENT_LOAD, _JOB_LOAD = 0.38, 0.05  # shares of all cores
_MOST_REQUESTED = 0.7  # a fleet that requests more would measure a cluster that is too small
_ROLL_MINUTES = (10, 40)  # between one Deployment's rolling updates
_JOB_MINUTES, _JOB_CORES = (1, 3), 0.5
WARM_UP_MINUTES = 30
HOT = 0.9


class App(NamedTuple):
    name: str
    replicas: int
    use: Resources
    requests: Resources


class Event(NamedTuple):
    minute: float
    name: str
    job_minutes: float | None  # None: a rolling update of the Deployment of this name


class Fleet(NamedTuple):
    shapes: list[Shape]
    apps: list[App]
    events: list[Event]


class Balance(NamedTuple):
    deviation: float  # of CPU across nodes, averaged over time
    hot: float  # the share of node-time above 90% CPU


def make_fleet(seed: int, minutes: float) -> Fleet:
    """It depends on the seed alone, never on a scheduler."""
    chance, cores = random.Random(seed), sum(_CORES)
    busy = chance.sample(range(len(_CORES)), _BUSY_NODES)
    shapes = [Shape(size, chance.uniform(*_OWN_CPU) if n in busy else 0.0) for n, size in enumerate(_CORES)]
    apps = _draw_apps(chance)
    while sum(app.replicas * app.requests.cpu for app in apps) > _MOST_REQUESTED * cores:
        apps = _draw_apps(chance)
    events = []
    for app in apps:
        moment = chance.uniform(0, _ROLL_MINUTES[0])
        while (moment := moment + chance.uniform(*_ROLL_MINUTES)) < minutes:
            events.append(Event(moment, app.name, None))
    moment, jobs_a_minute = 0.0, _JOB_LOAD * cores / _JOB_CORES / fmean(_JOB_MINUTES)
    while (moment := moment + chance.expovariate(jobs_a_minute)) < minutes:
        events.append(Event(moment, f"job-{len(events)}", chance.uniform(*_JOB_MINUTES)))
    return Fleet(shapes, apps, sorted(events, key=attrgetter("minute")))


def _draw_apps(chance: random.Random) -> list[App]:
    drawn = [(chance.randint(*_REPLICAS), chance.uniform(1, 6)) for _ in range(_DEPLOYMENTS)]
    unit = _DEPLOYMENT_LOAD * sum(_CORES) / sum(replicas * weight for replicas, weight in drawn)
    apps = []
    for index, (replicas, weight) in enumerate(drawn):
        use = Resources(weight * unit, weight * unit * chance.uniform(1, 4) * 2**30)
        ratio = math.exp(chance.uniform(*map(math.log, _REQUEST_RATIO)))
        apps.append(App(f"app-{index}", replicas, use, Resources(use.cpu * ratio, use.memory * ratio)))
    return apps


def mixed_fleet(lab: Lab, minute: float, seed: int, *, minutes: int = 60) -> dict[str, Balance]:
    fleet = make_fleet(seed, WARM_UP_MINUTES + minutes)
    arena = Arena(lab, fleet.shapes, paced_policy("default", minute), minute)

    def script(arm: Arm) -> Balance:
        began = time.time()
        for app in fleet.apps:
            requests = {"cpu": f"{app.requests.cpu:.3f}", "memory": f"{app.requests.memory:.0f}"}
            arm.deploy(app.name, app.replicas, use=app.use.cpu, memory_use=app.use.memory, **requests)
        for event in fleet.events:
            arm.pass_time(event.minute - (time.time() - began) / minute)
            if event.job_minutes is None:
                arm.restart(event.name)
            else:
                arm.start_job(event.name, event.job_minutes, cpu=str(_JOB_CORES))
        arm.pass_time(WARM_UP_MINUTES + minutes - (time.time() - began) / minute)
        samples = [arm.cpu(began + (WARM_UP_MINUTES + quarter / 4) * minute) for quarter in range(4 * minutes)]
        deviation = fmean(pstdev(min(1.0, share) for share in shares) for shares in samples)
        return Balance(deviation, fmean(share > HOT for shares in samples for share in shares))

    return arena.each(script)
