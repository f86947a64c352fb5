"""Exchanges JSON lines with an agent's process over its standard input and output."""

import asyncio
import contextlib
import io
import json
import os
import re
from typing import Any

from shiftboss_common.text.plain import encodable, one_line
from shiftboss_common.text.units import MIB, format_size

_LONGEST_LINE_BYTES = 64 * MIB
_BUFFER_BYTES = MIB
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# When its log-in has expired, Gemini CLI prints this address and waits for a code.
_LOG_IN_ADDRESS = "https://accounts.google.com/"


class Pipes:
    """A transport for the `acp` package.

    The package's own transport has no limit on a line's length, and replies to invalid lines.
    """

    def __init__(self) -> None:
        with contextlib.ExitStack() as opened:
            their_stdin, self._stdin = _pipe(opened)
            self._stdout, their_stdout = _pipe(opened)
            self._opened = opened.pop_all()
        self._their_ends = (their_stdin, their_stdout)
        self.theirs = (their_stdin.fileno(), their_stdout.fileno())
        self._reader = asyncio.StreamReader(_BUFFER_BYTES)
        self.last_invalid_line = ""
        self.fault = ""
        self.wants_log_in = asyncio.Event()
        # Cleared to stop reading, which applies backpressure to the agent.
        self.listening = asyncio.Event()
        self.listening.set()

    async def open(self) -> None:
        """Connect the runner's ends of the pipes, once the agent's ends are with its keeper."""
        for end in self._their_ends:
            end.close()
        loop = asyncio.get_running_loop()
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self._reader), self._stdout
        )
        self._opened.callback(reading.close)
        self._writing, _ = await loop.connect_write_pipe(asyncio.Protocol, self._stdin)
        self._opened.callback(self._drop_input)

    async def send(self, message: dict[str, Any]) -> None:
        # An agent's exit is detected by the reader, at the end of the agent's remaining output.
        if not self._writing.is_closing():
            self._writing.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        await self.listening.wait()
        while line := await self._read_line():
            # Yield, so that the previous message and other runs are handled.
            await asyncio.sleep(0)
            if (message := _decode(line)) is not None:
                return message
            self.last_invalid_line = one_line(line[:2000], 200) or self.last_invalid_line
            if _LOG_IN_ADDRESS in line:
                self.wants_log_in.set()
        return None

    def end_input(self) -> None:
        self._writing.close()

    async def close(self) -> None:
        """Close whatever is open, even if `open` did not finish."""
        self._opened.close()

    def _drop_input(self) -> None:
        if self._writing.get_write_buffer_size():
            self._writing.abort()
        self._writing.close()

    async def _read_line(self) -> str:
        line = bytearray()
        while len(line) <= _LONGEST_LINE_BYTES:
            try:
                line += await self._reader.readuntil()
            except asyncio.LimitOverrunError as long:
                line += await self._reader.readexactly(long.consumed)
                continue
            except asyncio.IncompleteReadError as last:
                line += last.partial
            return line.decode(errors="replace")
        self.fault = f"sent a line of more than {format_size(_LONGEST_LINE_BYTES)}"
        return ""


def _pipe(opened: contextlib.ExitStack) -> tuple[io.FileIO, io.FileIO]:
    reading, writing = os.pipe()
    return opened.enter_context(io.FileIO(reading)), opened.enter_context(io.FileIO(writing, "w"))


def _decode(line: str) -> dict[str, Any] | None:
    try:
        message = json.loads(line)
        if _SURROGATE_ESCAPE.search(line):
            message = json.loads(encodable(json.dumps(message, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    is_message = isinstance(message, dict) and message.get("jsonrpc") == "2.0"
    return message if is_message and isinstance(message.get("error") or {}, dict) else None
