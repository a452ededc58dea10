"""A day on which load grows and falls again, on a pool with an autoscaler.

Replicas first rise 2.8 times. Use then rises 1.4 times with no new pod, and at last both fall.
"""

import random
from typing import NamedTuple

import numpy as np

from loadgate_lab.lab import Lab
from loadgate_lab.loop.company.generator import GENERAL, GIB, Company, Pool, Workload
from loadgate_lab.loop.company.objects import collection_of
from loadgate_lab.loop.company.running import STEPS_PER_MINUTE, CompanyArm, company_experiment
from loadgate_lab.loop.side_by_side import LEARNED, STOCK
from loadgate_lab.presets import paced_autoscale, paced_policy, paced_relief
from loadgate_policies.model.quantities import Resources, format_duration

GENEROUS = "generous"  # the stock scheduler, with requests at twice the use; the other arms request half of it
# Each of these has the minutes at which a factor changes, and its values then.
_REPLICAS = (10, 30, 75, 80), (1, 2.8, 2.8, 1)
_USE = (45, 50, 75, 80), (1, 1.4, 1.4, 1)
_MINUTES = 120


class GrowingDay(NamedTuple):
    """How one arm fared."""

    node_minutes: float
    above_70: float  # the share of the node-time
    above_90: float
    pending: float  # the pod-minutes from the scheduler's first refusal of a pod until it had a node
    short_lived_nodes: int  # those that were added and removed within 30 minutes


def growing_day(lab: Lab, minute: float, seed: int, *, quick_relief: bool = False) -> dict[str, GrowingDay]:
    relief = paced_relief(minute) | ({"after": format_duration(2 * minute)} if quick_relief else {})
    policy = paced_policy("default", minute, relief=relief, autoscale=paced_autoscale(minute))
    with company_experiment(lab, _company(seed, 0.5), policy, minute, (STOCK, LEARNED)) as experiment:
        experiment.add_arm(GENEROUS, STOCK, _company(seed, 2))
        experiment.start_autoscalers(most=30, with_placeholders=LEARNED)
        experiment.each(CompanyArm.install)
        experiment.side_by_side.start_mover(LEARNED)
        return experiment.each(_play)


def _company(seed: int, requested: float) -> Company:
    """Return twelve services that use 13 cores together, and request so many times that."""
    chance, services = random.Random(seed), []
    for index, cores in enumerate(chance.sample([0.2, 0.3, 0.5, 0.75] * 3, 12)):
        use, requests = Resources(cores, GIB / 2), Resources(requested * cores, GIB)
        service = Workload("shop", f"svc{index:02}", requests, use, replicas=chance.choice((2, 3)), follows_the_day=0)
        services.append(service._replace(budget=True))
    return Company([Pool(GENERAL, 4, Resources(8, 32 * GIB))], services, [])


def _play(copy: CompanyArm) -> GrowingDay:
    loads, pending, replicas = list[float](), 0, dict[str, int]()
    for minute in copy.play(_MINUTES):
        for service in copy.company.workloads:
            copy.cpu_factors[service.name] = float(np.interp(minute, *_USE))
            wanted = round(service.replicas * np.interp(minute, *_REPLICAS))
            if replicas.get(service.name) != wanted:
                path = f"{collection_of(service, copy.arm)}/{service.name}"
                copy.arm.lab.cluster.request("PATCH", path, {"spec": {"replicas": wanted}})
                replicas[service.name] = wanted
        loads += copy.cpu_by_pool()[GENERAL].values()
        pending += sum(bool(pod.pending_message) for pod in copy.pending())
    return GrowingDay(
        node_minutes=len(loads) / STEPS_PER_MINUTE,
        above_70=sum(load > 0.7 for load in loads) / len(loads),
        above_90=sum(load > 0.9 for load in loads) / len(loads),
        pending=pending / STEPS_PER_MINUTE,
        short_lived_nodes=sum(minutes < 30 for minutes in (copy.autoscaler.lifetimes if copy.autoscaler else ())),
    )
