"""Presses keys, and types text."""

import asyncio
import re
from collections.abc import Sequence

from shiftboss_common.errors import InvalidArgument
from shiftboss_desktops.tools import keys
from shiftboss_desktops.vnc import messages
from shiftboss_desktops.vnc.client import Client

_UNTYPABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PASTE = (keys.NAMED["shift"], keys.NAMED["insert"])  # Unlike Ctrl+V, it works in terminals.
_PASTE_POLLS, _POLL_SECONDS = 150, 0.02
_PASTE_SECONDS = 0.15  # Time for a program to process the pasted text before the next key.


async def press(client: Client, chord: Sequence[int]) -> None:
    await client.send(
        *(messages.key(keysym, down=True) for keysym in chord),
        *(messages.key(keysym, down=False) for keysym in reversed(chord)),
    )


async def type_text(client: Client, text: str) -> bool:
    """Type text, and return whether every character is certain to have reached the program.

    Lines with characters beyond ASCII are pasted. TigerVNC permanently maps each character that has
    no key to a spare key, and silently drops such characters once its few spare keys are used up.
    """
    text = text.replace("\r\n", "\n")
    if found := _UNTYPABLE.search(text):
        raise InvalidArgument(
            f"The text holds U+{ord(found[0]):04X}, which cannot be typed, so nothing was; use"
            ' the tool `key` for keys such as "escape" or "ctrl+c".'
        )
    pastes = True
    for piece in re.split("([\n\t])", text):
        if pastes and not piece.isascii() and (pastes := await _paste(client, piece)):
            continue
        for character in piece:
            await press(client, [keys.of_character(character)])
    return pastes


async def _paste(client: Client, line: str) -> bool:
    await client.offer(line)
    await press(client, _PASTE)
    for _ in range(_PASTE_POLLS):
        if client.offer_taken:
            await asyncio.sleep(_PASTE_SECONDS)
            await client.send()
            return True
        await asyncio.sleep(_POLL_SECONDS)
        await client.send()
    return False
