"""Averages over a window, from samples that each span only seconds."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Samples closer together than the window over this share a bucket, which bounds the memory.
_BUCKETS = 20
_FIELDS = 3  # of a bucket: the time of its first sample, the sum of its values, and their number


class Sample(NamedTuple):
    key: str
    value: float
    time: float  # by the clock of the kubelet that took it


class _History:
    __slots__ = ("buckets", "listed", "newest", "seen")

    def __init__(self) -> None:
        self.buckets = array("d")
        self.newest: float | None = None
        self.seen = 0.0  # when we first saw the newest sample
        self.listed = 0.0  # and when we last did

    def add(self, sample: Sample, window: float, now: float) -> None:
        buckets = self.buckets
        if self.newest is not None and sample.time < self.newest:
            del buckets[:]  # the clock was set back
        self.newest, self.seen = sample.time, now
        while buckets and buckets[0] <= sample.time - window:
            del buckets[:_FIELDS]
        if buckets and sample.time - buckets[-_FIELDS] < window / _BUCKETS:
            buckets[-2] += sample.value
            buckets[-1] += 1
        else:
            buckets.extend((sample.time, sample.value, 1))

    def mean(self) -> float:
        return sum(self.buckets[1::_FIELDS]) / sum(self.buckets[2::_FIELDS])


class Smoother:
    def __init__(self, window: float) -> None:
        self._window = window
        self._histories: dict[str, _History] = {}

    def smooth(self, samples: Iterable[Sample], now: float) -> Iterator[Sample]:
        """The first sample counts at once. A mean is as old as its newest sample, so a frozen source expires."""
        for sample in samples:
            history = self._histories.get(sample.key) or self._histories.setdefault(sample.key, _History())
            if sample.time != history.newest:
                history.add(sample, self._window, now)
            history.listed = now
            yield Sample(sample.key, history.mean(), min(sample.time, history.seen))
        for key in [key for key, history in self._histories.items() if now - history.listed > self._window]:
            del self._histories[key]
