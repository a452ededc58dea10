"""One instant query, with a deadline, its warnings, and errors that say what to do."""

import re
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import requests
import urllib3
from prometheus_api_client.exceptions import PrometheusApiClientException
from prometheus_api_client.prometheus_connect import PrometheusConnect

from loadgate_annotator.connection import Connection
from loadgate_policies.errors import Failure, printable

MAX_RESPONSE = 32 * 2**20
# Longer queries are posted, as proxies limit the length of a URL.
_MAX_GET = 2000


class Series(NamedTuple):
    labels: dict[str, str]
    value: float


@dataclass(frozen=True)
class Result:
    series: list[Series]
    warnings: list[str]
    asked_at: float
    seconds: float
    # Our clock less Prometheus's, when a series tells it.
    clock_skew: float | None = None


class _Sample(msgspec.Struct):
    metric: dict[str, str] = msgspec.field(default_factory=dict)
    value: tuple[float, str] | None = None  # absent for a native histogram


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


class _Session(requests.Session):
    """Keeps the whole answer, whose warnings and type `custom_query` drops, and bounds its time and size."""

    status = 0
    body = b""

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        deadline = time.monotonic() + options["timeout"]
        if method == "POST":
            options["data"] = options.pop("params")
        # An explicit no-op auth keeps ~/.netrc from replacing our header. A redirect could carry secrets away.
        options |= {"stream": True, "allow_redirects": False, "auth": lambda request: request}
        with super().request(method, url, *args, **options) as response:
            body = bytearray()
            while chunk := response.raw.read1(1 << 16, decode_content=True):
                body += chunk
                if time.monotonic() > deadline:
                    raise requests.Timeout
                if len(body) > MAX_RESPONSE:
                    raise Failure("the answer is over the limit of 32 MiB; aggregate to one series per node")
        self.status, self.body = response.status_code, bytes(body)
        # The library has nothing left to parse: `query` decodes the body itself, once.
        response._content = b'{"data": {"result": []}}'
        return response


def query(connection: Connection, promql: str, timeout: float) -> Result:
    asked_at, began, headers = time.time(), time.monotonic(), connection.headers()
    with _Session() as session:
        session.verify = False if connection.insecure else str(connection.ca_file or "") or True
        if connection.cert_file:
            session.cert = str(connection.cert_file), str(connection.key_file or connection.cert_file)
        options: dict[str, Any] = {
            "headers": headers,
            "retry": urllib3.Retry(0, read=False),
            "timeout": timeout,
        }
        method = "POST" if len(promql) > _MAX_GET else "GET"
        client = PrometheusConnect(connection.url, session=session, method=method, **options)
        try:
            client.custom_query(promql, params={"timeout": f"{round(timeout * 1000)}ms"})
        except PrometheusApiClientException:
            pass  # the status is in the session
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise Failure(_unreachable(connection.url, error, timeout)) from None
    samples, warnings = _decode(connection.url, session.status, session.body, headers)
    series = [Series(sample.metric, _number(sample.value)) for sample in samples]
    skew = asked_at - samples[0].value[0] if samples and samples[0].value else None
    return Result(series, warnings, asked_at, time.monotonic() - began, skew)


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


def _decode(url: str, status: int, body: bytes, headers: dict[str, str]) -> tuple[list[_Sample], list[str]]:
    def told(text: str) -> str:
        # A gateway may echo our headers back.
        for value in headers.values():
            if len(secret := value.rpartition(" ")[2]) > 5:
                text = text.replace(secret, "<hidden>")
        return printable(text)

    if status in (401, 403):
        raise Failure(
            f"Prometheus at {url} answered {status}; check the credentials "
            "(--prometheus-token-file, --prometheus-username) and any tenant header"
        )
    try:
        answer = msgspec.json.decode(body, type=_Answer)
        if answer.status != "success" or status != 200 or answer.data is None:
            raise Failure(f"Prometheus refused the query ({status}): {told(answer.error)}")
        if answer.data.result_type != "vector":
            kind = told(answer.data.result_type)
            raise Failure(f"the query gives a {kind}; it must give an instant vector with one series per node")
        samples = msgspec.json.decode(answer.data.result, type=list[_Sample] | None) or []
    except ValueError:
        if status >= 500 or status == 429:
            raise Failure(f"Prometheus at {url} answered {status}; check that it is up and ready") from None
        kind = "a redirect" if 300 <= status < 400 else "HTML" if body.lstrip().startswith(b"<") else "other text"
        raise Failure(
            f"{url} answered {status} with {kind}, not the Prometheus API; "
            "check the URL and its path prefix, and that no login page is in front"
        ) from None
    warnings = [told(warning) for warning in (answer.warnings or [])[:10]]
    return samples, warnings + ["the result is partial"] * answer.is_partial
