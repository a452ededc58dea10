"""node-exporter's and cAdvisor's series for made-up nodes, whose load follows the pods that run on them."""

import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loadgate_policies.model.quantities import Resources


@dataclass
class Machine:
    """`cpu` and `memory` are the shares in use before any pod."""

    cpu: float
    memory: float = 0.3
    size: Resources = field(default_factory=lambda: Resources(16, 64 * 2**30))
    labels: dict[str, str] | None = None  # default: instance="<node>"
    noise: float = 0.0  # the standard deviation of CPU from scrape to scrape
    busy: float = 1e4
    idle: float = 1e4


@dataclass(slots=True)
class Run:
    """A pod's life on a node, and what it really uses."""

    namespace: str
    name: str
    node: str
    use: Resources
    started: float
    ended: float = math.inf

    def core_seconds(self, until: float) -> float:
        return self.use.cpu * max(0.0, min(until, self.ended) - self.started)


class Exporter:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.extra = ""  # more series, in the text format
        self.runs: Callable[[], Iterable[Run]] = list
        self._lock = threading.Lock()
        self._last, self._chance = time.time(), random.Random(0)
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = exporter.render().encode()
                with suppress(OSError):
                    self.send_response(200)
                    self.send_header("Content-Type", "text/plain; version=0.0.4")
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def render(self) -> str:
        with self._lock:
            now, runs = time.time(), self.runs()
            since, self._last = self._last, now
            core_seconds, memory = defaultdict[str, float](float), defaultdict[str, float](float)
            lines = []
            for run in runs:
                core_seconds[run.node] += run.core_seconds(now) - run.core_seconds(since)
                if run.ended > now:
                    memory[run.node] += run.use.memory
                    lines.append(_pod_series(run, now))
            for name, machine in list(self.machines.items()):
                own = max(0.0, self._chance.gauss(machine.cpu, machine.noise)) * (now - since)
                busy = min(now - since, own + core_seconds[name] / machine.size.cpu)
                machine.busy += busy
                machine.idle += now - since - busy
                lines.append(_node_series(name, machine, memory[name]))
            return "".join(lines) + self.extra


def _node_series(name: str, machine: Machine, pod_memory: float) -> str:
    labels = ",".join(f'{key}="{value}"' for key, value in (machine.labels or {"instance": name}).items())
    available = machine.size.memory * (1 - min(1.0, machine.memory + pod_memory / machine.size.memory))
    return (
        f'node_cpu_seconds_total{{{labels},cpu="0",mode="idle"}} {machine.idle}\n'
        f'node_cpu_seconds_total{{{labels},cpu="0",mode="user"}} {machine.busy}\n'
        f"node_memory_MemTotal_bytes{{{labels}}} {machine.size.memory}\n"
        f"node_memory_MemAvailable_bytes{{{labels}}} {available}\n"
    )


def _pod_series(run: Run, now: float) -> str:
    labels = f'namespace="{run.namespace}",pod="{run.name}",container="main",image="pause",instance="{run.node}"'
    return (
        f"container_cpu_usage_seconds_total{{{labels}}} {run.core_seconds(now)}\n"
        f"container_memory_working_set_bytes{{{labels}}} {run.use.memory}\n"
    )
