"""When to ask again after a query that went badly, rather than wait for its period, which may be hours."""

import random
from enum import Enum, auto

_FIRST = 4.0
# With the query itself, this keeps readings within a minute of the source's return.
_LONGEST = 40.0
_FIRST_IF_COSTLY = 60.0
_MOST_DOUBLINGS = 20


class Outcome(Enum):
    GOOD = auto()
    LACKING = auto()  # no answer, or one that a source gives while it is coming back
    COSTLY = auto()  # likewise, but the source is up and asking is a burden to it


class Backoff:
    def __init__(self) -> None:
        self._failures = self._costly = 0

    @property
    def recovering(self) -> bool:
        return self._failures > 0

    def after(self, outcome: Outcome) -> float | None:
        """The seconds until the next try, or None to leave it to the period."""
        if outcome is Outcome.GOOD:
            self._failures = self._costly = 0
            return None
        if outcome is Outcome.COSTLY:
            wait = _FIRST_IF_COSTLY * 2.0 ** min(self._costly, _MOST_DOUBLINGS)
            self._costly += 1
        else:
            wait = min(_LONGEST, _FIRST * 2.0 ** min(self._failures, _MOST_DOUBLINGS))
        self._failures += 1
        return wait * random.uniform(0.8, 1)
