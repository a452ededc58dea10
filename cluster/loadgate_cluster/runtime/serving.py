"""Listening: sockets, TLS, the health and metrics routes, and running until a signal."""

import asyncio
import errno
import signal
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
import uvloop
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Gauge,
    GCCollector,
    PlatformCollector,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from starlette.types import ASGIApp

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster
from loadgate_policies.errors import BadInput, Failure, quoted

# Go keeps an idle connection for 90 s and does not resend a POST, so we must never be the one to close it.
KEEP_ALIVE = 120


@dataclass(frozen=True)
class Tls:
    cert_file: Path
    key_file: Path
    client_ca_file: Path | None = None


@dataclass(frozen=True)
class Listener:
    app: ASGIApp
    socket: socket.socket
    tls: Tls | None = None


def bind(address: str, flag: str) -> socket.socket:
    """HOST:PORT, with an IPv6 host in brackets. No host means loopback."""
    host, colon, port = address.rpartition(":")
    if not colon or not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
        raise BadInput(f"{flag}: {quoted(address)} is not HOST:PORT; write it like 127.0.0.1:8888")
    host = host.strip("[]") or "127.0.0.1"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family, dualstack_ipv6=host == "::", backlog=1024)
    except (OSError, TypeError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "the port is already in use" if in_use else str(error)
        raise Failure(f"cannot listen on {quoted(address)}: {cause}; choose another with {flag}") from None


def service_registry(cluster: Cluster) -> CollectorRegistry:
    """With the metrics that every service has."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    for collector in (ProcessCollector, PlatformCollector, GCCollector):
        collector(registry=registry)
    skew = Gauge(
        "loadgate_apiserver_clock_skew_seconds", "This process's clock less the API server's.", registry=registry
    )
    skew.set_function(lambda: round(cluster.clock_skew))
    return registry


def ops_app(registry: CollectorRegistry, ready: Callable[[], bool]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    # These run on the event loop that answers the scheduler: if that is stuck, the probe fails.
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them once for all listeners


def _server(listener: Listener) -> _Server:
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
        ssl_certfile=tls.cert_file if tls else None,
        ssl_keyfile=tls.key_file if tls else None,
        ssl_ca_certs=str(tls.client_ca_file) if tls and tls.client_ca_file else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls and tls.client_ca_file else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError as error:
        raise BadInput(f"cannot load the TLS files ({error}); give a PEM certificate, its key and the CA") from None
    return _Server(config)


def serve(listeners: Sequence[Listener]) -> None:
    """Until SIGTERM or SIGINT."""
    servers = [_server(listener) for listener in listeners]

    def stop() -> None:
        for server in servers:
            server.should_exit = True

    async def run() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        for listener in listeners:
            host, port = listener.socket.getsockname()[:2]
            logs.info("listening", host=host, port=port, tls=bool(listener.tls))
        await asyncio.gather(*(s.serve([each.socket]) for s, each in zip(servers, listeners, strict=True)))

    uvloop.run(run())
