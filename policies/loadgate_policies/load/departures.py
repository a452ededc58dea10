"""Passes the pods that have left from one view to another. Only a process that saw them go knows of them."""

from collections.abc import Iterable
from heapq import nlargest
from typing import TYPE_CHECKING

import msgspec

from loadgate_policies.load.ledger import Departure
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources
from loadgate_policies.model.workloads import lone_workload
from loadgate_policies.sizes.kinds import Sizing

if TYPE_CHECKING:  # The view needs numpy, which the annotator and the router do without.
    from loadgate_policies.load.view import LoadView

MOST_SHARED = 2000


class SharedDeparture(msgspec.Struct, array_like=True, frozen=True):
    uid: str
    node: str
    started: float
    ended: float
    witnessed: bool
    cpu: float
    memory: float
    known: tuple[Resource, ...]  # the resources whose amount is not a guess


def share(departures: Iterable[Departure], sizing: Sizing) -> list[SharedDeparture]:
    """Return the latest departures, each with its size."""
    shared = []
    for each in nlargest(MOST_SHARED, departures, key=lambda each: (each.ended, each.pod.uid)):
        cpu, memory = sizes = [sizing.measured(each.pod, resource) for resource in RESOURCES]
        known = tuple(resource for resource, size in zip(RESOURCES, sizes, strict=True) if size.known)
        times = round(each.started, 1), round(each.ended, 1)
        shared.append(
            SharedDeparture(each.pod.uid, each.pod.node, *times, each.witnessed, cpu.amount, memory.amount, known)
        )
    return shared


def adopt(view: "LoadView", departures: Iterable[SharedDeparture], now: float) -> None:
    """Give the view credit for these pods. Each is stood in for by a pod that declares what is known of its size."""
    for each in departures:
        size = Resources(each.cpu, each.memory)
        pod = Pod(each.uid, node=each.node, requests=size, declared={name: size.of(name) for name in each.known})
        pod.set_owner(lone_workload("", each.uid))
        view.add_departure(Departure(pod, each.started, each.ended, each.witnessed), now)
