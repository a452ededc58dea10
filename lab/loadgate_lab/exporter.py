"""node-exporter's series for made-up nodes, whose load follows the pods bound to them."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from loadgate_cluster.api.client import PODS, ApiError, Cluster
from loadgate_cluster.api.decoding import decode_pod
from loadgate_cluster.api.watching import BOUND_PODS
from loadgate_lab import manifests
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


class Exporter:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.extra = ""  # more series, in the text format
        self.follows: Cluster | None = None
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
        use = self._pod_use()
        with self._lock:
            now, lines = time.time(), []
            elapsed, self._last = now - self._last, now
            for name, machine in list(self.machines.items()):
                pods = use.get(name, Resources())
                cpu = min(1.0, max(0.0, self._chance.gauss(machine.cpu, machine.noise)) + pods.cpu / machine.size.cpu)
                memory = min(1.0, machine.memory + pods.memory / machine.size.memory)
                machine.busy += elapsed * cpu
                machine.idle += elapsed * (1 - cpu)
                labels = ",".join(f'{key}="{value}"' for key, value in (machine.labels or {"instance": name}).items())
                lines += [
                    f'node_cpu_seconds_total{{{labels},cpu="0",mode="idle"}} {machine.idle}\n',
                    f'node_cpu_seconds_total{{{labels},cpu="0",mode="user"}} {machine.busy}\n',
                    f"node_memory_MemTotal_bytes{{{labels}}} {machine.size.memory}\n",
                    f"node_memory_MemAvailable_bytes{{{labels}}} {machine.size.memory * (1 - memory)}\n",
                ]
            return "".join(lines) + self.extra

    def _pod_use(self) -> dict[str, Resources]:
        """Standing in for the kubelets: a bound pod starts running, and uses its node from then on."""
        use: dict[str, Resources] = {}
        if not (cluster := self.follows):
            return use
        with suppress(ApiError):
            for raw in cluster.items(PODS, {"fieldSelector": BOUND_PODS}):
                pod, annotations = decode_pod(raw), msgspec.json.decode(raw)["metadata"].get("annotations", {})
                if pod.started is None:
                    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
                    with suppress(ApiError):
                        cluster.request("PATCH", path, manifests.running())
                cpu, so_far = (
                    annotations.get(manifests.USE_ANNOTATION, pod.requests.cpu),
                    use.get(pod.node, Resources()),
                )
                use[pod.node] = Resources(so_far.cpu + float(cpu), so_far.memory + pod.requests.memory)
        return use
