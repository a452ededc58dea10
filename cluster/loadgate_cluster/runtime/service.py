"""A service's background work. A step that fails is logged, and the next one still runs."""

import asyncio
import errno
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import uvicorn
import uvloop
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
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
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from loadgate_cluster import logs
from loadgate_cluster.api.client import Cluster
from loadgate_cluster.runtime.tls import ServerTls
from loadgate_policies.errors import BadInput, Failure, quoted
from loadgate_policies.policy.schema import MAX_METRICS

# A thread for every metric, as many for those of a policy that was just replaced, and some for the rest.
# They are started only when needed.
_THREADS = 2 * MAX_METRICS + 16


class Tasks:
    """A context manager: all work stops on leaving it."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_THREADS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )

    def __enter__(self) -> Self:
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self._scheduler.shutdown(wait=False)

    def every(self, seconds: float, name: str, step: Callable[[], object], *, after: float = 0) -> Callable[[], None]:
        """Run a step periodically, skipping a turn while the last is still running. Returns how to cancel it."""
        first = datetime.now(UTC) + timedelta(seconds=after)
        job = self._scheduler.add_job(_guarded, "interval", args=(name, step), seconds=seconds, next_run_time=first)
        cancel: Callable[[], None] = job.remove
        return cancel

    def once(self, after: float, name: str, step: Callable[[], object]) -> None:
        moment = datetime.now(UTC) + timedelta(seconds=after)
        self._scheduler.add_job(_guarded, "date", args=(name, step), run_date=moment)

    def keep_doing(self, name: str, step: Callable[[], object]) -> None:
        """Repeat a step that blocks until it has work, on a thread of its own."""

        def loop() -> None:
            while not self.stopped.is_set():
                _guarded(name, step)

        threading.Thread(target=loop, name=name, daemon=True).start()


def _guarded(name: str, step: Callable[[], object]) -> None:
    try:
        step()
    except Exception as problem:
        logs.recurring("background task failed", name, task=name, error=logs.describe(problem))


# Go keeps an idle connection for 90 s and does not resend a POST, so we must never be the one to close it.
KEEP_ALIVE = 120


@dataclass(frozen=True)
class Listener:
    app: ASGIApp
    socket: socket.socket
    tls: ServerTls | None = None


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


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes | None:
    """None as soon as the body is known to be over the limit."""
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
        ssl_context_factory=(lambda *_: tls.context) if tls else None,
    )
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
