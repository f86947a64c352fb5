"""Which of a task's options can still change, and why the others cannot."""

from collections.abc import Collection, Iterator

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_common.contracts.task_options import flag_for
from shiftboss_common.contracts.task_states import ENDED, is_merge_check, is_reviewer
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_scheduler.change import lifecycle
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import runs

ALWAYS_EDITABLE = frozenset({"title", "priority", "latest_start_time", "accepted_flags"})
PLACE_FIELDS = frozenset({"directory", "origin_machine", "checkout", "base", "branch"})
_EDITABLE_IF_AUXILIARY = frozenset({"priority", "memory_bytes", "pinned_machine"})
# Each names something that could be gone by the end of the run, when the change is made.
_FIXED_DURING_A_RUN = frozenset({"after", "parent_task", "workspace", "pinned_machine"})
_NEW_TASK = "queue a new task instead"

# The fields that cannot change, why, and the way out.
_Bar = tuple[Collection[str], str, str]


def check(
    tx: Transaction, task: Task, sent: Task, names: Collection[str], *, for_next_run: bool = False
) -> None:
    """Refuse a change that cannot apply. With `for_next_run`, a retry or a message brings it."""
    _check_kind(task, set(names))
    bars = [*(_bars_for_next_run if for_next_run else _bars_for_edit)(tx, task, names)]
    for fields, why, way_out in (*_bars(tx, task, sent), *bars):
        if refused := set(names).intersection(fields):
            flag = flag_for(min(refused), sent)
            what = f"{flag} cannot apply" if flag.startswith("--") else f"its {flag} cannot change"
            raise FailedPrecondition(
                f"Task {task.id} {why}, so {what}; {way_out}.",
                reason="TASK_NOT_EDITABLE",
            )


def _check_kind(task: Task, names: set[str]) -> None:
    if task.orchestrator and names - {"title"}:
        raise FailedPrecondition(
            f"Task {task.id} is an orchestrator; change it with `shiftboss orchestrator set`.",
            reason="TASK_IS_ORCHESTRATOR",
        )
    if is_merge_check(task) and names - _EDITABLE_IF_AUXILIARY:
        raise FailedPrecondition(
            f"Task {task.id} is a check of the merge queue; only its priority, memory and machine"
            " can change.",
            reason="TASK_IS_MERGE_CHECK",
        )
    if "each" in names:
        raise InvalidArgument("each is only for new tasks; queue attempts with `shiftboss run`.")
    if is_reviewer(task) and names - _EDITABLE_IF_AUXILIARY:
        raise FailedPrecondition(
            f"Task {task.id} is a reviewer; only its priority, memory and machine can change.",
            reason="TASK_IS_REVIEWER",
        )


def _bars(tx: Transaction, task: Task, sent: Task) -> Iterator[_Bar]:
    if task.HasField("changes"):
        yield PLACE_FIELDS, "has its branch", _NEW_TASK
    if task.agent_conversation_id:
        yield {*PLACE_FIELDS, "continuation"}, "has begun its conversation", _NEW_TASK
        yield {"prompt"}, "has begun its conversation", f"use `shiftboss send {task.id} TEXT`"
        if task.checkout != CHECKOUT_WORKTREE:
            yield {"pinned_machine"}, f"has worked in place on {task.machine}", _NEW_TASK
        elif task.state not in ENDED:
            way_out = f"use `shiftboss move {task.id} {sent.pinned_machine or 'MACHINE'}`"
            yield {"pinned_machine"}, "has begun its conversation", way_out
    if task.agent_conversation_id or runs.of_task(tx.db, task.id):
        yield {"attached_files"}, "has begun", f"use `shiftboss send {task.id} --attach FILE TEXT`"
    if task.attempts.tasks:
        yield {*PLACE_FIELDS, "after"}, "is one of several attempts", _NEW_TASK
    if task.run_count and (task.agent == SHELL) != (sent.agent == SHELL):
        what = "a command" if task.agent == SHELL else "a prompt for an agent"
        yield {"agent"}, f"has run as {what}", _NEW_TASK
    if task.HasField("attachment"):
        yield {"agent"}, "has been taken over", "wait until the person leaves its agent"


def _bars_for_edit(tx: Transaction, task: Task, names: Collection[str]) -> Iterator[_Bar]:
    state, way_out = lifecycle.state_text(task), f"give it to `shiftboss send {task.id} TEXT`"
    if task.state in ENDED:
        if task.state != task_pb2.TASK_STATE_SUCCEEDED:
            way_out = f"give it to `shiftboss retry {task.id}`"
        elif task.agent == SHELL:
            way_out = _NEW_TASK
        yield set(names) - {"title", "accepted_flags"}, state, way_out
    elif runs.of_task(tx.db, task.id):
        if task.agent == SHELL:
            way_out = f"cancel it, and give that to `shiftboss retry {task.id}`"
        waits = task.state in (task_pb2.TASK_STATE_QUEUED, task_pb2.TASK_STATE_PAUSED)
        yield set(names) - ALWAYS_EDITABLE, "is frozen" if waits else state, way_out


def _bars_for_next_run(tx: Transaction, task: Task, names: Collection[str]) -> Iterator[_Bar]:
    if task.run_count:
        yield {"skip_queue"}, "has had its first run", "use --priority urgent"
        yield {"prompt", "continuation"}, "has had its first run", _NEW_TASK
    if task.HasField("changes"):
        yield {"after"}, "has its branch, which would not get their work", _NEW_TASK
    if runs.of_task(tx.db, task.id):
        state = lifecycle.state_text(task)
        yield PLACE_FIELDS, state, _NEW_TASK
        yield _FIXED_DURING_A_RUN, state, f"stop it first with `shiftboss pause {task.id} --now`"
