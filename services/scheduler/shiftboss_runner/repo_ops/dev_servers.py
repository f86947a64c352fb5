"""Runs tasks' previews: each is a dev server in a worktree, under a keeper of its own.

None is adopted by the next runner, which stops any that a crash has left.
"""

import asyncio
import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_SERVE, RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import preview_pb2 as pb
from shiftboss.scheduler.v1.preview_pb2 import Preview
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, in_background
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import encodable
from shiftboss_runner.host import ports
from shiftboss_runner.keeper import contract
from shiftboss_runner.keeper.contract import Result
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.launch.scripts import Script
from shiftboss_runner.repos.commands import SCRATCH
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied.trial_output import TrialOutput
from shiftboss_runner.repos.work import Work

ANSWER_SECONDS = 300.0
_PROBE_SECONDS = 0.2
_OUTPUT_CHARACTERS = 2000
_FOLDER_PREFIX = "preview-"
_RUNNER_STOPPED = "The runner was stopped."
_EXPIRED = "Its hour was over."


class _Server:
    def __init__(self, id: str) -> None:
        self.id = id
        self.status = Preview(state=pb.PREVIEW_STATE_STOPPED, reason=_RUNNER_STOPPED)
        self.note = ""
        self.changed = Signal()
        self.stopping = asyncio.Event()
        self.stop_reason = ""
        self.task: asyncio.Task[None] | None = None
        self.output: TrialOutput | None = None

    def report(self, status: Preview) -> None:
        self.status = status
        self.changed.fire()

    async def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self.stopping.set()
        if self.task:
            await asyncio.wait([self.task])


class DevServers:
    def __init__(self, repos: Repos, run_of: Callable[[Task], str]) -> None:
        self._repos = repos
        self._run_of = run_of
        self._latest: dict[str, _Server] = {}  # By task. One that has ended stays, as its record.
        self._is_closed = False

    async def handle(self, op: RepoOp, result: RepoOpResult) -> None:
        """Start or stop a preview. Return once its state is not the one that the scheduler has."""
        id, known = op.task.id, op.task.preview
        async with self._repos.task_lock(id):
            server = self._latest.get(id)
            if not server or server.id != known.id:
                await self.stop(id)
                server = _Server(known.id)
                is_new = op.kind == REPO_OP_KIND_SERVE and known.state == pb.PREVIEW_STATE_STARTING
                if is_new and not self._is_closed:
                    await self._start(server, op)
                self._latest[id] = server
            if op.kind != REPO_OP_KIND_SERVE:
                await self.stop(id)
        while server.status.state == known.state:
            await server.changed.next().wait()
        result.preview.CopyFrom(server.status)
        result.preview_note = server.note

    async def stop(self, task_id: str) -> None:
        """Stop a task's preview, if it has one. Hold the task's lock."""
        if server := self._latest.get(task_id):
            await server.stop("Its worktree was needed.")

    async def record_output(self, task_id: str) -> None:
        """Keep what a running preview has made out of a diff or a merge. Hold the task's lock."""
        if (server := self._latest.get(task_id)) and server.output:
            await server.output.record()

    async def stop_all(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(server.stop(_RUNNER_STOPPED) for server in self._latest.values()))

    def close(self) -> None:
        for server in self._latest.values():
            if server.task:
                server.task.cancel()  # Its keeper is told to stop.

    async def _start(self, server: _Server, op: RepoOp) -> None:
        repos = self._repos
        work = repos.work_of(op.task, op.repository, op.depot, allowances=op.allowances)
        work = work.having(worktree=str(repos.worktree_path(work)))
        if self._run_of(op.task):
            raise FailedPrecondition("The task is running again; wait for its end.")
        if not (work.has_repository and repos.has_worktree(work)):
            raise FailedPrecondition(
                f"The task has no worktree on {op.machine}; `shiftboss archive {op.task.id}` and"
                f" then `shiftboss unarchive {op.task.id}` make one.",
                reason="NO_WORKTREE",
            )
        if not (command := repos.commands.project_file(work).preview):
            raise FailedPrecondition(
                "The project has no preview command; put one in .shiftboss.toml, like"
                ' preview = "npm run dev -- --port $SHIFTBOSS_PORT".'
            )
        if op.serve_seconds <= 0:
            server.status.reason = _EXPIRED
            return
        port = await asyncio.to_thread(ports.of_worktree, Path(work.task.worktree))
        if await _is_taken(port):
            raise FailedPrecondition(f"Another program is on port {port}, the task's; stop that.")
        server.output = await TrialOutput.begin(repos, work)
        server.status = Preview(state=pb.PREVIEW_STATE_STARTING)
        server.task = asyncio.create_task(self._serve(server, work, command, port, op))

    async def _serve(
        self, server: _Server, work: Work, command: str, port: int, op: RepoOp
    ) -> None:
        blocked: list[Blocked] = []
        try:
            async with self._repos.commands.start(
                work,
                command,
                op.serve_seconds,
                on_blocked=blocked.append,
                first_port=port,
                folder_prefix=_FOLDER_PREFIX,
            ) as script:
                ending = await _follow(server, script, port)
            assert server.output is not None
            notes = await server.output.end()
        except (ShiftbossError, OSError) as error:
            ending, notes = Preview(state=pb.PREVIEW_STATE_FAILED, reason=encodable(str(error))), []
        except Exception:  # The scheduler waits for an answer.
            log.exception("a preview failed", task=work.task.id)
            reason = "The runner failed; see its log."
            ending, notes = Preview(state=pb.PREVIEW_STATE_FAILED, reason=reason), []
        notes += list(dict.fromkeys(map(sandboxing.note_on, blocked)))[:3]
        server.note, server.output = current_masker.get().mask(" ".join(notes)), None
        server.report(ending)


