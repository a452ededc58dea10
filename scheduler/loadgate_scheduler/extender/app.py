"""The verbs as FastAPI routes."""

import time
from collections.abc import Callable

import msgspec
from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from loadgate_cluster.runtime.serving import read_body, send_json
from loadgate_policies.errors import printable
from loadgate_scheduler.extender.metrics import Metrics
from loadgate_scheduler.extender.protocol import oversize
from loadgate_scheduler.extender.verbs import Verbs

# 5,000 whole Nodes of 25 KiB each fit.
MAX_BODY = 128 * 2**20

_encode = msgspec.json.Encoder().encode
_TOO_LARGE = _encode({"Error": "the request is over the limit of 128 MiB; set nodeCacheCapable: true"})


class Endpoint:
    """One verb, with its status codes and metrics."""

    def __init__(
        self, verb: str, answer: Callable[[bytes], object], follow_up: Callable[[], None], metrics: Metrics
    ) -> None:
        self._answer, self._follow_up = answer, follow_up
        self._duration = metrics.duration.labels(verb)
        self._requests = {code: metrics.requests.labels(verb, code) for code in (200, 400, 413)}

    def _respond(self, body: bytes) -> tuple[int, bytes]:
        began = time.perf_counter()
        try:
            problem = oversize(body)
            status, reply = (413, _encode({"Error": problem})) if problem else (200, _encode(self._answer(body)))
        except (ValueError, OverflowError, RecursionError) as error:
            status, reply = 400, _encode({"Error": f"malformed request: {printable(str(error))}"})
        self._requests[status].inc()
        self._duration.observe(time.perf_counter() - began)
        return status, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Plain ASGI, since the scheduler waits for us pod by pod and Request and Response objects add up."""
        try:
            body = await read_body(scope, receive, MAX_BODY)
        except ClientDisconnect:
            return
        if body is None:
            self._requests[413].inc()
            status, reply = 413, _TOO_LARGE
        else:
            status, reply = self._respond(body)
        await send_json(send, status, reply)
        self._follow_up()


def add_verbs(app: FastAPI, verbs: Verbs, metrics: Metrics) -> None:
    for verb, answer in {"filter": verbs.filter, "prioritize": verbs.prioritize, "preempt": verbs.preempt}.items():
        endpoint = Endpoint(verb, answer, verbs.follow_up, metrics)
        app.router.routes.insert(0, Route(f"/{verb}", endpoint, methods=["POST"]))
