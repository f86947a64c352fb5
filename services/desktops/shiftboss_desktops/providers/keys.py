"""Builds the VNC password file and the X authority file of a desktop."""

import secrets
import socket
import struct

# VNC's password files are enciphered with this well-known key, given here in DES's bit order.
_PASSWORD_FILE_KEY = bytes.fromhex("e84ad660c4721ae0")
_COOKIE_BYTES = 16
_FAMILY_LOCAL, _FAMILY_WILD = 256, 65535


def password_file(password: str) -> bytes:
    from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

    # Triple DES with one key three times is DES.
    cipher = Cipher(TripleDES(_PASSWORD_FILE_KEY * 3), modes.ECB())
    return cipher.encryptor().update(password.encode()[:8].ljust(8, b"\0"))


def new_cookie() -> bytes:
    return secrets.token_bytes(_COOKIE_BYTES)


def cookie_in(xauthority: bytes) -> bytes:
    return xauthority[-_COOKIE_BYTES:]


def xauthority(cookie: bytes, display: int | None = None, host: str = "") -> bytes:
    """Return an X authority file that fits any display.

    Some X libraries know no wildcard, so a display that is given is also listed by name.
    """
    entries = [(_FAMILY_WILD, "", "")]
    if display is not None:
        entries.append((_FAMILY_LOCAL, host or socket.gethostname(), str(display)))
    content = b""
    for family, address, number in entries:
        content += struct.pack(">H", family)
        for field in (address.encode(), number.encode(), b"MIT-MAGIC-COOKIE-1", cookie):
            content += struct.pack(">H", len(field)) + field
    return content
