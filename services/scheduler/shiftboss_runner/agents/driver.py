"""Drives an agent's run: starts its process, runs its turns, and ends the process."""

import asyncio
import contextlib
from contextlib import AbstractAsyncContextManager

from acp import RequestError
from pydantic import ValidationError

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import KIB
from shiftboss_runner.agents import (
    attached_files,
    dialogue,
    failures,
    project_servers,
    tool_servers,
)
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.pipes import Pipes
from shiftboss_runner.agents.progress import Progress
from shiftboss_runner.agents.questions import Questions
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.session import Session
from shiftboss_runner.agents.stalls import StallWatch
from shiftboss_runner.agents.tool_servers import ToolServer
from shiftboss_runner.agents.turn_taking import Turns
from shiftboss_runner.host import accounts, environment
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.keeper import contract
from shiftboss_runner.keeper.contract import Job, Result
from shiftboss_runner.keeper.output import MOST_HELD_BYTES
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.runs import pausing, sandboxing
from shiftboss_runner.runs.endings import abnormal_end
from shiftboss_runner.runs.run import Run, failure
from shiftboss_runner.sandbox.agents import state
from shiftboss_runner.sandbox.spec import Grant

_MAX_STDERR_BYTES = 128 * KIB
_MONITOR_SECONDS = 0.1
_TURN_SECONDS = 2 * 60 * 60  # How long a pause waits for the current turn.
_CANCEL_SECONDS = 2
_DRAIN_SECONDS = 30  # For reading the remaining output of an agent that has exited.
_EXIT_SECONDS = 3  # For the agent to save its history after its input is closed.


async def start(run: Run) -> RunReport:
    context = run.context
    path = environment.search_path(run.task, context.inherited)
    profile, command = context.agents.resolve(run.task.agent, path)
    profile.check(run.task.access, run.task.plan_only)
    if run.task.max_cost_usd:
        accounts.check_reports_cost(profile)
    profile = profile.for_task(run.task, is_confined=context.sandboxes.confines(run.task))
    variables = attached_files.variables_for(run, profile)
    job = run.job(command, variables, _MAX_STDERR_BYTES)
    pipes = Pipes()

    async def launch() -> tuple[list[ToolServer], Keeper]:
        servers = tool_servers.of_run(run.spool, _addresses_for_sandbox(run))
        servers += project_servers.of_run(run, job["directory"])
        await sandbox.aclose()  # That of an attempt that met a full disk.
        needs = await sandbox.enter_async_context(_needs_of(run, profile, job))
        needs = sum((server.needs for server in servers), needs + attached_files.lend(run))
        confined = sandboxing.confined(run, run.spool.folder, job, needs)
        inside = await sandbox.enter_async_context(confined)
        project_servers.pass_variables(run, profile, job)
        return servers, context.launcher.launch(run.spool.folder, inside, run.notice, pipes.theirs)

    async with contextlib.AsyncExitStack() as sandbox:
        try:
            servers, run.keeper = await run.with_space(launch)
            await pipes.open()
            return await _Driver(run, run.keeper, profile, pipes, job, servers).to_end()
        finally:
            await pipes.close()


def _addresses_for_sandbox(run: Run) -> dict[str, str] | None:
    context = run.context
    if not (run.task.orchestrator and context.sandboxes.are_needed(run.task)):
        return None
    return {"scheduler": context.server.address, "chat": context.chat.address}


def _needs_of(run: Run, profile: Profile, job: Job) -> AbstractAsyncContextManager[Grant]:
    if not run.context.sandboxes.are_needed(run.task):
        return contextlib.nullcontext(Grant())
    task = run.task
    return state.lend(
        sandboxing.request_for(run, run.spool.folder, job),
        profile,
        job["command"],
        job["directory"],
        home=run.context.home,
        conversation_id=task.agent_conversation_id or task.continuation.agent_conversation_id,
        on_problem=run.note,
        with_space=run.with_space,
    )


