"""The Prometheus source. prometheus-api-client sends each query and decodes the answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

from loadgate_annotator.sources.connection import Connection
from loadgate_annotator.sources.large_answers import LargeVector, Sample
from loadgate_annotator.sources.session import BoundedSession, LargeAnswer
from loadgate_annotator.sources.source import Result, Series, T, TooCostly
from loadgate_cluster.clock import SYSTEM_CLOCK, Clock
from loadgate_policies.errors import Failure, printable
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

# A longer query is sent with POST, because proxies limit the length of a URL.
MAX_GET = 2000
_MIN_TIMEOUT = 5.0
_PROBE_TIMEOUT = 2.0
# The library's own retries would take seconds. `querying.py` decides when to ask again.
_NO_RETRIES = urllib3.Retry(0, read=False)


class _TimedOut(Failure):
    pass


@dataclass(frozen=True)
class Prometheus:
    connection: Connection
    clock: Clock = SYSTEM_CLOCK

    def ask(self, policy: Policy, metric: str, read: Callable[[Result], T]) -> T:
        return self._periodic_query(policy.query(metric), policy.metrics[metric].period, read)

    def ask_about_pods(self, policy: Policy, resource: Resource, read: Callable[[Result], T]) -> T:
        if policy.sizes is None:
            raise Failure("the policy has no sizes")
        return self._periodic_query(policy.with_selector(policy.sizes.queries[resource]), policy.sizes.period, read)

    def query(self, promql: str, read: Callable[[Result], T], timeout: float | None = None) -> T:
        """Run an instant query, and return what `read` makes of its result."""
        asked_at = self.clock.now()
        with ExitStack() as in_use:
            session = BoundedSession(self.connection, "vector", timeout or self.connection.timeout, in_use, self.clock)
            with self._client(session, promql) as client:
                series, first = _instant_vector(client, promql, _limits(session))
            skew = asked_at - first.value[0] if first and first.value else None
            return read(Result(series, session.warnings, asked_at, session.body.seconds, skew))

    def query_range(self, promql: str, start: int, end: int, step: int) -> tuple[Any, list[str]]:
        """Run a range query, and return its result and its warnings."""
        moments = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        with ExitStack() as in_use:
            session = BoundedSession(self.connection, "matrix", self.connection.timeout, in_use, self.clock)
            with self._client(session, promql) as client:
                return client.custom_query_range(promql, *moments, str(step), _limits(session)), session.warnings

    def _periodic_query(self, promql: str, period: float, read: Callable[[Result], T]) -> T:
        # A hung query must be over by the time that its next run is due.
        timeout = min(self.connection.timeout, max(period, _MIN_TIMEOUT))
        try:
            return self.query(promql, read, timeout)
        except _TimedOut as error:
            if period > timeout and self._is_up():
                raise TooCostly(str(error)) from None
            raise

    def _is_up(self) -> bool:
        try:
            return self.query("vector(1)", lambda _: True, _PROBE_TIMEOUT)
        except Failure:
            return False

    @contextmanager
    def _client(self, session: BoundedSession, promql: str) -> Iterator[PrometheusConnect]:
        """Yield the library's client, and turn its errors into ones that say what to do."""
        url, method = self.connection.url, "POST" if len(promql) > MAX_GET else "GET"
        options: dict[str, Any] = {"headers": session.secret_headers, "timeout": session.timeout, "retry": _NO_RETRIES}
        try:
            with PrometheusConnect(url, session=session, method=method, **options) as client:
                yield client
        except (requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            hint = "lighten the query or raise --prometheus-timeout"
            raise _TimedOut(f"Prometheus at {url} timed out after {session.timeout:g}s; {hint}") from None
        except (requests.JSONDecodeError, msgspec.DecodeError, KeyError, RecursionError):
            raise session.not_the_api() from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Failure(_unreachable(url, error)) from None


def _limits(session: BoundedSession) -> dict[str, str]:
    """Return the parameter that makes Prometheus give up on a query when the session does."""
    return {"timeout": f"{round(session.timeout * 1000)}ms"}


def _instant_vector(
    client: PrometheusConnect, promql: str, params: dict[str, str]
) -> tuple[Sequence[Series], Sample | None]:
    """Return the query's series, and its first sample, which tells Prometheus's time."""
    try:
        samples = msgspec.convert(client.custom_query(promql, params) or [], list[Sample])
    except LargeAnswer as large:
        vector = LargeVector(large.result)
        return vector, vector.sample(0) if vector else None
    return [sample.series() for sample in samples], samples[0] if samples else None


def _unreachable(url: str, error: Exception) -> str:
    found = re.findall(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^(\"]+)", str(error))
    cause = printable(found[-1].strip(" ')")) if found else "the connection broke"
    if "SSL" in str(error):
        return (
            f"TLS with Prometheus at {url} failed ({cause}); check the scheme, give a private CA with "
            "--prometheus-ca-file, or a client certificate with --prometheus-cert-file"
        )
    return f"cannot reach Prometheus at {url} ({cause}); check --prometheus-url, or use kubectl port-forward"
