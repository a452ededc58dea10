"""The body of an answer, decoded only as far as needed. As Python objects it would be ten times its size."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, cast
from urllib.parse import urlsplit

import msgspec
import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect
from requests.adapters import HTTPAdapter

from loadgate_annotator.sources.connection import Connection
from loadgate_annotator.sources.protocol import SMALL, Body, Result, Series, T, TooCostly
from loadgate_policies.errors import Failure, printable
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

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


MAX_RESPONSE = 32 * 2**20
# Longer queries are posted, as proxies limit the length of a URL.
MAX_GET = 2000
_CHUNK = 2**16


class _Answer(requests.Response):
    """Gives the library series that are decoded one at a time."""

    def __init__(self, series: object) -> None:
        super().__init__()
        self.status_code, self._series = 200, series

    def json(self, **_: Any) -> Any:
        return {"data": {"result": self._series}}


class Transport(HTTPAdapter):
    """For one query. Only a result gets past it, so no redirect can carry our secrets away."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float, in_use: ExitStack, kind: str) -> None:
        """A large answer keeps its turn until `in_use` closes. `kind` is vector, or matrix for a range query."""
        super().__init__()
        self._url, self._headers, self._timeout, self._kind = url, headers, timeout, kind
        self.body = Body(MAX_RESPONSE, "aggregate to one series per node or pod", in_use)
        self.warnings: list[str] = []

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        if request.method == "POST":
            # The library leaves the parameters in the URL.
            parts = urlsplit(str(request.url))
            request.url = parts._replace(query="").geturl()
            request.headers["Content-Type"] = "application/x-www-form-urlencoded"
            request.prepare_body(parts.query, None)
        with super().send(request, *args, **options) as response:
            body = self._read(response)
        try:
            result = self._examine(response.status_code, body)
            return _Answer(Vector(result) if self._kind == "vector" else result)
        except (ValueError, RecursionError):
            raise self._not_the_api(response.status_code, body) from None

    def _read(self, response: requests.Response) -> memoryview:
        while chunk := response.raw.read1(_CHUNK, decode_content=True):
            if self.body.seconds > self._timeout:
                raise requests.Timeout
            self.body.add(chunk)
        return self.body.content()

    def _examine(self, status: int, body: memoryview) -> msgspec.Raw:
        if status in (401, 403):
            raise Failure(
                f"Prometheus at {self._url} answered {status}; check the credentials "
                "(--prometheus-token-file, --prometheus-username) and any tenant header"
            )
        answer = open_envelope(body)
        if answer.status != "success" or status != 200 or answer.data is None:
            raise Failure(f"Prometheus refused the query ({status}): {self._told(answer.error)}")
        if answer.data.result_type != self._kind:
            kind = self._told(answer.data.result_type)
            raise Failure(f"the query gives a {kind}; it must give an instant vector with one series per node")
        self.warnings = [self._told(warning) for warning in (answer.warnings or [])[:10]]
        if answer.is_partial:
            self.warnings.append("the result is partial")
        return answer.data.result

    def _told(self, text: str) -> str:
        # A gateway may echo our headers back.
        for value in self._headers.values():
            if len(secret := value.rpartition(" ")[2]) > 5:
                text = text.replace(secret, "<hidden>")
        return printable(text)

    def _not_the_api(self, status: int, body: memoryview) -> Failure:
        text = str(body[:SMALL], errors="replace").strip()
        is_html = text.startswith("<")
        # Stores and their gateways give some errors as plain text.
        said = f" ({self._told(text)})" if text and status >= 400 and not is_html else ""
        if status >= 500 or status == 429:
            return Failure(f"Prometheus at {self._url} answered {status}{said}; check that it is up and ready")
        kind = "a redirect" if 300 <= status < 400 else "HTML" if is_html else "other text"
        return Failure(
            f"{self._url} answered {status} with {kind}{said}, not the Prometheus API; "
            "check the URL and its path prefix, and that no login page is in front"
        )