async def end_abandoned(home: Home) -> None:
    """Stop the previews of a runner that crashed."""

    async def end(folder: Path) -> None:
        keeper = Keeper(folder, lambda: None)
        keeper.order(contract.STOP)
        await keeper.result()
        shutil.rmtree(folder, ignore_errors=True)

    await asyncio.gather(*map(end, home.path.glob(f"{SCRATCH}/{_FOLDER_PREFIX}*")))


async def _follow(server: _Server, script: Script, port: int) -> Preview:
    """Report when the port answers, and return the last status once all processes are gone."""

    async def relay_stop() -> None:
        await server.stopping.wait()
        script.keeper.order(contract.STOP)

    async def await_answer() -> None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                while not await _answers(port):
                    await asyncio.sleep(_PROBE_SECONDS)
            server.report(Preview(state=pb.PREVIEW_STATE_RUNNING, port=port))
        except TimeoutError:
            script.keeper.order(contract.STOP)

    async with in_background(relay_stop, await_answer):
        result = await script.keeper.result() or {}
    if reason := server.stop_reason or (_EXPIRED if result.get("timed_out") else ""):
        return Preview(state=pb.PREVIEW_STATE_STOPPED, reason=reason)
    output = script.end_of_output(_OUTPUT_CHARACTERS)
    return Preview(state=pb.PREVIEW_STATE_FAILED, reason=_failure(result, port), output=output)


def _failure(result: Result, port: int) -> str:
    if result.get("stopped"):
        return (
            f"Nothing answered on port {port} within {ANSWER_SECONDS:g} s; the preview command must"
            " serve HTTP on $SHIFTBOSS_PORT."
        )
    if "status" not in result:
        return encodable(result.get("start_error", "The preview command was killed."))
    advice = "" if result["status"] else "; it must stay in the foreground"
    return f"The preview command {describe_exit(result['status'])}{advice}."


async def _is_taken(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("localhost", port)
    except OSError:
        return False
    writer.close()
    return True


async def _answers(port: int) -> bool:
    """A connection alone proves nothing, since the runner itself listens for a sandbox."""
    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection("localhost", port)
        with contextlib.closing(writer):
            writer.write(f"HEAD / HTTP/1.0\r\nHost: localhost:{port}\r\n\r\n".encode())
            return bool(await reader.read(1))
    return False
