"""What a source is."""

from collections.abc import Callable, Sequence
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
