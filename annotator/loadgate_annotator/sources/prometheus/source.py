"""One query, with a deadline, its warnings, and errors that say what to do."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import msgspec
import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

from loadgate_annotator.sources.prometheus.answers import Vector
from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.transport import MAX_GET, Transport
from loadgate_annotator.sources.protocol import Result, T, TooCostly
from loadgate_policies.errors import Failure, printable
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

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
