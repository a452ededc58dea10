"""A pod's size is what it is expected to use. It is the first known of: declared, learned, inferred, guessed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loadgate_policies.model.pods import Pod, Workload
from loadgate_policies.model.quantities import RESOURCES, Resource, Resources

FALLBACK_REQUEST = Resources(cpu=0.1, memory=200 * 2**20)

Kind = Literal["declared", "learned", "inferred", "guessed"]
# For each resource, what one pod of each workload uses.
Amounts = Mapping[Resource, Mapping[Workload, float]]
NO_AMOUNTS: Amounts = {resource: {} for resource in RESOURCES}


class Size(NamedTuple):
    amount: float  # cores or bytes
    kind: Kind


@dataclass(frozen=True, slots=True)
class Sizing:
    learned: Amounts = field(default_factory=lambda: NO_AMOUNTS)
    inferred: Amounts = field(default_factory=lambda: NO_AMOUNTS)
    # The most that any node has. A size above it is a mistake, such as a wrong unit.
    largest: Resources = field(default_factory=Resources)

    def size(self, pod: Pod, resource: Resource, capacity: float | None = None) -> Size:
        """Return the pod's size. `capacity` is that of the pod's node, if it has one."""
        largest = self.largest.of(resource)
        room = largest if capacity is None else capacity
        if pod.declared and (amount := pod.declared.get(resource)) is not None and amount <= room:
            return Size(amount, "declared")
        if (amount := self.learned[resource].get(pod.workload)) is not None and amount <= largest:
            return Size(min(amount, room), "learned")
        if (amount := self.inferred[resource].get(pod.workload)) is not None:
            return Size(min(amount, room), "inferred")
        return Size(min(guess(pod, resource), capacity or math.inf), "guessed")

    def use(self, pod: Pod) -> Resources:
        return Resources(self.size(pod, "cpu").amount, self.size(pod, "memory").amount)


def guess(pod: Pod, resource: Resource) -> float:
    return pod.requests.of(resource) or FALLBACK_REQUEST.of(resource)
