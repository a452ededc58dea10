"""The HTTP session that prometheus-api-client is given. It bounds time and size, and explains a wrong answer."""

import io
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests

from loadgate_annotator.sources.connection import Connection
from loadgate_annotator.sources.large_answers import MAX_TEXT
from loadgate_annotator.sources.source import SMALL, Body, TooCostly
from loadgate_cluster.clock import Clock
from loadgate_policies.errors import Failure, printable

MAX_RESPONSE = 32 * 2**20
# The library is not given an instant vector that is larger than this. See `large_answers.py`.
LARGE_VECTOR = 2 * 2**20
_CHUNK = 2**16
_NULL = msgspec.Raw(b"null")


class _BareData(msgspec.Struct):
    result: msgspec.Raw = _NULL


class _BareEnvelope(msgspec.Struct):
    data: _BareData | None = None


class _Data(_BareData, rename="camel", kw_only=True):
    result_type: str


class Envelope(msgspec.Struct, rename="camel"):
    """What an answer holds around its result. The library drops all of this."""

    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics sets this


def open_envelope(body: memoryview) -> Envelope:
    """Decode all of an answer but its result. Raise ValueError if it is not from the Prometheus API."""
    bare = msgspec.json.decode(body, type=_BareEnvelope)
    if len(body) - len(bare.data.result if bare.data else b"") > MAX_TEXT:
        raise TooCostly("the answer's error or warnings are over the limit of 1 MiB")
    return msgspec.json.decode(body, type=Envelope)


class LargeAnswer(Exception):
    """Carries an instant vector that is too large for the library past it, undecoded."""

    def __init__(self, result: msgspec.Raw) -> None:
        self.result = result


class BoundedSession(requests.Session):
    """A session for one query, whose result must be of the type `expected`: a vector or a matrix."""

    def __init__(self, connection: Connection, expected: str, timeout: float, in_use: ExitStack, clock: Clock) -> None:
        """A large answer keeps its turn until `in_use` closes."""
        super().__init__()
        self._url, self._expected, self.timeout = connection.url, expected, timeout
        self.secret_headers = connection.headers()
        self.body = Body(MAX_RESPONSE, "aggregate to one series per node or pod", in_use, clock)
        self.warnings: list[str] = []
        self.verify = False if connection.insecure else str(connection.ca_file or "") or True
        if connection.cert_file:
            self.cert = str(connection.cert_file), str(connection.key_file or connection.cert_file)
        self.auth = lambda request: request  # This keeps ~/.netrc from replacing the Authorization header.

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follow no redirect, because one could carry the secret headers to another server."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if request.method == "POST":
            # The library leaves the parameters in the URL, whose length proxies limit.
            parts = urlsplit(str(request.url))
            request.url = parts._replace(query="").geturl()
            request.headers["Content-Type"] = "application/x-www-form-urlencoded"
            request.prepare_body(parts.query, None)
        options["stream"] = True
        with super().send(request, **options) as response:
            while chunk := response.raw.read1(_CHUNK, decode_content=True):
                if self.body.seconds > self.timeout:
                    raise requests.Timeout
                self.body.add(chunk)
        body = self.body.content()
        result = self._check(response.status_code, body)
        if self._expected == "vector" and len(body) > LARGE_VECTOR:
            raise LargeAnswer(result)
        response.raw, response.encoding = io.BytesIO(body), "utf-8"
        return response

    def _check(self, status: int, body: memoryview) -> msgspec.Raw:
        """Return the answer's result, or raise a Failure that says what came in its place."""
        if status in (401, 403):
            raise Failure(
                f"Prometheus at {self._url} answered {status}; check the credentials "
                "(--prometheus-token-file, --prometheus-username) and any tenant header"
            )
        try:
            answer = open_envelope(body)
        except (ValueError, RecursionError):
            raise self.not_the_api(status) from None
        if answer.status != "success" or status != 200 or answer.data is None:
            raise Failure(f"Prometheus refused the query ({status}): {self._without_secrets(answer.error)}")
        if answer.data.result_type != self._expected:
            kind = self._without_secrets(answer.data.result_type)
            raise Failure(f"the query gives a {kind}; it must give an instant vector with one series per node")
        self.warnings = [self._without_secrets(warning) for warning in (answer.warnings or [])[:10]]
        if answer.is_partial:
            self.warnings.append("the result is partial")
        return answer.data.result

    def not_the_api(self, status: int = 200) -> Failure:
        text = str(self.body.content()[:SMALL], errors="replace").strip()
        is_html = text.startswith("<")
        # Stores and their gateways give some errors as plain text.
        said = f" ({self._without_secrets(text)})" if text and status >= 400 and not is_html else ""
        if status >= 500 or status == 429:
            return Failure(f"Prometheus at {self._url} answered {status}{said}; check that it is up and ready")
        kind = "a redirect" if 300 <= status < 400 else "HTML" if is_html else "other text"
        return Failure(
            f"{self._url} answered {status} with {kind}{said}, not the Prometheus API; "
            "check the URL and its path prefix, and that no login page is in front"
        )

    def _without_secrets(self, text: str) -> str:
        """Make the server's text safe to log. A gateway may echo the request's headers."""
        for value in self.secret_headers.values():
            if len(secret := value.rpartition(" ")[2]) > 5:
                text = text.replace(secret, "<hidden>")
        return printable(text)
