"""Asks Prometheus about a span of time, in pieces that are small enough for the store."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import NamedTuple

import msgspec
import numpy as np

from loadgate_annotator.sources.session import QueryFailed
from loadgate_annotator.sources.source import TooCostly
from loadgate_policies.errors import Failure
from loadgate_policies.load.columns import Floats, Indices
from loadgate_policies.model.nodes import Node

# These keep a piece under Prometheus's limit of 50 million samples in a query, and loadgate's of 32 MiB in an answer.
_MOST_SAMPLES, _MOST_POINTS = 10_000_000, 600_000
# A function over time holds the samples of only one series at once. It can read this many in a few seconds.
_MOST_SAMPLES_OVER_TIME = 100_000_000
WHOLE_PIECE = "$range"

# A function like `Prometheus.query_range`, which returns the result as JSON, and the warnings.
Ask = Callable[[str, int, int, int], tuple[bytes, list[str]]]
# A function that is told what is being done, and which share of that is finished.
Progress = Callable[[str, float], None]


class Span(NamedTuple):
    """A range of time in whole seconds. Both ends are among its steps.

    They have to be multiples of the step, because a query frontend such as Thanos's rounds them down to those.
    """

    start: int
    end: int
    step: int

    @property
    def points(self) -> int:
        return (self.end - self.start) // self.step + 1

    @property
    def times(self) -> Floats:
        return np.arange(self.start, self.end + 1, self.step, dtype=float)

    def share_from(self, moment: int) -> float:
        """Return the share of the steps that are at this moment or later."""
        return self._replace(start=moment).points / self.points


class Piece(NamedTuple):
    """The answer for one part of a span. The three arrays have an entry for each point whose value is finite."""

    span: Span
    labels: list[dict[str, str]]  # of each series
    series: Indices
    times: Floats
    values: Floats
    warnings: list[str]


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: msgspec.Raw = msgspec.Raw(b"[]")


def samples_for_nodes(nodes: Collection[Node]) -> float:
    """Estimate how many series a query of nodes reads. CPU takes two for each core, and a few more for each node."""
    return sum(2 * node.capacity.cpu + 10 for node in nodes)


def pieces(ask: Ask, promql: str, span: Span, *, series: int, samples: float, at_once: int = 1) -> Iterator[Piece]:
    """Yield the history, newest first. A piece that fails may be too large, and is asked for again in halves.

    `samples` is how many the query is expected to read for each step, and `series` how many it gives. A query with
    `$range` in it is run only at the end of each piece, and looks back over the whole of it. Up to `at_once` pieces are
    asked for at a time, and only one after a failure.
    """
    looks_back, samples = WHOLE_PIECE in promql, max(1, samples)
    most = (
        _MOST_SAMPLES_OVER_TIME / samples if looks_back else min(_MOST_POINTS / max(1, series), _MOST_SAMPLES / samples)
    )
    points, end, asked = max(1, int(most)), span.end, deque[tuple[Span, AsyncResult[tuple[bytes, list[str]]]]]()
    with ThreadPool(at_once) as pool:
        while asked or end >= span.start:
            while len(asked) < at_once and end >= span.start:
                part = Span(max(span.start, end - (points - 1) * span.step), end, span.step)
                query = promql.replace(WHOLE_PIECE, f"{part.points * part.step}s")
                asked.append((part, pool.apply_async(ask, (query, end if looks_back else part.start, end, span.step))))
                end = part.start - span.step
            part, answer = asked.popleft()
            try:
                result, warnings = answer.get()
            except (QueryFailed, TooCostly):
                if part.points == 1:
                    raise
                while asked:
                    asked.pop()[1].wait()
                points, end, at_once = part.points // 2, part.end, 1
                continue
            yield _decoded(part, result, warnings)


def _decoded(span: Span, result: bytes, warnings: list[str]) -> Piece:
    """Decode an answer. Its points may be a million, so numpy parses them all at once."""
    try:
        found = msgspec.json.decode(result, type=list[_Series] | None) or []
        texts = [bytes(each.values) for each in found]
        counts = [text.count(b'"') // 2 for text in texts]  # A point is written as [1700000000,"0.5"].
        numbers = b",".join(text for text, count in zip(texts, counts, strict=True) if count).translate(None, b'[]"')
        times, values = np.fromstring(numbers, sep=",").reshape(sum(counts), 2).T
    except ValueError:
        raise Failure("the answer is not the series of a range query; check the URL") from None
    series, kept = np.repeat(np.arange(len(found)), counts), np.isfinite(values)
    return Piece(span, [each.metric for each in found], series[kept], times[kept], values[kept], warnings)
