"""Runs a merge queue's checks, each as a shell task of its own, and records their results."""

import shlex
from collections.abc import Sequence
from datetime import timedelta
from pathlib import PurePosixPath

from shiftboss.scheduler.v1 import merge_pb2, pause_pb2, sandbox_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.merge_pb2 import MergeCheck
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.sandboxing import is_sandboxed
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue
from shiftboss_common.text.plain import listing, one_line
from shiftboss_scheduler.change import admission, lifecycle, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.merge_batches import Check, Verdict
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.merges import entries
from shiftboss_scheduler.store import check_results, merges, tasks
from shiftboss_scheduler.store.merges import MergeQueue
from shiftboss_scheduler.validate.preflight import ValidatedTask

# A check that hangs would hold up its queue for ever.
_TIMEOUT = timedelta(hours=2)
_IDS_NAMED = 5
_TITLE_CHARACTERS = 200
_MOST_INTERRUPTIONS = 3  # A check may be what kills its own keeper.
_INTERRUPTIONS = (task_pb2.FAILURE_CODE_INTERRUPTED, task_pb2.FAILURE_CODE_MACHINE_LOST)


def command_for(tx: Transaction, task: Task, project_check: str) -> str:
    """Return the command that must pass before an entry lands, or "" if it needs none.

    The task's own check stands in for the project's if there is none, and is added if it failed.
    """
    if task.merge.options.no_check:
        return ""
    has_failed = task.HasField("check_result") and not task.check_result.passed
    if task.merge.revert or (project_check and not has_failed):
        return project_check
    own = _own_command(tx, task)
    if project_check and own not in ("", project_check):
        return f"{_grouped(project_check)} && {_grouped(own)}"
    return project_check or own


def needs_sandbox(task: Task) -> bool:
    """Return whether a check of a task's work is sandboxed, unless its machine has that off."""
    return task.sandboxed or is_sandboxed(task)


def verdict_on(tx: Transaction, queue: MergeQueue, task: Task, tree: str, command: str) -> Verdict:
    """Return what is known of a tree, counting the check that the task ran on its own work."""
    known, result = check_results.verdict(tx.db, queue.id, tree, command), task.check_result
    if known.passed or not (result.passed and result.tree == tree):
        return known
    if _own_command(tx, task) != command:
        return known
    check_results.add(tx.db, queue.id, tree, command, task.id, passed=True)
    return Verdict(passed=True)


def start(
    tx: Transaction,
    queue: MergeQueue,
    move: Check,
    waiting: Sequence[Task],
    command: str,
    checked: MergeCheck,
) -> None:
    whole = [tasks.with_inputs(tx.db, task) for task in waiting]
    first = whole[0]
    names = _named(waiting) if move.count else ""
    title = f"Check {queue.base}{' with ' * bool(names)}{names}{' again' * move.confirms}"
    task = Task(
        title=one_line(title, _TITLE_CHARACTERS),
        prompt=command,
        agent=SHELL,
        access=task_pb2.ACCESS_FULL,
        # It must start on a machine that the agents keep busy, or nothing would land all night.
        priority=task_pb2.PRIORITY_BLOCKING,
        creator=pause_pb2.ACTOR_SCHEDULER,
        checkout=work_pb2.CHECKOUT_WORKTREE,
        base=queue.base,
        directory=work.repository_of(tx, first),
        origin_machine=first.origin_machine,
        submitter_path=first.submitter_path,
        # Only the variables that all the tasks share, so that none gets another's secrets.
        env={k: v for k, v in first.env.items() if all(t.env.get(k) == v for t in whole)},
        secrets=sorted({secret for task in whole for secret in task.secrets}),
        needs=first.needs,
        pinned_machine=_shared_pin(tx, waiting),
        merge_check=checked,
    )
    task.timeout.FromTimedelta(max(_TIMEOUT, *(one.timeout.ToTimedelta() for one in whole)))
    task.merge_check.tasks[:], task.merge_check.fresh = [one.id for one in waiting], move.confirms
    task.merge_check.sandboxed = any(map(needs_sandbox, waiting))
    if any(one.sandbox == sandbox_pb2.SANDBOX_MODE_ON for one in waiting):
        task.sandbox = sandbox_pb2.SANDBOX_MODE_ON
    [id] = admission.create(tx, [admission.Entry(ValidatedTask(task, None))], None)
    queue.check_task = int(id)
    merges.save_queue(tx.db, queue)
    for one in waiting:
        entries.move_to(tx, one, merge_pb2.MERGE_STATE_CHECKING, check_task=id)


