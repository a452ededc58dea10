"""Making the router's certificate, and telling when it must be replaced."""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from loadgate_cluster.runtime.tls import Pem, context_for
from loadgate_policies.errors import BadInput

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=90)
_BACKDATED = timedelta(days=1)  # for API servers whose clocks differ
_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


class Identity(NamedTuple):
    """In PEM."""

    cert: bytes
    key: bytes
    ca: bytes  # what a client must trust

    @property
    def pem(self) -> Pem:
        return Pem(self.cert, self.key)

    def ends(self) -> float:
        return x509.load_pem_x509_certificate(self.cert).not_valid_after_utc.timestamp()


def certificates_in(bundle: bytes) -> list[bytes]:
    return [block.replace(b"\r", b"") + b"\n" for block in _BLOCK.findall(bundle)]


def is_good(identity: Identity, host: str, now: float) -> bool:
    """Whole, for this host, and not near its end."""
    try:
        context_for(identity.pem)
        certificate = x509.load_pem_x509_certificate(identity.cert)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        signed = any(_has_signed(ca, certificate) for ca in x509.load_pem_x509_certificates(identity.ca))
    except (BadInput, ValueError, x509.ExtensionNotFound):
        return False
    current = certificate.not_valid_before_utc <= _moment(now) < certificate.not_valid_after_utc - RENEW_BEFORE
    return signed and current and host in names.get_values_for_type(x509.DNSName)


def issue(host: str, now: float, lifetime: timedelta = LIFETIME) -> Identity:
    """Under a CA of its own, whose key is thrown away. It is good for loopback too, as with kubectl port-forward."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    ca_name = x509.Name.from_rfc4514_string(f"CN=loadgate-router-ca-{secrets.token_hex(4)}")

    def sign(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, extensions: Sequence[x509.ExtensionType]) -> bytes:
        validity = _moment(now) - _BACKDATED, _moment(now) + lifetime
        builder = x509.CertificateBuilder(ca_name, subject, owner.public_key(), x509.random_serial_number(), *validity)
        own_id = x509.SubjectKeyIdentifier.from_public_key(owner.public_key())
        for extension in (*extensions, own_id, x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
    off = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    signing = x509.KeyUsage(digital_signature=True, key_cert_sign=True, **off)
    hosts = [x509.DNSName(host), x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    serving = [x509.SubjectAlternativeName(hosts), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])]
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return Identity(
        cert=sign(x509.Name.from_rfc4514_string("CN=loadgate-router"), key, serving),
        key=key.private_bytes(*form),
        ca=sign(ca_name, ca_key, [x509.BasicConstraints(True, 0), signing]),
    )


def _has_signed(ca: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _moment(now: float) -> datetime:
    return datetime.fromtimestamp(now, UTC)
