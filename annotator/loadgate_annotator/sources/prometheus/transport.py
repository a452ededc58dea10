"""The transport under prometheus-api-client, which itself drops warnings and bounds neither time nor memory."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter

from loadgate_annotator.sources.bodies import SMALL, Body
from loadgate_annotator.sources.prometheus.answers import Vector, open_envelope
from loadgate_policies.errors import Failure, printable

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