class _Driver:
    def __init__(
        self,
        run: Run,
        keeper: Keeper,
        profile: Profile,
        pipes: Pipes,
        job: Job,
        servers: list[ToolServer],
    ) -> None:
        self._run = run
        self._keeper = keeper
        self._profile = profile
        self._pipes = pipes
        recorder = self._recorder = Recorder(run)
        asker = self._asker = Asker(
            run, recorder, on_change=lambda: self._progress.report_request()
        )
        questions = Questions(run, asker)
        is_sandboxed = run.context.sandboxes.are_needed(run.task)
        session = self._session = Session(
            pipes,
            profile,
            recorder,
            asker.ask,
            inherited=run.context.inherited,
            clock=run.context.clock,
            servers=servers,
            state=state.inside(run.spool.folder) if is_sandboxed else None,
            questions=questions,
        )
        self._progress: Progress = Progress(run, session, recorder, asker)
        talk = dialogue.Dialogue(run, job, session, recorder, asker)
        self._turns = Turns(run, session, recorder, asker, self._progress, talk, questions)

    async def to_end(self) -> RunReport:
        try:
            async with in_background(self._monitor, self._pause_when_due):
                report = await self._turns_or_stop()
                succeeded = report and report.state == runner_pb2.RUN_STATE_SUCCEEDED
                self._progress.close(report if succeeded else None)
                result = await self._end_process()
        finally:
            await self._session.close()
        self._recorder.close()
        return self._progress.final(self._final_report(report, result))

    async def _monitor(self) -> None:
        run, stalls = self._run, StallWatch(self._run)
        while True:
            await asyncio.sleep(_MONITOR_SECONDS)
            self._recorder.flush()
            self._progress.report_if_due()
            backed_up = run.spool.items.held_bytes > MOST_HELD_BYTES  # The disk is full.
            (self._pipes.listening.clear if backed_up else self._pipes.listening.set)()
            excused = self._asker.waiting or backed_up or not self._turns.under_way
            count, in_tool = self._session.message_count, self._recorder.tool_running
            if stall := stalls.check(count, excused=excused, in_tool=in_tool):
                run.stop(stall)

    async def _pause_when_due(self) -> None:
        run = self._run
        # Before the first turn, a pause takes effect at once.
        while not (self._progress.begun or run.pause_wanted):
            run.acknowledge()
            await run.ordered.next().wait()
        if self._progress.begun:
            await pausing.until_due(run, turn_seconds=_TURN_SECONDS)
        run.stop(RunReport(state=runner_pb2.RUN_STATE_SUSPENDED))

    async def _turns_or_stop(self) -> RunReport | None:
        """Return the run's final report, or None if the agent's connection closed first."""
        async with asyncio.TaskGroup() as group:
            turn = group.create_task(self._converse())
            stop = group.create_task(self._run.stopping.wait())
            lost = group.create_task(self._close_after_keeper_exits())
            await asyncio.wait([turn, stop], return_when=asyncio.FIRST_COMPLETED)
            stop.cancel()
            lost.cancel()
            if turn.done():
                return turn.result()
            if self._session.id:
                await self._session.cancel()
                await asyncio.wait(
                    [turn], timeout=0 if self._must_pause_at_once else _CANCEL_SECONDS
                )
            turn.cancel()
        return self._run.stop_report

    async def _close_after_keeper_exits(self) -> None:
        """Close the session a while after the keeper has exited.

        The agent's output never reaches end-of-file if its keeper was killed, or if another process
        holds the pipe open.
        """
        await self._keeper.result()
        await asyncio.sleep(_DRAIN_SECONDS)
        await self._session.close()

    async def _converse(self) -> RunReport | None:
        name = self._profile.name
        try:
            return await self._turns.to_end()
        except ConnectionError:
            return None
        except TimeoutError:
            return failure(
                f"{name} did not answer within {dialogue.OPEN_SECONDS // 60} minutes of starting;"
                " check that its command speaks the Agent Client Protocol."
            )
        except ValidationError:
            return failure(f"{name} gave an answer that is not of the Agent Client Protocol.")
        except RequestError as error:
            return self._session.ending_for(error)
        except ShiftbossError as error:
            return failure(encodable(str(error)))

    async def _end_process(self) -> Result | None:
        self._pipes.end_input()
        resumable = self._run.stop_report.state == runner_pb2.RUN_STATE_SUSPENDED
        if not self._run.stopping.is_set() or (resumable and not self._must_pause_at_once):
            await self._run.context.clock.wait(self._keeper.gone, _EXIT_SECONDS)
        self._keeper.order(contract.STOP)
        return await self._keeper.result()

    @property
    def _must_pause_at_once(self) -> bool:
        return self._run.order.desired_state == runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE

    def _final_report(self, report: RunReport | None, result: Result | None) -> RunReport:
        if report and report.state != runner_pb2.RUN_STATE_FAILED:
            return report
        # An agent that is being ended may still answer, with an error that hides the cause.
        if cause := abnormal_end(self._run, result):
            return cause
        assert result is not None
        return report or self._exit_report(result)

    def _exit_report(self, result: Result) -> RunReport:
        how = "closed its output" if result.get("stopped") else describe_exit(result["status"])
        reason = failures.quoting(
            f"{self._profile.name} {self._pipes.fault or how} before it finished",
            self._run.spool.end_of_output(400) or self._pipes.last_invalid_line,
        )
        # A restart would only break the protocol again.
        code = task_pb2.FAILURE_CODE_ERROR if self._pipes.fault else task_pb2.FAILURE_CODE_CRASHED
        return failure(reason, code)
