"""One instant query, with a deadline, its warnings, and errors that say what to do."""

import re
import time
from dataclasses import dataclass
from typing import Any

import msgspec
import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

from loadgate_annotator.sources.prometheus.connection import Connection
from loadgate_annotator.sources.prometheus.transport import MAX_GET, Transport, not_the_api
from loadgate_annotator.sources.protocol import Result, Series
from loadgate_policies.errors import Failure, printable
from loadgate_policies.model.quantities import Resource
from loadgate_policies.policy.schema import Policy

_MIN_TIMEOUT = 5.0


class _Sample(msgspec.Struct):
    metric: dict[str, str] = msgspec.field(default_factory=dict)
    value: tuple[float, str] | None = None  # absent for a native histogram


@dataclass(frozen=True)
class Prometheus:
    connection: Connection

    def ask(self, policy: Policy, metric: str) -> Result:
        return self._query(policy.query(metric), policy.metrics[metric].period)

    def ask_about_pods(self, policy: Policy, resource: Resource) -> Result:
        if policy.sizes is None:
            raise Failure("the policy has no sizes")
        return self._query(policy.with_selector(policy.sizes.queries[resource]), policy.sizes.period)

    def _query(self, promql: str, period: float) -> Result:
        # A hung query must be over by the time that its next run is due.
        return query(self.connection, promql, min(self.connection.timeout, max(period, _MIN_TIMEOUT)))


def query(connection: Connection, promql: str, timeout: float) -> Result:
    asked_at, began, headers = time.time(), time.monotonic(), connection.headers()
    transport = Transport(connection.url, headers, timeout)
    with requests.Session() as session:
        session.verify = False if connection.insecure else str(connection.ca_file or "") or True
        if connection.cert_file:
            session.cert = str(connection.cert_file), str(connection.key_file or connection.cert_file)
        # An explicit no-op auth keeps ~/.netrc from replacing our header.
        session.auth = lambda request: request
        options: dict[str, Any] = {"headers": headers, "timeout": timeout}
        client = PrometheusConnect(
            connection.url, session=session, method="POST" if len(promql) > MAX_GET else "GET", **options
        )
        # In place of the adapter that the library has just mounted, which retries for seconds.
        session.adapters.clear()
        session.mount("", transport)
        try:
            found = client.custom_query(promql, params={"timeout": f"{round(timeout * 1000)}ms"})
            series, evaluated_at = _to_series(found or [])
        except (KeyError, TypeError, msgspec.ValidationError):
            raise not_the_api(connection.url, 200) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Failure(_unreachable(connection.url, error, timeout)) from None
    skew = None if evaluated_at is None else asked_at - evaluated_at
    return Result(series, transport.warnings, asked_at, time.monotonic() - began, skew)


def _to_series(found: list[Any]) -> tuple[list[Series], float | None]:
    """And the time by Prometheus's clock. Each entry is replaced in turn, since 50,000 pods' are too big to copy."""
    evaluated_at = None
    for index, entry in enumerate(found):
        sample = msgspec.convert(entry, _Sample)
        found[index] = Series(sample.metric, _number(sample.value))
        if sample.value:
            evaluated_at = sample.value[0]
    return found, evaluated_at


def _number(value: tuple[float, str] | None) -> float:
    try:
        return float(value[1] if value else "nan")
    except ValueError:
        return float("nan")


def _unreachable(url: str, error: Exception, timeout: float) -> str:
    if isinstance(error, requests.Timeout | urllib3.exceptions.ReadTimeoutError):
        return f"Prometheus at {url} timed out after {timeout:g}s; lighten the query or raise --prometheus-timeout"
    found = re.findall(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^(\"]+)", str(error))
    cause = printable(found[-1].strip(" ')")) if found else "the connection broke"
    if "SSL" in str(error):
        return (
            f"TLS with Prometheus at {url} failed ({cause}); check the scheme, give a private CA with "
            "--prometheus-ca-file, or a client certificate with --prometheus-cert-file"
        )
    return f"cannot reach Prometheus at {url} ({cause}); check --prometheus-url, or use kubectl port-forward"
