"""Changes the options of a task: by themselves, or together with a retry or a message."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from shiftboss.internal.runner.v1.runner_pb2 import (
    DESIRED_STATE_PAUSE_AFTER_TURN,
    DESIRED_STATE_PAUSE_SOON,
)
from shiftboss.scheduler.v1 import approval_pb2, pause_pb2, scheduler_pb2
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.task_options import changed_flags
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.update_masks import output_only
from shiftboss_common.text.plain import listing
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.change import (
    admission,
    approvals,
    editable,
    handing_over,
    lifecycle,
    pausing,
    saving,
    turn_log,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import claims, dependencies, files, handovers, runs, tasks
from shiftboss_scheduler.store.runs import Run
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.model_names import display_name
from shiftboss_scheduler.validate.preflight import ValidatedTask

# Each decides whether the task is sandboxed, or can take it to a machine that has sandboxes off.
_DECIDE_SANDBOX = frozenset({"sandbox", "access", "agent", "pinned_machine", "needs"})
_OUTPUT_ONLY = frozenset(output_only(Task.DESCRIPTOR))
_UPDATED = scheduler_pb2.TASK_EVENT_KIND_UPDATED


@dataclass(frozen=True)
class Edit:
    validated: ValidatedTask  # The whole task, as it is to be.
    names: Collection[str]  # The fields to take from it.
    for_next_run: bool = False  # It comes with a retry or a message.


def apply(tx: Transaction, id: str, edit: Edit, message: QueuedMessage | None = None) -> None:
    """Make an edit, or refuse it before anything has changed.

    A run under way keeps its options, so an edit that comes with a message ends that run.
    """
    before = tasks.get(tx.db, id)
    # The task's state may have changed since the validation.
    editable.check(tx, before, edit.validated.task, edit.names, for_next_run=edit.for_next_run)
    if before.state in ENDED:
        turn_log.keep_outcome(tx, id)
    whole = tasks.with_inputs(tx.db, before)
    task = admission.edited(tx, whole, edit.validated, edit.names)
    names = _differing(whole, task) - _OUTPUT_ONLY
    if edit.for_next_run and "plan_only" in edit.names:  # To ask for another plan changes no field.
        names.add("plan_only")
    run = runs.of_task(tx.db, id)
    if run and message and (before.pending_options or names - editable.ALWAYS_EDITABLE):
        _defer(tx, run, whole, task, names, message)
    elif names:
        _save(tx, whole, task, names)


def keep_sandbox(tx: Transaction, before: Task, task: Task, names: Collection[str]) -> None:
    """Keep a task that has run in a sandbox in one, unless the edit turns the sandbox off.

    Its worktree may hold hooks and scripts that nobody has read.
    """
    had_one = before.sandboxed
    if runs.of_task(tx.db, before.id):  # Its first report may be yet to come.
        enabled = sandboxing.is_enabled_on(tx.machines[before.machine].machine)
        had_one = sandboxing.is_sandboxed(before, enabled=enabled)
    if had_one and task.sandbox != SANDBOX_MODE_OFF and _DECIDE_SANDBOX.intersection(names):
        task.sandbox = SANDBOX_MODE_ON


def pending(tx: Transaction, task: Task) -> Task:
    """Return a task with its inputs, and with the options that wait for the end of its run."""
    whole = tasks.with_inputs(tx.db, task)
    if task.pending_options:
        by_message = handovers.get(tx.db, task.id).pending_options
        copy_fields(by_message[max(by_message)], whole, task.pending_options)
    return whole


def drop_options_of(tx: Transaction, task: Task, message_id: int) -> None:
    """Drop the pending options that came with a message. The caller saves the task."""
    with handovers.changing(tx.db, task.id) as handover:
        by_message = handover.pending_options
        if message_id not in by_message:
            return
        if (last := max(by_message)) != message_id:  # Its options were validated with these.
            raise FailedPrecondition(
                f"The options of message {last} build on those of message {message_id}; withdraw"
                f" message {last} first.",
                reason="LATER_OPTIONS",
            )
        del by_message[message_id]
        task.pending_options[:] = by_message[max(by_message)].pending_options if by_message else []


@contextlib.contextmanager
def ending_run(tx: Transaction, task: Task) -> Iterator[None]:
    """Apply a task's pending options after the block, which records its run's end."""
    # They are read first, since a failure clears the handover.
    wanted = pending(tx, task) if handovers.get(tx.db, task.id).pending_options else None
    yield
    if wanted:
        _apply_pending(tx, wanted)


def _apply_pending(tx: Transaction, wanted: Task) -> None:
    before = tasks.with_inputs(tx.db, tasks.get(tx.db, wanted.id))
    task = Task.FromString(before.SerializeToString())
    task.ClearField("pending_options")
    with handovers.changing(tx.db, task.id) as handover:
        handover.ClearField("pending_options")
    if task.queued_message_count:
        copy_fields(wanted, task, wanted.pending_options)
        _save(tx, before, task, wanted.pending_options)
    else:
        tasks.split_inputs(task)
        saving.record(tx, task, _UPDATED, "The new options are dropped, with their message.")


def _defer(
    tx: Transaction, run: Run, before: Task, wanted: Task, names: set[str], message: QueuedMessage
) -> None:
    task = Task.FromString(before.SerializeToString())
    # The new secrets are needed at once, to mask the message.
    at_once = {*editable.ALWAYS_EDITABLE, "secrets"}
    copy_fields(wanted, task, at_once)
    # `wanted` began with the options that were pending, so it replaces them.
    task.pending_options[:] = sorted(names - at_once)
    with handovers.changing(tx.db, task.id) as handover:
        options = handover.pending_options[int(message.id)]
        options.pending_options[:] = task.pending_options
        copy_fields(wanted, options, task.pending_options)
    task.edit_count += 1
    tasks.save_inputs(tx.db, task.id, tasks.split_inputs(task))
    saving.record(tx, task, _UPDATED)
    stop = DESIRED_STATE_PAUSE_SOON if message.now else DESIRED_STATE_PAUSE_AFTER_TURN
    tx.set_desired_state(run, max(run.desired_state, stop))


def _save(tx: Transaction, before: Task, task: Task, names: Collection[str]) -> None:
    """Store an edited task. Both it and `before` have their inputs."""
    task.edit_count += 1
    if task.earliest_start_time != before.earliest_start_time:
        state = task.state
        lifecycle.join_queue(task, min(tx.now, from_timestamp(task.queue_time)))
        task.state = state
    if task.after != before.after:
        dependencies.clear(tx.db, task)
        dependencies.save(tx.db, task)
    if task.attached_files != before.attached_files:
        files.use_in_prompt(tx.db, task.id, task.attached_files)
    if task.after_any != before.after_any:
        task.released_by = ""
    if _desktop_wanted(task) != _desktop_wanted(before):
        claims.remove(tx.db, task.id)
        task.desktop_id, tx.claims_changed = "", True
    if task.start_conflict:
        task.ClearField("retry_time")
    if (task.agent, task.model) != (before.agent, before.model):
        task.model_display_name = display_name(task.model)
    if "plan_only" in names:
        with handovers.changing(tx.db, task.id) as handover:
            handover.plan_approved = False
            if task.plan_only and handover.answer.approval.kind == approval_pb2.APPROVAL_KIND_PLAN:
                handover.ClearField("answer")  # It would tell the agent to carry out the old plan.
    new_agent = task.agent != before.agent and task.run_count
    if new_agent and (before.agent_conversation_id or handovers.get(tx.db, task.id).former.agent):
        handing_over.on_request(tx, before, task)
    flags = changed_flags(before, task, set(names) - editable.ALWAYS_EDITABLE)
    note = f"Changed {listing(flags)}." if flags and task.run_count else ""
    tasks.save_inputs(tx.db, task.id, tasks.split_inputs(task))
    saving.record(tx, task, _UPDATED, note)
    admission.follow_edit(tx, before, task)
    asked = task.pending_approval
    if new_agent and asked.id and asked.kind != approval_pb2.APPROVAL_KIND_PLAN:
        approvals.answer(tx, task, approval_pb2.APPROVAL_STATE_WITHDRAWN)
    is_parked = task.pause.cause == pause_pb2.PAUSE_CAUSE_USAGE_LIMIT
    if (
        is_parked
        and task.pause.state in pausing.HOLDING
        and {"agent", "fallback_agents"} & {*names}
    ):
        pausing.lift(tx, task, ran_out=True)


def _differing(before: Task, after: Task) -> set[str]:
    old, new = ({field.name: value for field, value in t.ListFields()} for t in (before, after))
    return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def _desktop_wanted(task: Task) -> object:
    return task.desktop and (task.desktop_options, sandboxing.mode_of(task))
