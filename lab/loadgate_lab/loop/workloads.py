"""Workloads on which a load-aware scheduler can do worse than the stock one. Results are by arm."""

import time
from typing import Any, NamedTuple

from loadgate_lab.lab import Lab
from loadgate_lab.loop.arena import Arena, Arm, Shape
from loadgate_lab.quick import paced_policy

# Long enough for readings to show a rollout in full, and for its pods to be measured.
_SETTLE_MINUTES = 11


def wrong_requests(lab: Lab, minute: float, *, scale: int = 4, updates: int = 3) -> dict[str, list[float]]:
    """Replicas that request 0.5 core and use 2, on unequal nodes: the hottest node's CPU after each rolling update."""
    arena = Arena(lab, [Shape(cores) for cores in (4, 8, 16) * scale], paced_policy("default", minute), minute)

    def script(arm: Arm) -> list[float]:
        arm.deploy("web", 5 * scale, cpu="500m", memory="512Mi", use=2)
        arm.wait_for_rollout("web")
        hottest = []
        for _ in range(updates):
            arm.pass_time(_SETTLE_MINUTES)
            arm.restart("web")
            arm.wait_for_rollout("web")
            hottest.append(max(arm.cpu()))
        return hottest

    return arena.each(script)


class Held(NamedTuple):
    """The outcome of a workload that a wrong projection would hold back."""

    by_arm: dict[str, float]
    taints: int
    refusals: int  # the tries on which every node was refused


def _with_autoscale(minute: float) -> dict[str, Any]:
    """No maxWait comes to the rescue, and a pod that waits at all may cause a taint."""
    return paced_policy("default", minute, maxWait=None, autoscale={"after": "0s", "minNodeAge": "0s"})


def short_jobs(lab: Lab, minute: float, *, minutes: int = 20) -> Held:
    """Steady one-minute Jobs that use their requests and need 56% of the CPU: how many finish in time."""
    shapes, cores = [Shape(8)] * 3, 1.5
    a_minute = round(0.56 * sum(shape.cores for shape in shapes) / cores)
    arena = Arena(lab, shapes, _with_autoscale(minute), minute)

    def script(arm: Arm) -> float:
        began = time.time()
        for serial in range(minutes * a_minute):
            arm.pass_time(serial / a_minute - (time.time() - began) / minute)
            arm.start_job(f"job-{serial}", 1, cpu=str(cores))
        return sum(run.ended <= began + minutes * minute for run in arm.runs())

    return Held(arena.each(script), arena.taints_added(), arena.refusals())


def generous_requests(lab: Lab, minute: float) -> Held:
    """21 pods that request 87% of three nodes that read 10%: the seconds that a rolling update takes."""
    arena = Arena(lab, [Shape(8)] * 3, _with_autoscale(minute), minute)

    def script(arm: Arm) -> None:
        arm.deploy("web", 21, cpu="994m", use=0.114)
        arm.wait_for_rollout("web")
        arm.pass_time(_SETTLE_MINUTES)

    def update(arm: Arm) -> float:
        began = time.monotonic()
        arm.restart("web")
        arm.wait_for_rollout("web")
        return time.monotonic() - began

    arena.each(script)
    before = arena.refusals()
    return Held(arena.each(update), arena.taints_added(), arena.refusals() - before)


def small_deployment(lab: Lab, minute: float) -> dict[str, int]:
    """Eight small replicas under `pack`, on four idle nodes: the nodes used."""
    arena = Arena(lab, [Shape(16)] * 4, paced_policy("pack", minute), minute)

    def script(arm: Arm) -> int:
        arm.deploy("small", 8, cpu="100m", memory="128Mi")
        arm.wait_for_rollout("small")
        return len({run.node for run in arm.runs()})

    return arena.each(script)
