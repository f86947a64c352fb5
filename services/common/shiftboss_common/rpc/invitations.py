"""Encodes an invitation as one word, which survives pasting into a shell and line wrapping."""

import base64
import re
import ssl
import zlib

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.remote import Address, Remote

_PREFIX = "shiftboss1_"
_CHECKSUM_BYTES = 4


def write_invitation(server: Remote) -> str:
    """Encode an invitation. `server` has its code as the token, and at most one certificate."""
    authority = ssl.PEM_cert_to_DER_cert(server.authority) if server.authority else b""
    fields = (server.address, server.server_name, server.token)
    content = b"\0".join([*map(str.encode, fields), authority])
    return _PREFIX + base64.urlsafe_b64encode(_checksum(content) + content).decode().rstrip("=")


def read_invitation(text: str) -> Remote:
    """Decode an invitation. Error messages never quote the text, since it is a secret."""
    text = re.sub(r"[\s\ufeff]", "", text).strip("\"'`")
    if not text.startswith(_PREFIX):
        raise InvalidArgument(
            "That invitation is from a newer Shiftboss; upgrade this machine's."
            if re.match(r"shiftboss([2-9]|\d\d)_", text)
            else f"That is not an invitation, which begins with {_PREFIX}; get one by running"
            " `shiftboss invite` on the server."
        )
    try:
        packed = base64.b64decode(_padded(text.removeprefix(_PREFIX)), b"-_", validate=True)
        checksum, content = packed[:_CHECKSUM_BYTES], packed[_CHECKSUM_BYTES:]
        if checksum == _checksum(content):
            address, name, code, authority = content.split(b"\0", 3)
            pem = ssl.DER_cert_to_PEM_cert(authority) if authority else ""
            return Remote(str(Address.to_dial(address.decode())), pem, name.decode(), code.decode())
    except ValueError:
        pass
    raise InvalidArgument(
        "That invitation was cut short or changed on its way; copy all of it again, since it is"
        " not spent."
    )


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _padded(text: str) -> str:
    return text + "=" * (-len(text) % 4)
