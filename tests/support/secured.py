"""A real Prometheus behind a private CA, client certificates, basic auth and a path prefix."""

import socket
import ssl
from urllib.parse import urlsplit

from loadgate_lab.lab import Service
from loadgate_lab.processes import local_session

USERNAME, PASSWORD = "sre", "s3cret pass"
_BCRYPT = "$2b$04$FAdMDTLRpsRThpMNtPHnI.FKN9unGMNLDtZdLPzm9/HF.feFfA3Ky"


def start_secured_prometheus(lab):
    """Returns the service, and a client certificate that it accepts."""
    server, client = lab.authority.issue("prometheus"), lab.authority.issue("client")
    tls = {
        "cert_file": str(server.cert),
        "key_file": str(server.key),
        "client_ca_file": str(lab.authority.cert),
        "client_auth_type": "RequireAndVerifyClientCert",
    }
    web = lab.write("web.yaml", {"tls_server_config": tls, "basic_auth_users": {USERNAME: _BCRYPT}})
    started = lab.start_prometheus(flags=[f"--web.config.file={web}", "--web.route-prefix=/prom"], wait=False)
    service = Service(started.process, started.url.replace("http:", "https:") + "/prom")
    session = local_session(lab.authority.cert)
    session.cert, session.auth = tuple(map(str, client)), (USERNAME, PASSWORD)
    service.process.wait_until_serving(f"{service.url}/-/ready", session)
    return service, client


def served_certificate(url, client=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if client:
        context.load_cert_chain(*client)
    with context.wrap_socket(socket.create_connection(("127.0.0.1", urlsplit(url).port), 10)) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))
