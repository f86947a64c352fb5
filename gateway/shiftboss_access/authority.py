"""The certificate authority that a server makes for itself, and the certificates that it signs."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home, write_private
from shiftboss_common.rpc.remote import Address

# Machines verify this fixed name, so the server's address can change. That is safe because the
# authority signs for only one server.
SERVER_NAME = "shiftboss.internal"
LIFETIME = timedelta(days=90)
_AUTHORITY_LIFETIME = timedelta(days=50 * 365)
_BACKDATE = timedelta(days=30)  # Certificates are backdated, for machines with slow clocks.


@dataclass(frozen=True)
class KeyPair:
    """A private key and its certificates, as PEM."""

    key: bytes
    chain: bytes


class Authority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate
        self.pem = certificate.public_bytes(serialization.Encoding.PEM)

    @classmethod
    def of(cls, home: Home, now: datetime) -> "Authority":
        """Return the authority of a home, which is made on first use."""
        path = home.authority_key
        if not path.exists():
            made = _new_authority(now)
            write_private(path, made.key + made.chain, replace=False)
        try:
            content = path.read_bytes()
            key = serialization.load_pem_private_key(content, None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise TypeError
            authority = cls(key, x509.load_pem_x509_certificate(content))
        except (ValueError, TypeError):
            raise FailedPrecondition(
                f"{path} is damaged; restore it, or delete it and have every machine join again."
            ) from None
        write_private(home.authority_certificate, authority.pem)
        return authority

    def issue(self, address: Address, now: datetime) -> KeyPair:
        """Issue a server certificate for SERVER_NAME, and for the address, which grpcurl checks."""
        key = ec.generate_private_key(ec.SECP256R1())
        host = x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _builder(_name(SERVER_NAME), key, now, LIFETIME)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME), host]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(signer, False)
            .sign(self._key, hashes.SHA256())
        )
        return _pair(key, certificate)


def _new_authority(now: datetime) -> KeyPair:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"Shiftboss {secrets.token_hex(4)}")
    only_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _builder(name, key, now, _AUTHORITY_LIFETIME)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(only_certificates, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .sign(key, hashes.SHA256())
    )
    return _pair(key, certificate)


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(now - _BACKDATE)
        .not_valid_after(now + lifetime)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pair(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> KeyPair:
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    return KeyPair(private, certificate.public_bytes(pem))
