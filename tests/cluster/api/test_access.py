"""Reaching every cluster that kubectl reaches, as the same user."""

import base64
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from loadgate_cluster.api.access import load_access
from loadgate_cluster.api.client import NODES, ApiError, Cluster
from loadgate_lab.bench import population
from loadgate_lab.certificates import Authority
from loadgate_lab.processes import free_port
from loadgate_policies.errors import Failure
from tests.support.service_proxy import relay

WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def connect(lab, user=None, **cluster):
    config = yaml.safe_load(lab.kubeconfig_for(user or {"token": lab.token}).read_text())
    config["clusters"][0]["cluster"] |= cluster
    return Cluster(str(lab.write("kubeconfig", config)))


def who(cluster):
    return cluster.json("POST", WHO, {})["status"]["userInfo"]


def test_of_several_kubeconfigs_the_first_current_context_counts_and_an_empty_file_does_not(tmp_path, monkeypatch):
    def kubeconfig(name, current):
        entries = {
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
            "contexts": [{"name": name, "context": {"cluster": name, "namespace": name}}],
        }
        return yaml.safe_dump(entries | {"current-context": current})

    files = {"empty": "", "comment": "# nothing\n", "unset": kubeconfig("unset", "")}
    files |= {name: kubeconfig(name, name) for name in ("staging", "production")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in ("missing", *files)))
    access = load_access(None, None)
    assert (access.context, access.namespace, access.configuration.host) == (
        "staging",
        "staging",
        "https://staging.invalid",
    )
    assert load_access(None, "production").configuration.host == "https://production.invalid"


def test_impersonation(lab):
    extra = {"example.com/reason": ["on call", "é"]}
    cluster = connect(
        lab, {"token": lab.token, "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    )
    assert who(cluster) == {"username": "zoë", "uid": "7", "groups": ["a", "b", "system:authenticated"], "extra": extra}
    with pytest.raises(ApiError, match='User "zoë" cannot list'):
        list(cluster.items(NODES))
    with pytest.raises(Failure, match="as-groups"):
        connect(lab, {"as": "a", "as-groups": "b"})


@contextmanager
def proxy(lab, handshake):
    """Whatever host it is asked for, it leads to the lab. Yields its port, and what each client said."""
    heard = []

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            heard.append(handshake(self.rfile, self.wfile))
            with socket.create_connection(("127.0.0.1", urlsplit(lab.server).port)) as server:
                relay(self.connection, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], heard
        server.shutdown()


def http_connect(source, sink):
    said = b"".join(iter(source.readline, b"\r\n")).decode()
    sink.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return said


def socks5(source, sink):
    def field():
        return source.read(source.read(1)[0]).decode()

    source.read(1), field()
    sink.write(b"\x05\x02")
    source.read(1)
    user, password = field(), field()
    sink.write(b"\x01\x00")
    source.read(4)
    host = field()
    source.read(2)
    sink.write(b"\x05\x00\x00\x01" + bytes(6))
    return user, password, host


FAR = {"server": "https://cluster.invalid", "tls-server-name": "localhost"}


def test_a_proxy_with_a_password_and_a_compressed_list(lab):
    lab.create(population.node(index) for index in range(30))
    with proxy(lab, http_connect) as (port, heard):
        cluster = connect(lab, **FAR, **{"proxy-url": f"http://me:p%40ss@127.0.0.1:{port}"})
        assert len(list(cluster.items(NODES))) == 30
    assert base64.b64encode(b"me:p@ss").decode() in heard[0]


def test_socks(lab):
    with proxy(lab, socks5) as (port, heard):
        assert who(connect(lab, **FAR, **{"proxy-url": f"socks5://me:p%40ss@127.0.0.1:{port}"}))["username"] == "admin"
    assert heard == [("me", "p@ss", "cluster.invalid")]


def test_a_proxy_variable_counts_but_not_for_loopback(lab, monkeypatch):
    with proxy(lab, http_connect) as (port, heard):
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "other.invalid")
        assert who(connect(lab)) and not heard
        assert who(connect(lab, **FAR)) and heard


@pytest.mark.parametrize("scheme", ["http", "socks5", "ftp"])
def test_a_proxys_password_reaches_no_message(lab, scheme):
    with pytest.raises(Failure) as error:
        who(connect(lab, **{"proxy-url": f"{scheme}://me:s3cret@127.0.0.1:{free_port()}"}))
    assert "s3cret" not in str(error.value)


def test_a_client_certificate_and_a_wrong_ca(lab):
    pair = lab.authority.issue("someone")
    user = {"client-certificate": str(pair.cert), "client-key": str(pair.key)}
    assert who(connect(lab, user))["username"] == "someone"
    other = {"certificate-authority": str(Authority(lab.processes.path("other")).cert)}
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        who(connect(lab, **other))


def test_an_older_clusters_certificate_under_a_strict_python(lab, monkeypatch, tmp_path):
    """Its CA has no key usage, which Python 3.13 requires by default and kubectl does not."""
    authority = x509.load_pem_x509_certificate(lab.authority.cert.read_bytes())
    builder = x509.CertificateBuilder(
        authority.issuer,
        authority.subject,
        authority.public_key(),
        1,
        authority.not_valid_before_utc,
        authority.not_valid_after_utc,
    )
    key = serialization.load_pem_private_key(lab.authority.key.read_bytes(), None)
    old = builder.add_extension(x509.BasicConstraints(True, None), critical=True).sign(key, hashes.SHA256())
    (tmp_path / "ca.crt").write_bytes(old.public_bytes(serialization.Encoding.PEM))
    usual = ssl.create_default_context

    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    with socket.create_connection(("127.0.0.1", urlsplit(lab.server).port)) as plain, pytest.raises(ssl.SSLError):
        strict(cafile=tmp_path / "ca.crt").wrap_socket(plain, server_hostname="localhost")
    assert who(connect(lab, **{"certificate-authority": str(tmp_path / "ca.crt")}))["username"] == "admin"
