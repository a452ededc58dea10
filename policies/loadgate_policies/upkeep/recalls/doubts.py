"""What nominations have shown of the rules that we cannot evaluate, such as pod affinity and volumes."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from loadgate_policies.model.constraints import VOLUMES, ConstrainedPod
from loadgate_policies.upkeep.recalls.vacancies import Vacancy

# From the second miss in a row, only nodes that have changed are tried, for a rest that doubles with each further miss.
_FIRST_REST = 60.0
_MEMORY = 600.0


def kin_of(subject: ConstrainedPod) -> Hashable:
    """Equal for pods that probably fare alike on a node."""
    pod, constraints = subject.pod, subject.constraints
    if VOLUMES in constraints.left_out:
        return pod.uid
    return constraints.fingerprint, pod.namespace if pod.workload.kind == "Pod" else pod.workload


@dataclass(slots=True)
class Doubts:
    """Of pods that are kin. A miss is a nomination that the scheduler's own filters turned down."""

    missed: dict[str, float] = field(default_factory=dict)  # node → when
    proven: set[str] = field(default_factory=set)  # nodes that passed those filters
    misses_in_a_row: int = 0
    rest_from: float = -math.inf
    rest_until: float = -math.inf

    def hit(self, node: str) -> None:
        self.proven.add(node)
        self.misses_in_a_row, self.rest_until = 0, -math.inf

    def miss(self, node: str, now: float) -> None:
        self.proven.discard(node)
        self.missed = {name: when for name, when in self.missed.items() if now - when < _MEMORY}
        self.misses_in_a_row += node not in self.missed
        self.missed[node] = now
        if self.misses_in_a_row > 1:
            doublings = min(self.misses_in_a_row - 2, 4)
            self.rest_from, self.rest_until = now, now + min(_FIRST_REST * 2**doublings, _MEMORY)

    def allow(self, vacancy: Vacancy, now: float) -> bool:
        if now < self.rest_until and vacancy.since <= self.rest_from:
            return False
        missed = self.missed.get(vacancy.node, -math.inf)
        return vacancy.since > missed or now - missed >= _MEMORY
