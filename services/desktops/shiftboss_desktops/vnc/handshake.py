"""Both sides of the RFB handshake: the version, authentication and ClientInit."""

import asyncio
import contextlib
import hmac
import secrets
import struct
from collections.abc import AsyncIterator

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes

from shiftboss_common.errors import InvalidArgument, Unauthenticated, Unavailable
from shiftboss_common.text.plain import one_line
from shiftboss_desktops.vnc.wire import CHUNK_BYTES, Reader

_VERSION = b"RFB 003.008\n"
_VERSION_3_7 = b"RFB 003.007\n"
_NO_SECURITY, _VNC_AUTHENTICATION = 1, 2
_CHALLENGE_BYTES = 16
_SHARED = b"\x01"  # Anything else asks the server to drop its other clients.
_LOG_IN_SECONDS = 10


@contextlib.asynccontextmanager
async def logged_in(port: int, password: str) -> AsyncIterator[tuple[Reader, asyncio.StreamWriter]]:
    """Yield a shared connection to a desktop on loopback, whose next bytes are its ServerInit."""
    with contextlib.ExitStack() as stack:
        async with answering(_LOG_IN_SECONDS):
            stream, writer = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(writer.transport.abort)
            server = Reader(chunks_of(stream))
            async for data in log_in(server, password):
                writer.write(data)
        yield server, writer


@contextlib.asynccontextmanager
async def answering(seconds: float | None) -> AsyncIterator[None]:
    """Turn a timeout or a lost connection in the block into an `unreachable` error."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise unreachable(f"did not answer within {seconds} seconds") from None
    except ConnectionRefusedError:
        raise unreachable("takes no connection") from None
    except (OSError, EOFError):
        raise unreachable("closed the connection") from None


def unreachable(problem: str) -> Unavailable:
    return Unavailable(
        f"The desktop {problem}; `shiftboss desktop ls` says whether it runs.",
        reason="DESKTOP_UNREACHABLE",
    )


async def chunks_of(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await stream.read(CHUNK_BYTES):
        yield chunk


async def greet(client: Reader, password: str = "") -> AsyncIterator[bytes]:
    """Yield the server's messages of the handshake, and read up to the client's ClientInit.

    Without a password, every client is accepted.
    """
    yield _VERSION
    version = await client.read(len(_VERSION))
    if not version.startswith(b"RFB 003."):
        raise _not_rfb()
    security = _VNC_AUTHENTICATION if password else _NO_SECURITY
    if version in (_VERSION, _VERSION_3_7):
        yield bytes([1, security])
        if await client.read(1) != bytes([security]):
            raise _not_rfb()
    else:  # Any other version counts as 3.3, where the server chooses (RFC 6143, 7.1.1).
        yield struct.pack("!I", security)
    if password:
        challenge = secrets.token_bytes(_CHALLENGE_BYTES)
        yield challenge
        if not hmac.compare_digest(await client.read(len(challenge)), _answer(challenge, password)):
            why = b"The password is wrong."
            yield struct.pack("!I", 1) + (struct.pack("!I", len(why)) + why) * (version == _VERSION)
            raise Unauthenticated("A VNC client gave a wrong password.")
    if password or version == _VERSION:
        yield struct.pack("!I", 0)
    await client.read(len(_SHARED))


async def log_in(server: Reader, password: str = "") -> AsyncIterator[bytes]:
    """Yield the client's messages of the handshake, up to its ClientInit."""
    version = await server.read(len(_VERSION))
    if version == b"RFB 003.003\n" and await server.unpack("I") == (0,):
        # This is how TigerVNC refuses all clients for a while after too many wrong passwords.
        raise await _refusal(server)
    if not version.startswith(b"RFB ") or version < _VERSION:
        raise unreachable("does not speak RFB 3.8")
    yield _VERSION
    (count,) = await server.unpack("B")
    if not count:
        raise await _refusal(server)
    security = _VNC_AUTHENTICATION if password else _NO_SECURITY
    if security not in await server.read(count):
        raise unreachable("asks for another kind of log-in")
    yield bytes([security])
    if password:
        yield _answer(await server.read(_CHALLENGE_BYTES), password)
    if await server.unpack("I") != (0,):
        raise await _refusal(server)
    yield _SHARED


async def _refusal(server: Reader) -> Unavailable:
    (size,) = await server.unpack("I")
    why = (await server.read(min(size, 200))).decode(errors="replace")
    return unreachable(f"refused the log-in ({one_line(why, 200)})")


def _answer(challenge: bytes, password: str) -> bytes:
    # The RFC omits that the bits of each key byte are reversed (erratum 4951).
    key = bytes(int(f"{byte:08b}"[::-1], 2) for byte in password.encode()[:8].ljust(8, b"\0"))
    # Triple DES with one key three times is DES.
    return Cipher(TripleDES(key * 3), modes.ECB()).encryptor().update(challenge)


def _not_rfb() -> InvalidArgument:
    return InvalidArgument(
        "The client does not follow VNC's handshake; speak RFB 3.8, and choose the security type"
        " that is offered.",
        reason="VNC_MALFORMED",
    )
