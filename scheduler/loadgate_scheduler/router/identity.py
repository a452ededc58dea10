"""Where the router's certificate comes from: the user's files, or a Secret that the replicas keep between them."""

import base64
from typing import Any

import msgspec

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError, Cluster
from loadgate_cluster.api.decoding.wire import Wire
from loadgate_cluster.runtime.tls import TlsFiles, context_for
from loadgate_policies.policy.files import read_file
from loadgate_scheduler.router.certificates import Identity, is_good, issue

_KEYS = ("tls.crt", "tls.key", "ca.crt")  # in the order of Identity


class _Metadata(Wire, frozen=True):
    resource_version: str = ""


class _Secret(Wire, frozen=True):
    metadata: _Metadata = _Metadata()
    data: dict[str, bytes] | None = None


def from_files(files: TlsFiles) -> Identity:
    """A mounted Secret may have its CA beside the certificate. If not, the certificate itself is what to trust."""
    pem, beside = files.read(), files.cert_file.with_name("ca.crt")
    context_for(pem)
    return Identity(pem.cert, pem.key, (beside.exists() and read_file(beside)) or pem.cert)


class SharedIdentity:
    def __init__(self, cluster: Cluster, namespace: str, secret: str, host: str) -> None:
        self._cluster, self._name, self._host = cluster, secret, host
        self._path = f"/api/v1/namespaces/{namespace}/secrets/{secret}"
        self._last: Identity | None = None

    def current(self) -> Identity:
        """The Secret's, which is first made or renewed if need be. Of replicas that do so at once, one wins."""
        secret = self._read()
        stored = Identity(*((secret.data or {}).get(key, b"") for key in _KEYS))
        # By the API server's clock, since it is the one that checks the certificate.
        now = self._cluster.now()
        if not is_good(stored, self._host, now):
            # A GitOps sync may have emptied the Secret, and then what we serve will do.
            stored = self._last if self._last and is_good(self._last, self._host, now) else issue(self._host, now)
            self._write(stored, secret.metadata.resource_version)
        self._last = stored
        return stored

    def _read(self) -> _Secret:
        try:
            return msgspec.json.decode(self._cluster.request("GET", self._path, timeout=5), type=_Secret)
        except ApiError as error:
            if error.status == 404:
                return _Secret()
            raise

    def _write(self, identity: Identity, version: str) -> None:
        metadata: dict[str, Any] = {"name": self._name} | ({"resourceVersion": version} if version else {})
        data = {key: base64.b64encode(pem).decode() for key, pem in zip(_KEYS, identity, strict=True)}
        self._cluster.apply(self._path, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
        logs.info("certificate stored", secret=self._name)