def collect(tx: Transaction, queue: MergeQueue) -> bool:
    """Record the result of the queue's check if it has ended. Return whether one is under way."""
    if queue.check_task is None:
        return False
    if check := tasks.find(tx.db, queue.check_task):
        waiting = [task for id in check.merge_check.tasks if (task := tasks.find(tx.db, id))]
        waiting = [task for task in waiting if task.merge.state == merge_pb2.MERGE_STATE_CHECKING]
        if check.state not in ENDED:
            if len(waiting) < len(check.merge_check.tasks):  # What it checks will never land.
                lifecycle.cancel(tx, check.id, pause_pb2.ACTOR_SCHEDULER)
            return True
        _record(tx, queue, whole := tasks.with_inputs(tx.db, check), waiting)
        # Deleting a task must leave no copy of its variables or secrets.
        tasks.save_inputs(tx.db, check.id, Task(prompt=masker_of(whole).mask(whole.prompt)))
    queue.check_task = None
    merges.save_queue(tx.db, queue)
    return False


def _record(tx: Transaction, queue: MergeQueue, check: Task, waiting: Sequence[Task]) -> None:
    tree, passed = check.merge_check.tree, check.state == task_pb2.TASK_STATE_SUCCEEDED
    refusal = cause = ""
    if check.state == task_pb2.TASK_STATE_CANCELLED:
        if check.canceller != pause_pb2.ACTOR_SCHEDULER:
            refusal, cause = "MERGE_CANCELLED", f"its check, task {check.id}, was cancelled"
    elif check.HasField("exit_code") and check.check_result.tree != tree:
        refusal = "RUNNER_OUTDATED"
        cause = f"the runner of {check.machine} cannot run its check; upgrade and restart that"
    elif check.check_result.tree == tree:
        check_results.add(tx.db, queue.id, tree, check.prompt, check.id, passed=passed)
    elif not _may_repeat(tx, queue, check):
        refusal = "CHECK_NOT_RUN"
        cause = f"its check, task {check.id}, could not run. {check.end_reason.rstrip('.')}"
    for task in filter(in_merge_queue, waiting) if refusal else ():
        entries.refuse(tx, task, refusal, f"Task {task.id} was not merged, since {cause}.")


def _may_repeat(tx: Transaction, queue: MergeQueue, check: Task) -> bool:
    """Count a check that gave no result, and return whether it is worth running again."""
    if check.failure_code not in _INTERRUPTIONS:
        return False
    # They are stored as failures of the empty command, which no check has.
    key = queue.id, check.merge_check.tree, ""
    check_results.add(tx.db, *key, check.id, passed=False)
    return check_results.verdict(tx.db, *key).failure_count < _MOST_INTERRUPTIONS


def _shared_pin(tx: Transaction, batch: Sequence[Task]) -> str:
    """Return the machine that all the tasks are pinned to, if it can take their check.

    It may be the only one with their tools, but the queue does not wait for it.
    """
    name, *others = {task.pinned_machine for task in batch}
    entry = None if others else tx.machines.get(name)
    return name if entry and entry.connection and not entry.machine.drained else ""


def _own_command(tx: Transaction, task: Task) -> str:
    """Return the task's own check, as a command for the top of the repository."""
    check = tasks.with_inputs(tx.db, task).check
    directory, top = PurePosixPath(task.directory), work.repository_of(tx, task)
    if not check or PurePosixPath(top) not in directory.parents:
        return check
    return f"cd {shlex.quote(f'./{directory.relative_to(top)}')} && {_grouped(check)}"


def _grouped(command: str) -> str:
    return f"(\n{command}\n)"  # On lines of its own, since it may end in a comment.


def _named(batch: Sequence[Task]) -> str:
    if len(batch) > _IDS_NAMED:
        return f"{len(batch)} tasks"
    if any(task.merge.revert for task in batch):
        return listing(f"{'the revert of ' * t.merge.revert}task {t.id}" for t in batch)
    return f"task{'s' * (len(batch) > 1)} {listing(task.id for task in batch)}"
