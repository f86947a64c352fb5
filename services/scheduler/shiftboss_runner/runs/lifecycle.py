"""The lifecycle of one run, from its start or adoption until its spool is removed."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss_common import internal_errors
from shiftboss_common.contracts.task_states import is_auxiliary, is_merge_check, is_reviewer
from shiftboss_common.disks import is_disk_full
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background, keep_running
from shiftboss_common.text.plain import encodable, enum_word
from shiftboss_runner.host import worktree_files
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.keeper import contract
from shiftboss_runner.launch.keepers import Keeper
from shiftboss_runner.repos import occupancy
from shiftboss_runner.repos.work import Work
from shiftboss_runner.runs import (
    fencing,
    merge_checks,
    repo_sync,
    reviewing,
    sandboxing,
    set_aside,
    shell,
    side_commands,
    worktree_setup,
)
from shiftboss_runner.runs.endings import abnormal_end, runner_stopped
from shiftboss_runner.runs.run import Run, failure
from shiftboss_runner.sandbox import home_files
from shiftboss_runner.sandbox.git import lending

Entry = Callable[[Run], Awaitable[RunReport]]  # `start` or `adopt`.

_AGENT_SAVING = "shiftboss_runner.sandbox.agents.saving"  # Imported on demand, as the driver is.


async def start(run: Run) -> RunReport:
    async def make_spool() -> None:
        run.spool.create()

    # The path may be another machine's. It is set again when the worktree is created here.
    if run.travels:
        run.task.worktree = ""
    await run.with_space(make_spool)
    run.notice()
    if run.context.in_pod:
        worktree_setup.ensure_pod_directory(run)
    # With no earlier runs, this does not yield to the event loop.
    await fencing.stop_and_wait(run.earlier)
    run.earlier = []
    if run.stopping.is_set():
        return run.stop_report
    run.first_port = run.context.port_ranges.take()
    if is_merge_check(run.task):
        return await merge_checks.start(run)
    # No await may precede these, which fix the run's order among the task's repository operations.
    if is_reviewer(run.task):
        if ending := await reviewing.prepare(run):
            return ending
    elif worktree_setup.is_wanted(run) and (ending := await worktree_setup.prepare(run)):
        return ending
    if run.stopping.is_set():
        return run.stop_report
    if run.task.agent == SHELL:
        return await shell.start(run)
    # Imported on demand: `acp` takes a second and much memory, and a runner may never start an
    # agent.
    driver = await asyncio.to_thread(importlib.import_module, "shiftboss_runner.agents.driver")
    report: RunReport = await driver.start(run)
    return report


async def adopt(run: Run) -> RunReport:
    keeper = run.keeper
    assert keeper is not None
    if run.spool.take_loss_marker():
        run.note("Some output is left out here: the disk was full, and then the runner stopped.")
    if saved := run.spool.saved_report():
        return saved
    run.first_port = run.context.port_ranges.hold(keeper.first_port)
    if is_merge_check(run.task):
        return await merge_checks.adopt(run, _take_over(run, keeper))
    run.work = worktree_setup.adopted_work(run)
    return await _take_over(run, keeper)


async def _take_over(run: Run, keeper: Keeper) -> RunReport:
    rebooted = run.spool.assignment.boot_id != run.context.boot_id
    if keeper.gone.is_set() and not (keeper.pid or rebooted):
        reason = "The runner stopped while the task's worktree was being set up."
        return RunReport(state=runner_pb2.RUN_STATE_SUSPENDED, reason=reason)
    if run.task.agent == SHELL:
        with sandboxing.network_resumed(run):
            return await shell.follow(run, keeper)
    # An agent cannot be adopted, since its pipes closed with the previous runner.
    keeper.order(contract.STOP)
    result = await keeper.result()
    saving = await asyncio.to_thread(importlib.import_module, _AGENT_SAVING)
    if problem := await saving.collect(run.spool.folder, run.with_space):
        run.note(problem)
    _complete_items(run)
    report = run.spool.saved_progress() or RunReport(state=runner_pb2.RUN_STATE_RUNNING)
    if report.state == runner_pb2.RUN_STATE_RUNNING:  # Else its turn was over already.
        # Without a reboot, a keeper that left no result was killed along with its runner.
        cause = abnormal_end(run, result) if result or rebooted else None
        report.MergeFrom(cause or runner_stopped(run))
    return report


async def run_to_end(run: Run, entry: Entry) -> None:
    async def keep_caught_up() -> None:
        while True:
            await run.spool.is_behind.wait()
            await run.catch_up()

    event = "run adopted" if entry is adopt else "run began"
    log.info(event, task=run.task.id, run=run.id, agent=run.task.agent)
    async with in_background(functools.partial(keep_running, "spooling", keep_caught_up)):
        await _execute_and_report(run, entry)
        await run.recorded.wait()
    if run.spool.items.held_bytes:
        with contextlib.suppress(OSError):  # Its folder has gone.
            await run.catch_up()
    await run.context.uploader.finish(run.feed)
    run.spool.remove()


async def _execute_and_report(run: Run, entry: Entry) -> None:
    """Execute the run, save its work, and report. Any exception fails only this run."""
    try:
        report = await (_with_sync(run, entry) if _sends_work(run) else entry(run))
    except Exception as error:
        report = RunReport()
        report.CopyFrom(run.report)  # Keep the agent's usage and the messages that it received.
        if is_disk_full(error) and run.stopping.is_set():  # It was waiting for space.
            report.MergeFrom(run.stop_report)
        else:
            report.MergeFrom(failure(encodable(_reason_for(run, error))))
        with contextlib.suppress(OSError):  # Likely the same fault, which is reported already.
            if run.keeper:
                run.keeper.order(contract.STOP)
                await run.keeper.result()
            _complete_items(run)
    run.feed.output_final = True
    await _clean_up(run, report)
    if run.task.worktree and not run.spool.saved_report():  # Else it ended under an earlier runner.
        occupancy.mark_left(Path(run.task.worktree))
    if run.keeper:
        report.peak_memory_bytes = max(report.peak_memory_bytes, run.keeper.peak_memory_bytes)
    with contextlib.suppress(OSError):  # If this fails, the scheduler's record has to suffice.
        run.spool.save_report(report)
    run.over.set()
    run.context.run_ended.fire()
    if _sends_work(run) and not run.spool.is_settled():
        await _send_final_work(run, report)
    run.settled.set()
    # Upload items before the report, since whoever waits for the task reads its output next.
    await run.persist_items()
    await run.context.uploader.flush(run.feed)
    state = enum_word(runner_pb2.RunState, report.state)
    exit_code: dict[str, Any] = (
        {"exit_code": report.exit_code} if report.HasField("exit_code") else {}
    )
    log.info("run ended", task=run.task.id, run=run.id, state=state, **exit_code)
    run.update(report)


def _sends_work(run: Run) -> bool:
    return run.travels and not is_auxiliary(run.task)


async def _with_sync(run: Run, entry: Entry) -> RunReport:
    async with in_background(functools.partial(repo_sync.follow, run)):
        return await entry(run)


async def _send_final_work(run: Run, report: RunReport) -> None:
    """Upload the run's work. If the runner stops first, the next resumes from the saved report."""
    returned = await repo_sync.send_final_work(run, run.work or worktree_setup.adopted_work(run))
    if run.context.in_pod and not returned and report.state == runner_pb2.RUN_STATE_SUCCEEDED:
        # Else the tasks after it would start from a branch that lacks its work.
        report.MergeFrom(failure("The task's latest work could not be sent to the server."))
    report.returned = returned and report.returned
    with contextlib.suppress(OSError):
        run.spool.save_report(report)
        run.spool.mark_settled()


