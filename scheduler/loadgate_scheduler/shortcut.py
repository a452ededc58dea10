"""Answering the scheduler's usual request as soon as it is parsed, in one write.

The scheduler waits for us pod by pod, and an ASGI task with its two writes costs as much as the filter itself.
Any other request (chunked, oversized, closing, or behind an unfinished one) goes on to the FastAPI app.
"""

from collections.abc import Mapping

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from loadgate_scheduler.app import MAX_BODY, Endpoint

_REPLY = b"%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


def shortcut_to(endpoints: Mapping[str, Endpoint]) -> type[HttpToolsProtocol]:
    by_url = {path.encode(): endpoint for path, endpoint in endpoints.items()}

    class Shortcut(HttpToolsProtocol):
        _endpoint: Endpoint | None = None
        _chunks: list[bytes]

        def on_headers_complete(self) -> None:
            self._endpoint = by_url.get(self.url) if _is_usual(self) else None
            self._chunks = []
            if self._endpoint is None:
                super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            if self._endpoint is None:
                super().on_body(body)
            else:
                self._chunks.append(body)

        def on_message_complete(self) -> None:
            if self._endpoint is None:
                super().on_message_complete()
                return
            body, self._chunks = b"".join(self._chunks), []
            status, reply = self._endpoint.respond(body)
            self.transport.write(_REPLY % (STATUS_LINE[status], len(reply), reply))
            self.on_response_complete()

    return Shortcut


def _is_usual(connection: HttpToolsProtocol) -> bool:
    parser, length = connection.parser, dict(connection.headers).get(b"content-length")
    return (
        parser.get_method() == b"POST"
        and length is not None
        and int(length) <= MAX_BODY
        and parser.should_keep_alive()
        and not (parser.should_upgrade() or connection.expect_100_continue or connection.flow.write_paused)
        and (connection.cycle is None or connection.cycle.response_complete)
    )
