"""What a source is."""

import mmap
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from loadgate_policies.errors import Failure
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

T = TypeVar("T")


class TooCostly(Failure):
    """The source is up, and this question is more than it or we can take. Asking again soon would only hurt."""


class Series(NamedTuple):
    labels: dict[str, str]
    value: float
    time: float | None = None  # when it was measured, if that is not about when it was asked for


@dataclass(frozen=True)
class Result:
    # Each may be decoded anew whenever it is read, so go over them seldom and keep few.
    series: Sequence[Series]
    warnings: list[str]
    asked_at: float
    seconds: float
    # Our clock less the source's, when a series tells it.
    clock_skew: float | None = None
    # Given: the values are cores or bytes, and still to be divided by each node's capacity.
    in_units_of: Resource | None = None


class Source(Protocol):
    """It hands its result to `read` and returns what that makes of it, so that it can limit how many are in memory.

    It raises Failure, with the cause and a mend, when it has no answer.
    """

    def ask(self, policy: Policy, metric: str, read: Callable[[Result], T]) -> T:
        """The metric's present values, as series with a label that names the node."""

    def ask_about_pods(self, policy: Policy, resource: Resource, read: Callable[[Result], T]) -> T:
        """What each pod uses, in cores or bytes, as series with the labels namespace and pod."""


# Every metric may hold an answer of this size at once. Larger ones take turns, and wait unread meanwhile.
SMALL = 2**18
_one_large_answer = threading.Lock()


class Body:
    """In a map, which takes memory only as it fills and gives all of it back. The heap would keep it."""

    def __init__(self, limit: int, mend: str, in_use: ExitStack) -> None:
        """A large one keeps its turn until `in_use` closes."""
        self._limit, self._mend, self._in_use = limit, mend, in_use
        self._map = mmap.mmap(-1, limit)
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        """Since it was made, less any wait for its turn."""
        return time.monotonic() - self._began

    def add(self, chunk: bytes) -> None:
        before = self._map.tell()
        if before + len(chunk) > self._limit:
            raise TooCostly(f"the answer is over the limit of {self._limit >> 20} MiB; {self._mend}")
        if before <= SMALL < before + len(chunk):
            asked = time.monotonic()
            self._in_use.enter_context(_one_large_answer)
            self._began += time.monotonic() - asked
        self._map.write(chunk)

    def content(self) -> memoryview:
        return memoryview(self._map)[: self._map.tell()]
