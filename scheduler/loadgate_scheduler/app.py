"""The verbs over HTTP."""

import time
from collections.abc import Callable

import msgspec
from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from loadgate_policies.errors import printable
from loadgate_scheduler import metrics
from loadgate_scheduler.verbs import Verbs

# 5,000 whole Nodes of 25 KiB each fit.
MAX_BODY = 128 * 2**20

_encode = msgspec.json.Encoder().encode


class _Endpoint:
    """One verb as a plain ASGI application."""

    def __init__(self, verb: str, answer: Callable[[bytes], object]) -> None:
        self._answer = answer
        self._duration = metrics.DURATION.labels(verb)
        self._requests = {code: metrics.REQUESTS.labels(verb, code) for code in (200, 400, 413)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        body = await _read(scope, receive)
        status, reply = self._respond(body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})
        self._requests[status].inc()
        self._duration.observe(time.perf_counter() - began)

    def _respond(self, body: bytes | None) -> tuple[int, bytes]:
        if body is None:
            return 413, _encode({"Error": "the request is over the limit of 128 MiB; set nodeCacheCapable: true"})
        try:
            return 200, _encode(self._answer(body))
        except (ValueError, OverflowError, RecursionError) as error:
            return 400, _encode({"Error": f"malformed request: {printable(str(error))}"})


async def _read(scope: Scope, receive: Receive) -> bytes | None:
    """None as soon as the body is known to be over the limit."""
    for name, value in scope["headers"]:
        if name == b"content-length" and int(value) > MAX_BODY:
            return None
    chunks, size = [], 0
    while True:
        message = await receive()
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > MAX_BODY:
            return None
        if not message.get("more_body"):
            return b"".join(chunks)


def with_verbs(app: FastAPI, verbs: Verbs) -> ASGIApp:
    answers = {"filter": verbs.filter, "prioritize": verbs.prioritize, "preempt": verbs.preempt}
    endpoints = {f"/{verb}": _Endpoint(verb, answer) for verb, answer in answers.items()}
    app.router.routes.extend(Route(path, endpoint, methods=["POST"]) for path, endpoint in endpoints.items())

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        # The scheduler waits for us pod by pod, so its calls skip FastAPI's middleware and router.
        endpoint = endpoints.get(scope["path"]) if scope["method"] == "POST" else None
        await (endpoint or app)(scope, receive, send)

    return dispatch
