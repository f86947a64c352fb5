"""Records the work at the start of each of an agent's turns, and reports the turn.

The task's branch, index and files stay as they are.
"""

from collections.abc import Awaitable

from shiftboss.internal.runner.v1.rewinds_pb2 import Checkpoint, TurnRecord
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_timestamp
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repos.history import branch_status, checkpoints
from shiftboss_runner.repos.merging import half_done
from shiftboss_runner.repos.saving import commit_messages, staging
from shiftboss_runner.repos.work import Work
from shiftboss_runner.runs.run import Run

_TEXT_CHARACTERS = 200


async def record_first(run: Run, work: Work) -> None:
    """Record the turn that a run opens with, unless it only goes on with one.

    Hold the task's lock. The work must be saved, and not yet updated from its base, since that
    update is a part of the turn.
    """
    task, message = run.task, run.spool.assignment.order.message
    if task.agent != SHELL and (message.id or not task.agent_conversation_id):
        await _record(run, message, task.last_message, _of_saved_work(run, work))


async def record_next(run: Run, message: QueuedMessage | None, last_message: str) -> None:
    """Record a turn that a message opens in the middle of a run."""
    if run.work and message and message.id != run.work_report.turn.message:
        async with run.context.repos.task_lock(run.task.id):
            await _record(run, message, last_message, _of_worktree(run, run.work))


async def _record(
    run: Run, message: QueuedMessage, last_message: str, checkpoint: Awaitable[Checkpoint]
) -> None:
    mask = run.spool.masker.mask
    record = TurnRecord(message=message.id, last_message=mask(last_message))
    record.turn.text = one_line(mask(message.text or run.task.prompt), _TEXT_CHARACTERS)
    record.turn.actor = message.actor if message.id else run.task.creator
    record.turn.start_time.CopyFrom(to_timestamp(run.context.clock.now()))
    try:
        record.checkpoint.CopyFrom(await checkpoint)
    except (ShiftbossError, OSError) as error:  # The agent may be able to mend the cause.
        run.note(f"The start of this turn could not be recorded for a rewind. {error}")
    run.work_report.turn.CopyFrom(record)


async def _of_saved_work(run: Run, work: Work) -> Checkpoint:
    git = run.context.repos.git(work)
    _, head = await branch_status.span(git, work)
    return await checkpoints.write(git, work, head, head)


async def _of_worktree(run: Run, work: Work) -> Checkpoint:
    repos = run.context.repos
    git = repos.git(work)
    inside = git.at(work.task.worktree)
    # This takes the agent's commits out of its sandbox, and records the conflicts that it has left.
    await repos.unresolved(work)
    start, tip = await branch_status.span(git, work)
    message = commit_messages.for_task(work.task, run.account, follow_up=tip != start)
    if (inside.directory / ".gitmodules").exists():  # A tree holds only a submodule's commit.
        run.note(*await staging.commit_submodules(inside, git.at(work.checkout), work, message))
    if not (tree := await repos.snapshot(work)):
        raise FailedPrecondition("The worktree is gone.")
    head = await repos.cleaned(work, tip)
    # Without this parent, the changes of a base that is half merged would count as the task's.
    merging = await repos.cleaned(work, (await half_done.commands(inside)).get("merge", ""))
    if not merging and tree == await git.tree_of(head):
        return await checkpoints.write(git, work, head, head)
    commit = await git.commit(tree, list(filter(None, (head, merging))), message)
    return await checkpoints.write(git, work, head, commit)
