"""The body of an answer, decoded only as far as needed. As Python objects it would be ten times its size."""

import re
from collections.abc import Sequence
from itertools import islice

import msgspec

from loadgate_annotator.sources.protocol import Series, TooCostly
from loadgate_policies.errors import Failure

MAX_SERIES = 200_000
# For one series, and for all that an answer says beside its series.
MAX_TEXT = 2**20

_TOO_MANY = f"the answer is over the limit of {MAX_SERIES:,} series; aggregate to one per node or pod"
_SERIES_START = re.compile(rb'"metric"\s*:')
_NULL = msgspec.Raw(b"null")


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw = _NULL


class Envelope(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


class _BareData(msgspec.Struct):
    result: msgspec.Raw = _NULL


class _BareEnvelope(msgspec.Struct):
    data: _BareData | None = None


class _Undecoded(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    value: msgspec.Raw = _NULL


_decode_labels = msgspec.json.Decoder(dict[str, str]).decode
_decode_value = msgspec.json.Decoder(tuple[float, str] | None).decode  # None for a native histogram


def open_envelope(body: memoryview) -> Envelope:
    """Raises ValueError if it is not the Prometheus API's."""
    bare = msgspec.json.decode(body, type=_BareEnvelope)
    if len(body) - len(bare.data.result if bare.data else b"") > MAX_TEXT:
        raise TooCostly("the answer's error or warnings are over the limit of 1 MiB")
    return msgspec.json.decode(body, type=Envelope)


class Vector(Sequence[Series]):
    """The series of an instant vector. Each is decoded when it is read."""

    def __init__(self, result: msgspec.Raw) -> None:
        """Raises ValueError if it is no list of series."""
        text = memoryview(result)
        # Counted roughly before anything is built. Each series may also have a label of that name.
        if next(islice(_SERIES_START.finditer(text), 2 * MAX_SERIES, None), None):
            raise TooCostly(_TOO_MANY)
        self._samples = msgspec.json.decode(text, type=list[_Undecoded] | None) or []
        if len(self._samples) > MAX_SERIES:
            raise TooCostly(_TOO_MANY)
        if any(len(sample.metric) + len(sample.value) > MAX_TEXT for sample in self._samples):
            raise TooCostly("a series is over the limit of 1 MiB; drop labels from it")
        first = _decode_value(self._samples[0].value) if self._samples else None
        self.evaluated_at = first[0] if first else None  # by Prometheus's clock

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Series:  # type: ignore[override]
        return _decode(self._samples[index])


def _decode(sample: _Undecoded) -> Series:
    try:
        labels, value = _decode_labels(sample.metric), _decode_value(sample.value)
        return Series(labels, float(value[1] if value else "nan"))
    except ValueError:
        raise Failure("a series in the answer is not labels and a number, as the Prometheus API gives") from None
