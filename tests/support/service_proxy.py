"""Stands in for kube-proxy: an HTTP proxy that takes the API server's calls of a Service to a pod that answers."""

import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A Service's host name → the loopback ports of its pods.
ENDPOINTS = {}


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        for port in ENDPOINTS.get(self.path.partition(":")[0], ()):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as pod:
                self.send_response(200)
                self.end_headers()
                return relay(self.connection, pod)
        return self.send_error(502)

    def log_message(self, *_):
        pass


def relay(one, other):
    with suppress(OSError):
        while data := (source := select.select([one, other], [], [])[0][0]).recv(1 << 16):
            (other if source is one else one).sendall(data)


def start_service_proxy():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Tunnel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
