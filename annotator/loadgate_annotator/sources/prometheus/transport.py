"""The transport under prometheus-api-client, which itself drops warnings and bounds neither time nor size."""

import io
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests
import urllib3
from requests.adapters import HTTPAdapter

from loadgate_policies.errors import Failure, printable

MAX_RESPONSE = 32 * 2**20
# Longer queries are posted, as proxies limit the length of a URL.
MAX_GET = 2000


class _Data(msgspec.Struct, rename="camel"):
    result_type: str


class _Envelope(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics


class Transport(HTTPAdapter):
    """For one query. Only an instant vector gets past it, so no redirect can carry our secrets away."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        super().__init__()
        self._url, self._headers, self._deadline = url, headers, time.monotonic() + timeout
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
        self._examine(response.status_code, body)
        headers = {"Content-Type": "application/json"}
        return self.build_response(request, urllib3.HTTPResponse(io.BytesIO(body), headers, 200, preload_content=False))

    def _read(self, response: requests.Response) -> bytes:
        body = bytearray()
        while chunk := response.raw.read1(1 << 16, decode_content=True):
            body += chunk
            if time.monotonic() > self._deadline:
                raise requests.Timeout
            if len(body) > MAX_RESPONSE:
                raise Failure("the answer is over the limit of 32 MiB; aggregate to one series per node")
        return bytes(body)

    def _examine(self, status: int, body: bytes) -> None:
        if status in (401, 403):
            raise Failure(
                f"Prometheus at {self._url} answered {status}; check the credentials "
                "(--prometheus-token-file, --prometheus-username) and any tenant header"
            )
        try:
            answer = msgspec.json.decode(body, type=_Envelope)
        except ValueError:
            raise not_the_api(self._url, status, body) from None
        if answer.status != "success" or status != 200 or answer.data is None:
            raise Failure(f"Prometheus refused the query ({status}): {self._told(answer.error)}")
        if answer.data.result_type != "vector":
            kind = self._told(answer.data.result_type)
            raise Failure(f"the query gives a {kind}; it must give an instant vector with one series per node")
        self.warnings = [self._told(warning) for warning in (answer.warnings or [])[:10]]
        if answer.is_partial:
            self.warnings.append("the result is partial")

    def _told(self, text: str) -> str:
        # A gateway may echo our headers back.
        for value in self._headers.values():
            if len(secret := value.rpartition(" ")[2]) > 5:
                text = text.replace(secret, "<hidden>")
        return printable(text)


def not_the_api(url: str, status: int, body: bytes = b"") -> Failure:
    if status >= 500 or status == 429:
        return Failure(f"Prometheus at {url} answered {status}; check that it is up and ready")
    kind = "a redirect" if 300 <= status < 400 else "HTML" if body.lstrip().startswith(b"<") else "other text"
    return Failure(
        f"{url} answered {status} with {kind}, not the Prometheus API; "
        "check the URL and its path prefix, and that no login page is in front"
    )
