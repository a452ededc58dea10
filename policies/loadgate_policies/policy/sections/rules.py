"""How to score, where thresholds differ, who is exempt, and when to taint."""

from typing import Literal, Self

from pydantic import model_validator

from loadgate_policies.policy.fields import Amount, Duration, Mistake, Number, Section, Share, Whole, written_default

StrategyName = Literal["spread", "pack", "risk"]


class Scoring(Section):
    strategy: StrategyName = "spread"
    """spread prefers headroom and balance, pack fills nodes up to target, risk prefers low and steady load."""
    target: Share = written_default("40%")
    """For pack: the share of CPU to fill nodes up to."""
    margin: Number = 1
    """For risk: multiplies the deviation."""
    sensitivity: Number = 1
    """For risk: above 1, small deviations count for more."""
    shortlist: Whole | None = None
    """The filter returns only this many of the best nodes, spread over zones. Absent: all that pass."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not 0 < self.target < 1:
            raise Mistake("must be above 0% and below 100%", "target")
        if self.margin < 0:
            raise Mistake("cannot be negative", "margin")
        if self.sensitivity <= 0:
            raise Mistake("must be above 0", "sensitivity")
        if self.shortlist is not None and self.shortlist < 1:
            raise Mistake("must be at least 1; remove it to keep every node", "shortlist")
        return self


class Pool(Section):
    name: str
    node_selector: dict[str, str]
    """Labels that a node must all have."""
    thresholds: dict[str, Amount]
    """Metric name → the threshold in this pool."""


class Exempt(Section):
    daemon_sets: bool = True
    namespaces: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    min_priority: Whole = 2_000_000_000
    """Pods of this priority or higher. The default covers the system-critical classes."""


class Autoscale(Section):
    after: Duration = written_default("30s")
    """How long a pod waits for load before hot nodes are tainted."""
    hysteresis: Share = written_default("5%")
    """The taint lifts this far below the threshold."""
    min_node_age: Duration = written_default("10m")
    """A younger node is never tainted."""