_MIN_TIMEOUT = 5.0
_PROBE_TIMEOUT = 2.0


class _TimedOut(Failure):
    pass


@dataclass(frozen=True)
class Prometheus:
    connection: Connection

    def ask(self, policy: Policy, metric: str, read: Callable[[Result], T]) -> T:
        return self._query(policy.query(metric), policy.metrics[metric].period, read)

    def ask_about_pods(self, policy: Policy, resource: Resource, read: Callable[[Result], T]) -> T:
        if policy.sizes is None:
            raise Failure("the policy has no sizes")
        return self._query(policy.with_selector(policy.sizes.queries[resource]), policy.sizes.period, read)

    def _query(self, promql: str, period: float, read: Callable[[Result], T]) -> T:
        # A hung query must be over by the time that its next run is due.
        timeout = min(self.connection.timeout, max(period, _MIN_TIMEOUT))
        try:
            return query(self.connection, promql, timeout, read)
        except _TimedOut as error:
            if period > timeout and self._is_up():
                raise TooCostly(str(error)) from None
            raise

    def _is_up(self) -> bool:
        try:
            return query(self.connection, "vector(1)", _PROBE_TIMEOUT, lambda _: True)
        except Failure:
            return False


def query(connection: Connection, promql: str, timeout: float, read: Callable[[Result], T]) -> T:
    asked_at, headers = time.time(), connection.headers()
    with ExitStack() as in_use:
        transport = Transport(connection.url, headers, timeout, in_use, "vector")
        with _client(connection, transport, promql, {"headers": headers, "timeout": timeout}) as client:
            series = cast(Vector, client.custom_query(promql, params={"timeout": f"{round(timeout * 1000)}ms"}))
        skew = None if series.evaluated_at is None else asked_at - series.evaluated_at
        return read(Result(series, transport.warnings, asked_at, transport.body.seconds, skew))


def query_range(connection: Connection, promql: str, start: int, end: int, step: int) -> tuple[msgspec.Raw, list[str]]:
    """The result, undecoded, and its warnings."""
    headers, timeout = connection.headers(), connection.timeout
    moments = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
    with ExitStack() as in_use:
        transport = Transport(connection.url, headers, timeout, in_use, "matrix")
        with _client(connection, transport, promql, {"headers": headers, "timeout": timeout}) as client:
            params = {"timeout": f"{round(timeout * 1000)}ms"}
            return cast(msgspec.Raw, client.custom_query_range(promql, *moments, str(step), params)), transport.warnings


@contextmanager
def _client(
    connection: Connection, transport: Transport, promql: str, options: dict[str, Any]
) -> Iterator[PrometheusConnect]:
    with requests.Session() as session:
        session.verify = False if connection.insecure else str(connection.ca_file or "") or True
        if connection.cert_file:
            session.cert = str(connection.cert_file), str(connection.key_file or connection.cert_file)
        # An explicit no-op auth keeps ~/.netrc from replacing our header.
        session.auth = lambda request: request
        client = PrometheusConnect(
            connection.url, session=session, method="POST" if len(promql) > MAX_GET else "GET", **options
        )
        # In place of the adapter that the library has just mounted, which retries for seconds.
        session.adapters.clear()
        session.mount("", transport)
        try:
            yield client
        except (requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            mend = "lighten the query or raise --prometheus-timeout"
            raise _TimedOut(f"Prometheus at {connection.url} timed out after {options['timeout']:g}s; {mend}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Failure(_unreachable(connection.url, error)) from None


def _unreachable(url: str, error: Exception) -> str:
    found = re.findall(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^(\"]+)", str(error))
    cause = printable(found[-1].strip(" ')")) if found else "the connection broke"
    if "SSL" in str(error):
        return (
            f"TLS with Prometheus at {url} failed ({cause}); check the scheme, give a private CA with "
            "--prometheus-ca-file, or a client certificate with --prometheus-cert-file"
        )
    return f"cannot reach Prometheus at {url} ({cause}); check --prometheus-url, or use kubectl port-forward"
