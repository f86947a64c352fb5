"""The certificates by which a sandboxed agent trusts the runner's token endpoint."""

import re
import ssl
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from shiftboss_common.home import write_private

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_VALIDITY = timedelta(days=365)


def bundle(own: bytes, files: Iterable[Path]) -> bytes:
    """Join certificates, as Node.js takes one file. Nothing else in those files is copied."""
    others = (pem for file in files for pem in _CERTIFICATE.findall(file.read_bytes()))
    return b"\n".join([*others, own])


def self_signed(names: Sequence[str], folder: Path) -> tuple[ssl.SSLContext, bytes]:
    """Make a server's TLS settings and its certificate, which can vouch for no other name."""
    # Imported on demand, since a run with an API key needs none.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    serial, pem = x509.random_serial_number(), serialization.Encoding.PEM
    subject = x509.Name.from_rfc4514_string(f"CN=Shiftboss {serial:x}")
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    write_private(file := folder / "key.pem", plain + certificate)  # `ssl` loads only files.
    tls.load_cert_chain(file)
    file.unlink()
    return tls, certificate
