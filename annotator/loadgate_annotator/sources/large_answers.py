"""Decodes a large answer from Prometheus one series at a time.

prometheus-api-client turns a whole answer into Python objects, which take ten times its size. That is right for one
series per node. The query of sizes has one series per pod, and so may a query that forgets to aggregate.
"""

import re
from collections.abc import Sequence
from itertools import islice

import msgspec

from loadgate_annotator.sources.source import Series, TooCostly
from loadgate_policies.errors import Failure

MAX_SERIES = 200_000
MAX_TEXT = 2**20  # for one series, and for all that an answer holds apart from its series
_NOT_A_SERIES = "a series in the answer is not labels and a number, as the Prometheus API gives"

_TOO_MANY = f"the answer is over the limit of {MAX_SERIES:,} series; aggregate to one per node or pod"
_SERIES_START = re.compile(rb'"metric"\s*:')


class Sample(msgspec.Struct, gc=False):
    """One series of an instant vector, as the Prometheus API gives it."""

    metric: dict[str, str]
    value: tuple[float, str] | None = None  # the time and the number; a native histogram has neither

    def series(self) -> Series:
        try:
            return Series(self.metric, float(self.value[1] if self.value else "nan"))
        except ValueError:
            raise Failure(_NOT_A_SERIES) from None


_decode_labels = msgspec.json.Decoder(dict[str, str]).decode
_decode_value = msgspec.json.Decoder(tuple[float, str] | None).decode


class _Undecoded(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    value: msgspec.Raw = msgspec.Raw(b"null")


class LargeVector(Sequence[Series]):
    """The series of an instant vector. Each is decoded only when it is read."""

    def __init__(self, result: msgspec.Raw) -> None:
        """Raise ValueError if the result is not a list of series."""
        text = memoryview(result)
        # The series are counted roughly before anything is built. Each may also have a label that is named "metric".
        if next(islice(_SERIES_START.finditer(text), 2 * MAX_SERIES, None), None):
            raise TooCostly(_TOO_MANY)
        self._samples = msgspec.json.decode(text, type=list[_Undecoded] | None) or []
        if len(self._samples) > MAX_SERIES:
            raise TooCostly(_TOO_MANY)
        if any(len(sample.metric) + len(sample.value) > MAX_TEXT for sample in self._samples):
            raise TooCostly("a series is over the limit of 1 MiB; drop labels from it")

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Series:  # type: ignore[override]
        return self.sample(index).series()

    def sample(self, index: int) -> Sample:
        raw = self._samples[index]
        try:
            return Sample(_decode_labels(raw.metric), _decode_value(raw.value))
        except ValueError:
            raise Failure(_NOT_A_SERIES) from None
