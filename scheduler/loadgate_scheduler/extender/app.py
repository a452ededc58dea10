"""The verbs as FastAPI routes."""

import time
from collections.abc import Callable

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from loadgate_policies.errors import printable
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.verbs import Verbs

# 5,000 whole Nodes of 25 KiB each fit.
MAX_BODY = 128 * 2**20

_encode = msgspec.json.Encoder().encode
_TOO_LARGE = _encode({"Error": "the request is over the limit of 128 MiB; set nodeCacheCapable: true"})


class Endpoint:
    """One verb, with its status codes and metrics."""

    def __init__(self, verb: str, answer: Callable[[bytes], object], metrics: Metrics) -> None:
        self._answer = answer
        self._duration = metrics.duration.labels(verb)
        self._requests = {code: metrics.requests.labels(verb, code) for code in (200, 400, 413)}

    def _respond(self, body: bytes) -> tuple[int, bytes]:
        began = time.perf_counter()
        try:
            status, reply = 200, _encode(self._answer(body))
        except (ValueError, OverflowError, RecursionError) as error:
            status, reply = 400, _encode({"Error": f"malformed request: {printable(str(error))}"})
        self._requests[status].inc()
        self._duration.observe(time.perf_counter() - began)
        return status, reply

    async def route(self, request: Request) -> Response:
        try:
            body = await _read(request)
        except ClientDisconnect:
            return Response(status_code=400)
        if body is None:
            self._requests[413].inc()
            status, reply = 413, _TOO_LARGE
        else:
            status, reply = self._respond(body)
        return Response(reply, status, media_type="application/json")


async def _read(request: Request) -> bytes | None:
    """None as soon as the body is known to be over the limit."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        return None
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BODY:
            return None
    return b"".join(chunks)


def add_verbs(app: FastAPI, verbs: Verbs, metrics: Metrics) -> None:
    for verb, answer in {"filter": verbs.filter, "prioritize": verbs.prioritize, "preempt": verbs.preempt}.items():
        app.add_route(f"/{verb}", Endpoint(verb, answer, metrics).route, methods=["POST"])
