"""Serves HTTP: the listening sockets, the health and metrics routes, and the helpers of a plain ASGI endpoint."""

import asyncio
import errno
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import uvicorn
import uvloop
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from loadgate_cluster import logs
from loadgate_cluster.runtime.tls import ServerTls
from loadgate_policies.errors import BadInput, Failure, quoted

# Go keeps an idle connection for 90 s and does not resend a POST, so the server must not be the one to close it.
KEEP_ALIVE = 120


@dataclass(frozen=True)
class Listener:
    """A bound socket, and the application that answers on it."""

    app: ASGIApp
    socket: socket.socket
    tls: ServerTls | None = None


def bind(address: str, flag: str) -> socket.socket:
    """Listen on HOST:PORT. An IPv6 host is written in brackets, and an empty host means loopback.

    As in Kubernetes' own components, 0.0.0.0 and :: both mean every address of each family that the machine has.
    """
    host, colon, port = address.rpartition(":")
    if not colon or not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
        raise BadInput(f"{flag}: {quoted(address)} is not HOST:PORT; write it like 127.0.0.1:8888")
    host = host.strip("[]") or "127.0.0.1"
    if host in ("0.0.0.0", "::"):
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family, dualstack_ipv6=host == "::", backlog=1024)
    except (OSError, TypeError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "the port is already in use" if in_use else str(error)
        raise Failure(f"cannot listen on {quoted(address)}: {cause}; choose another with {flag}") from None


def service_app(registry: CollectorRegistry, ready: Callable[[], bool], routes: Mapping[str, ASGIApp]) -> FastAPI:
    """Return an application with /healthz, /readyz, /metrics and these POST routes."""
    # With its telemetry on, FastAPI searches the environment for OpenTelemetry's settings in every request.
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    # These come first, because routes are matched in order and a pod is waiting for each of these calls.
    app.router.routes.extend(Route(path, endpoint, methods=["POST"]) for path, endpoint in routes.items())

    # These run on the event loop that answers the scheduler, so the probe fails if that loop is stuck.
    @app.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz() -> Response:
        return PlainTextResponse("ok\n") if ready() else PlainTextResponse("the cache has not synced\n", 503)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes | None:
    """Return the request's body, or None as soon as it is known to be over the limit."""
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        return None
    body = bytearray()
    while len(body) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if not message.get("more_body"):
            break
    return bytes(body) if len(body) <= limit else None


async def send_json(send: Send, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _server(listener: Listener) -> uvicorn.Server:
    tls = listener.tls
    config = uvicorn.Config(
        listener.app,
        http="httptools",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=2,
        ssl_context_factory=(lambda *_: tls.context) if tls else None,
    )
    return uvicorn.Server(config)


def serve(listeners: Sequence[Listener]) -> None:
    """Serve until SIGTERM or SIGINT, and return once every listener has finished its requests.

    Each uvicorn server takes over these signals while it runs. When it has stopped, it restores the previous handler
    and raises the signal again. So the servers stop one after another, and the signal ends up at `stop`. The default
    handler would end the process there, before the service could release its Lease.
    """
    servers = [_server(listener) for listener in listeners]

    def stop(*_: object) -> None:
        for server in servers:
            server.should_exit = True

    async def run() -> None:
        await asyncio.gather(*(s.serve([each.socket]) for s, each in zip(servers, listeners, strict=True)))

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    for listener in listeners:
        host, port = listener.socket.getsockname()[:2]
        logs.info("listening", host=host, port=port, tls=bool(listener.tls))
    uvloop.run(run())
