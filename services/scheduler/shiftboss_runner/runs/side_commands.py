"""Runs a set-up or check command under its own keeper, and logs its output to the conversation."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss_common.loops import in_background
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size
from shiftboss_runner.keeper import contract
from shiftboss_runner.keeper.contract import Result
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.launch.scripts import Script
from shiftboss_runner.output.chunks import chunks
from shiftboss_runner.runs.run import Run

_SHOW_SECONDS = 0.5
_OUTPUT_CHARACTERS = 8000


@dataclass(frozen=True)
class Ending:
    result: Result | None
    output: str  # The end of the output.


async def execute(
    run: Run, name: str, command: str, directory: str, unless: Callable[[], Awaitable[object]]
) -> Ending:
    """Run a command to its end. It is stopped if the run is stopped, or once `unless` returns."""
    context = run.context
    run.note(f"Running the {name}: {one_line(command, 500)}")
    folder = run.spool.new_side_folder()

    async def launch() -> Script:
        run.spool.require_space()
        return Script(
            context.launcher,
            folder,
            command,
            run.variables() | {"PWD": directory},
            context.cgroups,
            timeout_seconds=run.timeout_seconds,
            memory_limit_bytes=run.task.memory_limit_bytes,
        )

    script = await run.with_space(launch)
    output = _Output(run, script)

    async def end_after(cause: Callable[[], Awaitable[object]]) -> None:
        await cause()
        script.keeper.order(contract.STOP)

    try:
        async with in_background(
            output.follow, lambda: end_after(run.stopping.wait), lambda: end_after(unless)
        ):
            result = await script.keeper.result()
    finally:
        script.abandon()
    output.finish((result or {}).get("omitted_bytes", 0))
    return Ending(result, script.end_of_output(_OUTPUT_CHARACTERS))


async def end_all(run: Run) -> None:
    """Stop all of the run's side commands and wait for them, whichever runner started them."""
    for folder in run.spool.side_folders():
        keeper = Keeper(folder, lambda: None)
        try:
            keeper.order(contract.STOP)
            await keeper.result()
        finally:
            keeper.detach()


class _Output:
    def __init__(self, run: Run, script: Script) -> None:
        self._run = run
        self._folder = script.folder
        self._shown = 0

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_SHOW_SECONDS)
            new = self._read(contract.OUTPUT)[self._shown :]
            self._show(new[: new.rfind(b"\n") + 1])

    def finish(self, omitted_bytes: int) -> None:
        self._show(self._read(contract.OUTPUT)[self._shown :])
        if omitted_bytes:
            self._run.note(f"{format_size(omitted_bytes)} of output is left out here.")
            self._show(self._read(contract.OUTPUT_END))

    def _read(self, name: str) -> bytes:
        try:
            return (self._folder / name).read_bytes()
        except FileNotFoundError:
            return b""

    def _show(self, data: bytes) -> None:
        self._shown += len(data)
        for chunk in chunks(data, final=True):
            self._run.add(Item(command_output=Text(text=chunk.text)))
