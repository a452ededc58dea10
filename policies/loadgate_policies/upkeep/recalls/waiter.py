"""What we remember of a pod that the filter refused."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from loadgate_policies.model.constraints import ConstrainedPod


@dataclass(slots=True)
class Waiter:
    subject: ConstrainedPod
    kin: Hashable
    asked: float
    offered: tuple[str, ...] = ()  # some of the nodes that the scheduler lately offered
    sample_taken: float = -math.inf  # when, if they were a sample
    sampled: bool = False  # there may be others that fit
    calls: int = 0
    called: float | None = None  # until it asks again; a pod is called once for each refusal
    nominated: str = ""
    reached: bool = False  # its nominated node got as far as our filter, in the try that is under way
