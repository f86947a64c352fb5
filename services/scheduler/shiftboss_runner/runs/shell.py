"""The driver of shell tasks."""

import contextlib
import functools

from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import in_background
from shiftboss_runner.keeper import contract
from shiftboss_runner.keeper.contract import Result
from shiftboss_runner.launch import scripts
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.output.chunks import chunks
from shiftboss_runner.runs import pausing, sandboxing, worktree_setup
from shiftboss_runner.runs.endings import abnormal_end
from shiftboss_runner.runs.run import LAST_MESSAGE_CHARACTERS, Run, failure

_NOT_FOUND = 127  # A shell's status for a program that is not on the PATH.


async def start(run: Run) -> RunReport:
    context, variables = run.context, run.variables()

    async def launch() -> Keeper:
        command = scripts.command_line(run.spool.folder, run.task.prompt, variables)
        job = run.job(command, variables, context.settings.max_output)
        await sandbox.aclose()  # That of an attempt that met a full disk.
        job = await sandbox.enter_async_context(sandboxing.confined(run, run.spool.folder, job))
        return context.launcher.launch(run.spool.folder, job, run.notice)

    async with contextlib.AsyncExitStack() as sandbox:
        run.keeper = await run.with_space(launch)
        return await follow(run, run.keeper)


async def follow(run: Run, keeper: Keeper) -> RunReport:
    """Follow a command until it ends, whichever runner started it."""

    async def relay_stop() -> None:
        await run.stopping.wait()
        keeper.order(contract.STOP)

    async with in_background(relay_stop, functools.partial(_freeze_and_thaw, run, keeper)):
        result = await keeper.result()
    run.feed.output_final = True
    if result and result.get("omitted_bytes"):
        _log_end_of_output(run, result["omitted_bytes"])
    report = _report(run, result)
    # A command that stops at a conflict often exits with an error, which says less.
    exited = report.HasField("exit_code") and not abnormal_end(run, result)
    if exited and (paths := await _unresolved(run)):
        report.MergeFrom(worktree_setup.unresolved_failure(run, paths))
    report.last_message = run.spool.end_of_output(LAST_MESSAGE_CHARACTERS)
    sandboxing.record_blocked_paths(run, run.spool.folder, report.last_message)
    return report


async def _unresolved(run: Run) -> list[str]:
    repos = run.context.repos
    if run.work:
        # Saving the work meets the same error, and reports it.
        with contextlib.suppress(FailedPrecondition):
            async with repos.task_lock(run.task.id):
                return (await run.with_space(functools.partial(repos.unresolved, run.work))).paths
    return []


async def _freeze_and_thaw(run: Run, keeper: Keeper) -> None:
    if not await keeper.begun():
        return
    # A command frozen by an earlier runner stays frozen until an order arrives.
    frozen = keeper.frozen
    while not run.stopping.is_set():
        ordered = run.ordered.next()
        if run.order.number:
            frozen = frozen and run.pause_wanted
            await keeper.set_frozen(frozen)
            if ordered.is_set():
                continue  # Do not report the result of one order under the next order's number.
        if frozen:
            run.update(RunReport(state=runner_pb2.RUN_STATE_FROZEN))
            run.context.run_ended.fire()
            await ordered.wait()
        else:
            run.update(RunReport(state=runner_pb2.RUN_STATE_RUNNING))
            await pausing.until_due(run)
            frozen = True


def _report(run: Run, result: Result | None) -> RunReport:
    if report := abnormal_end(run, result):
        if result and "out_of_memory" in result and result.get("status"):
            report.exit_code = _exit_code(result["status"])
        return report
    assert result is not None
    if result.get("stopped"):
        return run.stop_report
    status = result["status"]
    if status == 0:
        return RunReport(state=runner_pb2.RUN_STATE_SUCCEEDED, exit_code=0)
    reason = f"The command {describe_exit(status)}."
    report = failure(run.with_advice(reason) if status == _NOT_FOUND else reason)
    report.exit_code = _exit_code(status)
    return report


def _exit_code(status: int) -> int:
    return status if status >= 0 else 128 - status


def _log_end_of_output(run: Run, omitted_bytes: int) -> None:
    writes = [run.omission_note(omitted_bytes)]
    end = run.spool.folder / contract.OUTPUT_END
    for chunk in chunks(end.read_bytes() if end.exists() else b"", final=True):
        item = run.new_item(f"end.{chunk.start}")
        item.command_output.text, item.complete = chunk.text, True
        writes.append(ItemWrite(item=item))
    run.log(writes)
