"""Runs a task's check command when its agent is done, and decides what happens next."""

import asyncio
import contextlib
from enum import Enum, auto
from functools import partial

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.work_pb2 import CheckResult
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import one_line
from shiftboss_runner.agents import resuming
from shiftboss_runner.agents.host_requests import HostRequests
from shiftboss_runner.agents.resuming import Opening
from shiftboss_runner.host import projects
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.runs import set_aside, side_commands, worktree_setup
from shiftboss_runner.runs.endings import abnormal_end
from shiftboss_runner.runs.run import LAST_MESSAGE_CHARACTERS, Run, failure

_DEFAULT_RETRIES = 3


class Verdict(Enum):
    PASSED = auto()
    CUT_SHORT = auto()  # Interrupted by an urgent message.


class Checker:
    def __init__(self, run: Run, hosts: HostRequests) -> None:
        self._run = run
        self._hosts = hosts
        self._attempts = 0
        self._failures = 0  # Since the last message to the agent.
        task = run.task
        self.command = task.check
        self._retries = task.max_check_retries
        # The task was queued while no runner could read the project file.
        if not task.HasField("check"):
            top = run.work.repository if run.work else projects.project_directory(task.directory)
            project = run.context.project_file(task, top)
            self.command = project.check
            if not task.HasField("max_check_retries"):
                given = project.max_check_retries
                self._retries = _DEFAULT_RETRIES if given is None else given

    def reset_retries(self) -> None:
        """Reset the count of failed checks, so that a new message gets all the retries."""
        self._failures = 0

    async def check(self) -> Verdict | Opening | RunReport:
        """Run the check. Return a verdict, a turn that asks for a fix, or a final report."""
        run = self._run
        watch = await set_aside.Watch.begin(run)
        await worktree_setup.put_on_branch(run)
        if problem := await watch.problem():
            return failure(problem)
        directory, tree = run.variables()["PWD"], await self._tree()
        async with worktree_setup.recording_check(run):
            ending = await side_commands.execute(
                run, "check", self.command, directory, self._until_irrelevant
            )
        if report := await self._agent_abnormal_end() or abnormal_end(run, ending.result):
            return report
        assert ending.result is not None
        if ending.result.get("stopped"):
            return run.stop_report if run.stopping.is_set() else Verdict.CUT_SHORT
        if ending.result["status"]:
            # It may have failed only because it did not wait for a host to be allowed.
            await self._hosts.settle()
            if run.stopping.is_set():
                return run.stop_report
            if self._hosts.take_late_approvals():
                return await self.check()
        self._attempts += 1
        status, output = ending.result["status"], ending.output[-LAST_MESSAGE_CHARACTERS:]
        result = CheckResult(
            passed=not status, attempt_count=self._attempts, output=output, tree=tree
        )
        run.work_report.check_result.CopyFrom(result)
        if not status:
            run.note("The check passed.")
            return Verdict.PASSED
        self._failures += 1
        if self._failures <= self._retries:
            return resuming.after_failed_check(self.command, describe_exit(status), ending.output)
        tries = f", after {self._failures} tries" if self._failures > 1 else ""
        reason = f"The check `{one_line(self.command, 200)}` {describe_exit(status)}{tries}."
        return failure(run.with_advice(reason), task_pb2.FAILURE_CODE_CHECK_FAILED)

    async def _tree(self) -> str:
        """Return the tree of the worktree's files, or "" if that is not known."""
        if work := self._run.work:
            # Saving the work meets the same error, and reports it.
            with contextlib.suppress(FailedPrecondition):
                return await self._run.with_space(partial(self._run.context.repos.snapshot, work))
        return ""

    async def _until_irrelevant(self) -> None:
        """Return once the check's result is irrelevant: on an interrupt, or an abnormal exit."""
        run = self._run
        assert run.keeper is not None
        while not (run.order.interrupt or await self._agent_abnormal_end()):
            events = [run.ordered.next(), *([] if run.keeper.gone.is_set() else [run.keeper.gone])]
            waits = [asyncio.create_task(event.wait()) for event in events]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()

    async def _agent_abnormal_end(self) -> RunReport | None:
        """Return the report for an agent whose process ended abnormally, if it did.

        The agent's keeper enforces the run's timeout, which keeps counting during a check.
        """
        keeper = self._run.keeper
        if keeper and keeper.gone.is_set():
            return abnormal_end(self._run, await keeper.result())
        return None
