"""The pods that we have refused for load. Their own timestamps do not tell since when: a queue may have held them."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

# The scheduler retries a pod every five minutes at the latest, so one that has not asked for this long is gone.
_FORGET_AFTER = 3600.0
# An overdue pod counts against its node's share for this long, by when readings show what it does.
SHARE_TIME = 600.0
_EXAMPLES = 8


@dataclass(slots=True)
class Wait:
    since: float  # the first refusal
    last: float
    fits_on: tuple[str, ...] = ()  # some of the nodes that only we refused, the last time that the filter was asked
    # Until the scheduler asks again, and so perhaps still in the same try, when the filter refused them.
    filtered_at: float | None = None


class _Sent(NamedTuple):
    node: str
    time: float


class Waits:
    def __init__(self) -> None:
        self._waits: OrderedDict[str, Wait] = OrderedDict()  # by pod uid, in order of `last`
        self._sent: OrderedDict[str, _Sent] = OrderedDict()
        self.overdue_on: Counter[str] = Counter()  # by node, the overdue pods that it was given lately

    def get(self, uid: str) -> Wait | None:
        return self._waits.get(uid)

    def since(self, uid: str) -> float | None:
        return self._waits[uid].since if uid in self._waits else None

    def refuse(self, uid: str, now: float, fits_on: Iterable[str] | None = None) -> None:
        """`fits_on` are the filter's candidates, if it was the filter that refused."""
        wait = self._waits.setdefault(uid, Wait(now, now))
        self._waits.move_to_end(uid)
        wait.last = now
        if fits_on is not None:
            wait.fits_on, wait.filtered_at = tuple(islice(fits_on, _EXAMPLES)), now

    def asked_again(self, uid: str) -> None:
        if wait := self._waits.get(uid):
            wait.filtered_at = None

    def end(self, uid: str) -> None:
        self._waits.pop(uid, None)

    def send(self, uid: str, node: str, now: float) -> None:
        """An overdue pod was given a hot node."""
        self.take_back(uid)
        self._sent[uid] = _Sent(node, now)
        self.overdue_on[node] += 1

    def take_back(self, uid: str) -> None:
        if sent := self._sent.pop(uid, None):
            self.overdue_on[sent.node] -= 1
            if not self.overdue_on[sent.node]:
                del self.overdue_on[sent.node]

    def expire(self, now: float) -> None:
        while self._waits and now - next(iter(self._waits.values())).last > _FORGET_AFTER:
            self._waits.popitem(last=False)
        while self._sent and now - next(iter(self._sent.values())).time > SHARE_TIME:
            self.take_back(next(iter(self._sent)))