async def _clean_up(run: Run, report: RunReport) -> None:
    if run.work or run.task.agent != SHELL or is_merge_check(run.task):
        with contextlib.suppress(OSError):
            side_peak_bytes = await side_commands.end_all(run)
            report.peak_memory_bytes = max(report.peak_memory_bytes, side_peak_bytes)
    run.context.port_ranges.release(run.first_port)
    if not run.task.worktree and run.context.sandboxes.are_needed(run.task):
        await _end_in_place(run, report)
    if is_reviewer(run.task):
        with contextlib.suppress(OSError):
            await reviewing.remove(run)
    watch = await set_aside.Watch.begin(run)
    problem = await worktree_setup.save(run) if run.work else ""
    if report.state == runner_pb2.RUN_STATE_SUCCEEDED and (why := problem or await watch.problem()):
        # Else the tasks after it would start from a branch that lacks its work.
        report.MergeFrom(run.stop_report if run.stopping.is_set() else failure(why))
    if run.keeper and run.context.sandboxes.are_needed(run.task) and not is_auxiliary(run.task):
        with contextlib.suppress(ShiftbossError, OSError):  # It may never have begun.
            run.note(*await _keep_home_files(run))
    run.add_work_to(report)
    if _sends_work(run) and not run.spool.saved_report():
        # Provisional until the upload. Uncommitted work cannot be uploaded.
        report.returned = not problem


async def _keep_home_files(run: Run) -> list[str]:
    task, spool = run.task, run.spool.folder
    private = (
        worktree_files.sandbox_folder(Path(task.worktree)) if task.worktree else spool / "sandbox"
    )
    work = run.work or Work(task, Path(task.directory))
    folder = run.context.repos.worktree_path(work).with_suffix(home_files.SUFFIX)
    began = (spool / contract.BEGUN).stat().st_mtime_ns  # So the set-up's files do not count.
    return await asyncio.to_thread(home_files.keep, private / "home", began, folder)


async def _end_in_place(run: Run, report: RunReport) -> None:
    """Take the commits of a sandboxed run in place, since its sandbox goes with its spool."""
    ending = functools.partial(lending.take_back, run.spool.folder / "sandbox")
    try:
        run.note(*await run.with_space(ending))
    except (ShiftbossError, OSError) as error:
        run.note(why := encodable(f"The task's commits could not leave its sandbox. {error}"))
        if report.state == runner_pb2.RUN_STATE_SUCCEEDED:
            report.MergeFrom(failure(why))


def _reason_for(run: Run, error: Exception) -> str:
    if isinstance(error, ShiftbossError):
        return str(error)
    machine = run.context.settings.name
    log.error("a run failed", task=run.task.id, run=run.id, exc_info=error)
    if isinstance(error, OSError):
        return f"The runner of {machine} could not go on with the task ({error})."
    return f"The runner of {machine} met an internal error: {internal_errors.describe(error)}."


def _complete_items(run: Run) -> None:
    """Close the items that were still being written, so that no follower waits for more."""
    unfinished: dict[str, Item] = {}
    for write in run.spool.items.all():
        unfinished.pop(write.item.id, None)
        if not write.item.complete:
            unfinished[write.item.id] = write.item
    closing = []
    for item in unfinished.values():
        item.complete = True
        if streamed := item.WhichOneof("body") in ("assistant", "reasoning"):
            getattr(item, str(item.WhichOneof("body"))).text = ""
        closing.append(ItemWrite(item=item, append=streamed))
    if closing:
        run.log(closing)
