"""Stand-ins for the faults that the real programs cannot produce on demand."""

import json
import select
import socket
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loadgate_cluster.api.client import ApiError
from loadgate_lab.processes import local_session, wait_for


@contextmanager
def gateway(upstream, session=None):
    """An HTTP proxy. Set `.answer` to a function of (request, forward) that returns (status, body[, headers])."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                headers = {k: v for k, v in self.headers.items() if k in ("Content-Type", "Authorization")}
                client = session or local_session()
                response = client.request(self.command, upstream + self.path, data=data, headers=headers)
                return response.status_code, response.content

            server.requests.append(self)
            status, body, *headers = server.answer(self, forward)
            with suppress(OSError):
                self.send_response(status)
                for header in dict(*headers).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_PATCH = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.answer = [], lambda request, forward: forward()
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Wire:
    """A TCP relay whose open connections can go silent, as behind a NAT that forgot them, or be cut."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.accepting = True
        self._open, self._silent = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._listener.close()

    def silence(self):
        self._silent.update(self._open)

    def cut(self):
        self.accepting = False
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            self._open.append(near)
            while self.accepting:
                source = select.select([near] if near in self._silent else [near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if near not in self._silent:
                    (far if source is near else near).sendall(data)


def with_clock(offset):
    """The command, on a machine whose clock is off by this many seconds."""
    code = f"import time; real = time.time; time.time = lambda: real() + {offset}; import loadgate_cli.__main__"
    return sys.executable, "-c", code


def frozen_nodes(lab):
    """The real API server refuses every change of a node with the label frozen, of which there must be one."""
    name = next(each.name for each in lab.nodes().values() if "frozen" in each.labels)
    return frozen(lab, "nodes", f"/api/v1/nodes/{name}")


@contextmanager
def frozen(lab, resource, example):
    """Likewise for any resource. `example` is the path of such an object."""
    group, name = "/apis/admissionregistration.k8s.io/v1", {"name": f"frozen-{uuid.uuid4().hex[:8]}"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}
    selector = {"matchExpressions": [{"key": "frozen", "operator": "Exists"}]}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": selector},
        "validations": [{"expression": "false"}],
    }
    binding = {"policyName": name["name"], "validationActions": ["Deny"]}
    lab.cluster.request("POST", f"{group}/validatingadmissionpolicies", {"metadata": name, "spec": spec})
    lab.cluster.request("POST", f"{group}/validatingadmissionpolicybindings", {"metadata": name, "spec": binding})

    def refuses():
        with suppress(ApiError):
            patch = {"metadata": {"annotations": {"probe": "x"}}}
            return not lab.cluster.request("PATCH", example, patch, params={"dryRun": "All"})
        return True

    wait_for("the refusals to begin", refuses)
    try:
        yield
    finally:
        lab.cluster.request("DELETE", f"{group}/validatingadmissionpolicybindings/{name['name']}")
        wait_for("the refusals to end", lambda: not refuses())
