"""A stand-in for metrics-server, behind the real API server's aggregator."""

import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loadgate_cluster.api.client import ApiError
from loadgate_lab.processes import wait_for
from loadgate_policies.model.readings import format_time

API = "/apis/metrics.k8s.io/v1beta1"
_REGISTRATION = "/apis/apiregistration.k8s.io/v1/apiservices"
_SERVICES = "/api/v1/namespaces/kube-system/services"


class StandIn(ThreadingHTTPServer):
    """`nodes` and `pods` hold (cores, bytes) by name. With `frozen_at`, every sample has that time."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.nodes, self.pods, self.frozen_at, self.down = {}, {}, None, False

    def item(self, name, **fields):
        taken = format_time(self.frozen_at or time.time())
        return {
            "metadata": {"name": name, **fields.pop("metadata", {})},
            "timestamp": taken,
            "window": "15.2s",
            **fields,
        }

    def answer(self, path):
        if path == f"{API}/nodes":
            return {"items": [self.item(name, usage=_usage(*use)) for name, use in self.nodes.items()]}
        if path == f"{API}/pods":
            halves = {name: [{"usage": _usage(cpu / 2, memory / 2)}] * 2 for name, (cpu, memory) in self.pods.items()}
            where = {"namespace": "default"}
            return {"items": [self.item(name, metadata=where, containers=two) for name, two in halves.items()]}
        resources = [
            {"name": name, "namespaced": name == "pods", "verbs": ["get", "list"]} for name in ("nodes", "pods")
        ]
        return {"kind": "APIResourceList", "groupVersion": "metrics.k8s.io/v1beta1", "resources": resources}


def _usage(cores, memory):
    return {"cpu": f"{round(cores * 1e9)}n", "memory": f"{round(memory / 1024)}Ki"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if self.server.down:
            return  # the aggregator then answers 503
        with suppress(OSError):
            self.send_response(200 if path.startswith(API) else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(self.server.answer(path)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def metrics_server(lab):
    server, context = StandIn(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*lab.authority.issue("metrics-server"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    service = {"metadata": {"name": "metrics-server"}, "spec": {"type": "ExternalName", "externalName": "localhost"}}
    spec = {
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "service": {"namespace": "kube-system", "name": "metrics-server", "port": server.server_port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    lab.cluster.request("POST", _SERVICES, service)
    lab.cluster.request("POST", _REGISTRATION, {"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec})

    def serves():
        with suppress(ApiError):
            return lab.cluster.request("GET", f"{API}/nodes")

    try:
        wait_for("the aggregator", serves)
        yield server
    finally:
        lab.cluster.request("DELETE", f"{_REGISTRATION}/v1beta1.metrics.k8s.io")
        lab.cluster.request("DELETE", f"{_SERVICES}/metrics-server")
        server.shutdown()
        server.server_close()
