"""The tools. Their docstrings and descriptions are what the model reads."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from shiftboss_common.errors import ShiftbossError
from shiftboss_desktops.tools import keyboard, keys
from shiftboss_desktops.tools.view import View
from shiftboss_desktops.vnc.client import Client, connect
from shiftboss_desktops.vnc.messages import pointer
from shiftboss_desktops.vnc.screenshots import as_png

X = Annotated[int, Field(description="Pixels from the left of the screenshot.")]
Y = Annotated[int, Field(description="Pixels from the top of the screenshot.")]

_INSTRUCTIONS = (
    "These tools work this task's own Linux desktop. Programs that you start with DISPLAY as it is"
    " set appear on it. Take a screenshot before you act, and another to see what came of it."
)
_BUTTONS = {"left": 1, "middle": 2, "right": 4}
_WHEEL = {"up": 8, "down": 16, "left": 32, "right": 64}
_DRAG_STEPS, _DRAG_STEP_SECONDS = 10, 0.02
_MAX_COPIES = 20
_UNSURE = (
    "Typed, but the window does not paste with Shift+Insert, so characters beyond ASCII may be"
    " missing. Check with a screenshot."
)


def build_server(port: int, password: str, copies: Path | None = None) -> MCPServer:
    """Return the server. It saves screenshots in `copies`, from where the runner takes them."""
    server = MCPServer("desktop", instructions=_INSTRUCTIONS, log_level="WARNING")
    tools = _Tools(port, password, copies)
    for tool in (tools.screenshot, tools.click, tools.type, tools.key, tools.scroll, tools.drag):
        hints = ToolAnnotations(read_only_hint=tool == tools.screenshot)
        description = " ".join((tool.__doc__ or "").split())
        server.add_tool(tool, description=description, annotations=hints, structured_output=False)
    return server


class _Tools:
    def __init__(self, port: int, password: str, copies: Path | None) -> None:
        self._copies = copies
        self._port = port
        self._password = password
        self._lock = asyncio.Lock()  # Agents make concurrent calls, whose keys would interleave.

    async def screenshot(
        self,
        wait: Annotated[
            float, Field(ge=0, le=30, description="Seconds to let the screen settle first.")
        ] = 0.3,
    ) -> tuple[Image, str]:
        """Take a picture of the desktop. The other tools take positions in its pixels."""
        async with self._connected(after=wait) as (client, view):
            picture = await client.picture()
        width, height = view.size
        png = as_png(picture, width, height)
        text = f"The picture is {width}x{height} pixels."
        if self._copies:
            with contextlib.suppress(OSError):  # The agent needs its picture even on a full disk.
                text += f" Its id is {_save_copy(self._copies, png)}."
        return Image(data=png, format="png"), text

    async def click(
        self,
        x: X,
        y: Y,
        button: Literal["left", "middle", "right"] = "left",
        count: Annotated[
            int, Field(ge=0, le=3, description="2 is a double click, and 0 only moves there.")
        ] = 1,
    ) -> str:
        """Move the pointer to a place on the desktop, and click."""
        async with self._connected() as (client, view):
            await _tap(client, view.on_screen(x, y), _BUTTONS[button], count)
        return f"{'Clicked at' if count else 'Moved to'} ({x}, {y})."

    async def type(self, text: Annotated[str, Field(min_length=1, max_length=10_000)]) -> str:
        """Type text into the desktop's window that has the focus; click it first.

        A line break presses Enter. A line with characters beyond ASCII is pasted, which replaces
        the clipboard.
        """
        async with self._connected() as (client, _):
            return "Typed." if await keyboard.type_text(client, text) else _UNSURE

    async def key(
        self,
        key: Annotated[
            str, Field(description='Such as "enter", "escape", "pagedown", "f5" or "ctrl+shift+t".')
        ],
        count: Annotated[int, Field(ge=1, le=100, description="How many times.")] = 1,
    ) -> str:
        """Press a key on the desktop, or several together."""
        async with self._connected() as (client, _):
            chord = keys.chord(key)
            for _press in range(count):
                await keyboard.press(client, chord)
        return f"Pressed {key}."

    async def scroll(
        self,
        x: X,
        y: Y,
        direction: Literal["up", "down", "left", "right"],
        count: Annotated[int, Field(ge=1, le=100, description="Notches of the wheel.")] = 3,
    ) -> str:
        """Turn the mouse wheel over a place on the desktop."""
        async with self._connected() as (client, view):
            await _tap(client, view.on_screen(x, y), _WHEEL[direction], count)
        return f"Scrolled {direction}."

    async def drag(self, x: X, y: Y, to_x: X, to_y: Y) -> str:
        """Drag with the left button from one place on the desktop to another."""
        async with self._connected() as (client, view):
            (left, top), (right, bottom) = view.on_screen(x, y), view.on_screen(to_x, to_y)
            await client.send(pointer(left, top))
            # Programs recognize a drag only after they have seen the pointer move.
            for step in range(_DRAG_STEPS + 1):
                across = left + (right - left) * step // _DRAG_STEPS
                down = top + (bottom - top) * step // _DRAG_STEPS
                await client.send(pointer(across, down, _BUTTONS["left"]))
                await asyncio.sleep(_DRAG_STEP_SECONDS)
            await client.send(pointer(right, bottom))
        return f"Dragged to ({to_x}, {to_y})."

    @contextlib.asynccontextmanager
    async def _connected(self, after: float = 0) -> AsyncIterator[tuple[Client, View]]:
        """Connect for one call, so that it sees the current screen size and leaves no key down."""
        try:
            async with self._lock:
                await asyncio.sleep(after)
                async with connect(self._port, self._password) as client:
                    yield client, View(client.width, client.height)
        except ShiftbossError as error:
            raise ToolError(str(error)) from None


async def _tap(client: Client, place: tuple[int, int], button: int, count: int) -> None:
    await client.send(pointer(*place), *[pointer(*place, button), pointer(*place)] * count)


def _save_copy(folder: Path, png: bytes) -> str:
    """Return the new copy's id. Old copies go, in case the agent never reports their ids."""
    for old in sorted(folder.glob("*.png"), reverse=True)[_MAX_COPIES - 1 :]:
        old.unlink(missing_ok=True)
    path = folder / f"screenshot-{time.time_ns():x}.png"
    path.write_bytes(png)
    return path.stem
