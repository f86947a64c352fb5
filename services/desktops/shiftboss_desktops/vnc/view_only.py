"""Filters a view-only client's messages, dropping those that would change the desktop."""

from shiftboss_common.errors import InvalidArgument
from shiftboss_desktops.vnc.messages import Kind, set_encodings
from shiftboss_desktops.vnc.wire import Reader

# The sizes that follow a message's first byte.
_PASSED: dict[int, int] = {
    Kind.SET_PIXEL_FORMAT: 19,
    Kind.UPDATE_REQUEST: 9,
    Kind.CONTINUOUS_UPDATES: 9,
}
_DROPPED: dict[int, int] = {Kind.KEY: 7, Kind.POINTER: 5, Kind.POWER: 3}
_EXTENDED_MOUSE_BUTTONS = -316  # Once that is agreed on, pointer messages vary in size.
_SCREEN_BYTES = 16
_QEMU_KEY, _QEMU_KEY_BYTES = b"\0", 10


async def next_view_only_message(client: Reader) -> bytes:
    """Return the next message that changes nothing on the desktop.

    Only whole messages are returned, so the desktop cannot parse their bytes as other messages.
    """
    while True:
        start = await client.read(1)
        match kind := start[0]:
            case _ if kind in _PASSED:
                return start + await client.read(_PASSED[kind])
            case Kind.SET_ENCODINGS:
                (count,) = await client.unpack("xH")
                asked = await client.unpack(f"{count}i")
                return set_encodings([one for one in asked if one != _EXTENDED_MOUSE_BUTTONS])
            case Kind.FENCE:
                head = await client.read(8)
                return start + head + await client.read(head[-1])
            case _ if kind in _DROPPED:
                await client.skip(_DROPPED[kind])
            case Kind.CUT_TEXT:
                (size,) = await client.unpack("3xi")
                await client.skip(abs(size))
            case Kind.SET_DESKTOP_SIZE:
                (screens,) = await client.unpack("5xBx")
                await client.skip(screens * _SCREEN_BYTES)
            case Kind.QEMU if await client.read(1) == _QEMU_KEY:
                await client.skip(_QEMU_KEY_BYTES)
            case _:  # An unknown message has an unknown length, so it cannot be skipped.
                raise InvalidArgument(
                    f"The VNC client sent a message of the unknown type {kind}; with a viewer's"
                    " token, use a client such as noVNC or TigerVNC.",
                    reason="VNC_MALFORMED",
                )
