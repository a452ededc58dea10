"""Asking Prometheus for a long history, in pieces that it can bear."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from loadgate_annotator.sources.prometheus.answers import open_envelope
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.source import query_range
from loadgate_annotator.sources.protocol import TooCostly
from loadgate_cluster.api.client import ApiError, Cluster, namespaced
from loadgate_policies.errors import Failure

# Prometheus refuses a query that holds 50 million samples at once, and we one of 32 MiB.
_MOST_SAMPLES, _MOST_POINTS = 10_000_000, 400_000
_TOO_MUCH = ("too many samples", "timed out", "timeout", "exceed", "limit")


class Span(NamedTuple):
    """In whole seconds. Both ends are among its steps."""

    start: int
    end: int
    step: int

    @property
    def points(self) -> int:
        return (self.end - self.start) // self.step + 1


class Line(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]] = msgspec.field(default_factory=list)


class Piece(NamedTuple):
    span: Span
    lines: list[Line]
    warnings: list[str]


# From PromQL and a span to the result of a range query, undecoded, and its warnings.
Ask = Callable[[str, Span], tuple[msgspec.Raw, list[str]]]


def directly(connection: Connection) -> Ask:
    return lambda promql, span: query_range(connection, promql, *span)


def as_installed(cluster: Cluster, url: str, headers: Mapping[str, str], namespace: str) -> Ask:
    """A URL that names one of the cluster's Services works only inside it, so that is asked through the API server."""
    parts = urlsplit(url)
    name, *rest = (parts.hostname or "").split(".")
    services = namespaced("v1", "services", rest[0] if rest else namespace)
    if name == "localhost" or not (rest[1:2] == ["svc"] or (len(rest) <= 1 and _may_exist(cluster, services, name))):
        return directly(Connection(given_url=url, header_lines=tuple(f"{k}: {v}" for k, v in headers.items())))
    port, prefix = parts.port or (443 if parts.scheme == "https" else 80), urlsplit(Connection(given_url=url).url).path
    path = f"{services}/{parts.scheme}:{name}:{port}/proxy{prefix}/api/v1/query_range"

    def ask(promql: str, span: Span) -> tuple[msgspec.Raw, list[str]]:
        try:
            params = {"query": promql, **span._asdict()}
            answer = open_envelope(memoryview(cluster.request("GET", path, params=params, timeout=60, headers=headers)))
        except (ApiError, ValueError) as error:
            raise Failure(f"cannot ask {url} through the API server: {error}; or give --prometheus-url") from None
        if answer.data is None:
            raise Failure(f"{url} gave no result; give --prometheus-url")
        return answer.data.result, answer.warnings or []

    return ask


def _may_exist(cluster: Cluster, services: str, name: str) -> bool:
    try:
        cluster.request("GET", f"{services}/{name}")
    except ApiError as error:
        return error.status != 404
    return True


def pieces(ask: Ask, promql: str, span: Span, *, nodes: int, cores: float) -> Iterator[Piece]:
    """Newest first. A piece that is too much for the store is asked for again in halves."""
    # A query for CPU reads two series of each core, and a few more of each node.
    points = max(1, int(min(_MOST_POINTS / max(1, nodes), _MOST_SAMPLES / max(1, 2 * cores + 10 * nodes))))
    end = span.end
    while end >= span.start:
        part = Span(max(span.start, end - (points - 1) * span.step), end, span.step)
        try:
            result, warnings = ask(promql, part)
        except Failure as error:
            if part.points == 1 or not (isinstance(error, TooCostly) or any(w in str(error) for w in _TOO_MUCH)):
                raise
            points = part.points // 2
            continue
        try:
            yield Piece(part, msgspec.json.decode(result, type=list[Line] | None) or [], warnings)
        except msgspec.DecodeError:
            raise Failure("the answer is not the series of a range query; check the URL") from None
        end = part.start - span.step
