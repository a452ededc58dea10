"""What a source is."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy


class Series(NamedTuple):
    labels: dict[str, str]
    value: float


@dataclass(frozen=True)
class Result:
    series: list[Series]
    warnings: list[str]
    asked_at: float
    seconds: float
    # Our clock less the source's, when a series tells it.
    clock_skew: float | None = None


class Source(Protocol):
    """It raises Failure, with the cause and a mend, when it has no answer."""

    def ask(self, policy: Policy, metric: str) -> Result:
        """The metric's present values, as series with a label that names the node."""

    def ask_about_pods(self, policy: Policy, resource: Resource) -> Result:
        """What each pod uses, in cores or bytes, as series with the labels namespace and pod."""
