"""The server's TLS certificate: either issued by its own authority, or provided by the user."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from shiftboss_access.authority import LIFETIME, SERVER_NAME, Authority, KeyPair
from shiftboss_common.clock import Clock
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.rpc.remote import Address, Remote

_RENEW_AFTER = LIFETIME / 3


class Certificates(Protocol):
    def current(self) -> KeyPair:
        """Return the key and the certificate chain for the next handshake."""

    def remote(self, address: Address) -> Remote:
        """Return what a machine needs to verify the server at this address."""


class OwnCertificates:
    def __init__(self, home: Home, address: Address, clock: Clock) -> None:
        self._authority = Authority.of(home, clock.now())
        self._address = address
        self._clock = clock
        self._issued: tuple[datetime, KeyPair] | None = None  # The key is never on disk.

    def current(self) -> KeyPair:
        now = self._clock.now()
        if not self._issued or abs(now - self._issued[0]) > _RENEW_AFTER:
            self._issued = now, self._authority.issue(self._address, now)
        return self._issued[1]

    def remote(self, address: Address) -> Remote:
        return Remote(str(address), self._authority.pem.decode(), SERVER_NAME)


@dataclass(frozen=True)
class GivenCertificates:
    """The user's certificate files. Each handshake reads them, so a renewal needs no restart."""

    chain: Path
    key: Path
    authority: Path | None
    clock: Clock

    def current(self) -> KeyPair:
        leaf, *_ = _certificates_in(self.chain)
        pair = KeyPair(self.key.read_bytes(), self.chain.read_bytes())
        try:
            # Checking an RSA key takes most of a second, and this one is the user's own.
            key = serialization.load_pem_private_key(
                pair.key, None, unsafe_skip_rsa_key_validation=True
            )
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise FailedPrecondition(
                f"{self.key} holds no private key; tls_key takes PEM, with no passphrase."
            ) from None
        if key.public_key() != leaf.public_key():
            raise FailedPrecondition(
                f"{self.key} is not the key of the first certificate in {self.chain};"
                " correct tls_key or tls_certificate."
            )
        if leaf.not_valid_after_utc < self.clock.now():
            raise FailedPrecondition(
                f"{self.chain} expired on {leaf.not_valid_after_utc:%Y-%m-%d}; renew it."
            )
        return pair

    def remote(self, address: Address) -> Remote:
        chain = _certificates_in(self.chain)
        if not _covers(chain[0], address):
            raise FailedPrecondition(
                f"{self.chain} does not name {address.host}, so no machine would accept it there;"
                " set advertise under [server] in config.toml to a name that it has."
            )
        trusted = _certificates_in(self.authority) if self.authority else chain[-1:]
        root = next((each for each in trusted if _signed(chain[-1], by=each)), None)
        if self.authority and not (root and _signed(root, by=root)):
            raise FailedPrecondition(
                f"{self.authority} is not the root that signed {self.chain}; correct tls_authority,"
                " or add the certificates between the two to tls_certificate."
            )
        pem = root.public_bytes(serialization.Encoding.PEM).decode() if root else ""
        return Remote(str(address), pem)


def server_credentials(certificates: Certificates) -> grpc.ServerCredentials:
    """Return credentials that pick up renewals. Open connections keep their certificate."""
    shown, last_error = certificates.current(), ""

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal shown, last_error
        try:
            former, shown = shown, certificates.current()
        except (ShiftbossError, OSError) as error:  # Such as a renewal that is half written.
            if last_error != (last_error := str(error)):
                log.warning("kept the former certificate", cause=last_error)
            return None
        return None if shown == former else _configuration(shown)

    # gRPC documents that returning None keeps the certificate, but its type stubs omit that.
    return grpc.dynamic_ssl_server_credentials(_configuration(shown), renewed)  # type: ignore[arg-type]


def _configuration(pair: KeyPair) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pair.key, pair.chain)])


def _certificates_in(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise FailedPrecondition(f"{path} holds no certificate; give one as PEM.") from None


def _signed(certificate: x509.Certificate, *, by: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(by)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _covers(certificate: x509.Certificate, address: Address) -> bool:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return False
    if address.ip:
        return address.ip in names.get_values_for_type(x509.IPAddress)
    host = address.host.lower()
    known = {name.lower() for name in names.get_values_for_type(x509.DNSName)}
    return bool(known & {host, f"*.{host.partition('.')[2]}"})
