"""Runs a set-up or check command under its own keeper, and logs its output to the conversation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.loops import in_background
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size
from shiftboss_runner.keeper import contract, memory
from shiftboss_runner.keeper.contract import Result
from shiftboss_runner.keeper.tree import Tree
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.launch.scripts import Script, job_for
from shiftboss_runner.output.chunks import chunks
from shiftboss_runner.repos.equipping import hook_guard
from shiftboss_runner.runs import sandboxing
from shiftboss_runner.runs.endings import abnormal_end
from shiftboss_runner.runs.run import LAST_MESSAGE_CHARACTERS, Run, failure

_SET_UP = "set-up"
_SHOW_SECONDS = 0.5
_OUTPUT_CHARACTERS = 8000
_QUOTED_CHARACTERS = 1000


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
    sandbox = contextlib.AsyncExitStack()

    async def launch() -> Script:
        run.spool.require_space()
        job = job_for(
            folder,
            command,
            run.variables() | {"PWD": directory},
            context.cgroups,
            timeout_seconds=run.timeout_seconds,
            memory_limit_bytes=run.task.memory_limit_bytes,
        )
        await sandbox.aclose()  # That of an attempt that met a full disk.
        confined = sandboxing.confined(run, folder, job, is_set_up=name == _SET_UP)
        return Script(context.launcher, folder, await sandbox.enter_async_context(confined))

    async def end_after(cause: Callable[[], Awaitable[object]]) -> None:
        await cause()
        script.keeper.order(contract.STOP)

    agent_bytes = await _agent_bytes(run)
    async with sandbox:
        script = await run.with_space(launch)
        run.side_keeper = script.keeper
        output = _Output(run, script)
        try:
            async with in_background(
                output.follow, lambda: end_after(run.stopping.wait), lambda: end_after(unless)
            ):
                result = await script.keeper.result()
        finally:
            script.abandon()
    agent_bytes = max(agent_bytes, await _agent_bytes(run))
    run.side_peak_bytes = max(run.side_peak_bytes, agent_bytes + script.keeper.peak_memory_bytes)
    output.finish((result or {}).get("omitted_bytes", 0))
    ending = Ending(result, script.end_of_output(_OUTPUT_CHARACTERS))
    sandboxing.record_blocked_paths(run, folder, ending.output)
    return ending


async def set_up(run: Run, command: str, worktree: Path) -> RunReport | None:
    """Run a project's set-up. Return the run's final report if it did not pass."""

    async def pause_wanted() -> None:
        while not run.pause_wanted:
            await run.ordered.next().wait()

    began = run.context.clock.awake_seconds()
    ending = await execute(run, _SET_UP, command, str(worktree), pause_wanted)
    run.set_up_seconds = run.context.clock.awake_seconds() - began
    if work := run.work:
        repos = run.context.repos
        await hook_guard.protect(repos.git(work), repos.lock(work.repository))
    if report := abnormal_end(run, ending.result):
        return report
    assert ending.result is not None
    if ending.result.get("stopped"):
        paused = RunReport(state=runner_pb2.RUN_STATE_SUSPENDED)
        return run.stop_report if run.stopping.is_set() else paused
    if status := ending.result["status"]:
        said = f": {ending.output[-_QUOTED_CHARACTERS:]}" if ending.output else "."
        reason = f"The set_up command in .shiftboss.toml {describe_exit(status)}{said}"
        report = failure(run.with_advice(reason), task_pb2.FAILURE_CODE_SET_UP_FAILED)
        report.last_message = ending.output[-LAST_MESSAGE_CHARACTERS:]
        return report
    return None


async def end_all(run: Run) -> int:
    """Stop all of the run's side commands and wait for them, whichever runner started them.

    Return the most memory that any of them used, together with the agent that waited for it.
    """
    peak_bytes = run.side_peak_bytes
    for folder in run.spool.side_folders():
        keeper = Keeper(folder, lambda: None)
        try:
            keeper.order(contract.STOP)
            await keeper.result()
        finally:
            keeper.detach()
        peak_bytes = max(peak_bytes, keeper.peak_memory_bytes)
    return peak_bytes


async def _agent_bytes(run: Run) -> int:
    """Return the memory that the run's agent holds now, with all that it has left running."""
    if not (run.keeper and run.keeper.pid) or run.keeper.gone.is_set():
        return 0
    tree = Tree(run.keeper.pid, run.id)
    return await asyncio.to_thread(lambda: memory.held_bytes(tree.pids()))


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
