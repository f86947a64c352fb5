"""Describes tasks and cards for a model. Text that a task could have written is marked as data."""

from collections.abc import Iterable, Sequence

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.board_pb2 import Card
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.approvals import PLAN, asks
from shiftboss_cli.render.merges import was_refused
from shiftboss_cli.render.output import local_time
from shiftboss_cli.render.questions import what_it_takes, with_choices
from shiftboss_cli.render.tasks import ACTORS, HOLDING, pause_end, priority_word
from shiftboss_cli.render.work import check_outcome, work_in_brief
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.questions import QUESTION
from shiftboss_common.contracts.task_states import (
    ENDED,
    QUOTING_WAITS,
    UNDER_WAY,
    awaits_review,
    in_merge_queue,
    is_archived,
    is_merge_check,
)
from shiftboss_common.text.plain import counted, enum_word, one_line
from shiftboss_common.text.quoting import as_data

_HISTORY_ROWS = 10


def name_of(task: Task) -> str:
    kind = " (a check that the merge queue runs by itself)" * is_merge_check(task)
    return f"Task {task.id} {as_data(task.title, 200)}{kind}"


def row(task: Task) -> str:
    facts = f"{task.agent}, {priority_word(task)}, workspace {task.workspace}"
    return f"- {name_of(task)} ({facts}) {status_of(task)}."


def status_of(task: Task) -> str:
    """Describe a task's status, as a phrase to follow its name."""
    if task.state in ENDED:
        return _ending(task)
    if task.HasField("cancel_time"):
        return f"will be cancelled as soon as {task.machine} answers"
    if task.pause.state in HOLDING:
        return _pause(task.pause)
    if asks(task):
        approval = task.pending_approval
        if approval.kind == PLAN:
            return "has a plan, which waits for approve_plan"
        asked = as_data(approval.command or approval.title, 200)
        if approval.kind == QUESTION:
            return f"asks {asked}, which read_task has in full, and waits for answer_questions"
        return f"waits for a person to answer its request {asked}"
    if task.state in UNDER_WAY:
        return f"runs on {task.machine}"
    return f"waits: {_wait(task)}"


def details(task: Task) -> list[str]:
    facts = {
        "Agent": f"{task.agent}, with {enum_word(task_pb2.Access, task.access)} access",
        "Model": task.model_display_name and as_data(task.model_display_name, 100),
        "Sandbox": sandboxing.status_of(task),
        "Blocked by its sandbox, until a person allows it": task.blocked
        and as_data("; ".join(map(sandboxing.describe, task.blocked)), 1000),
        "Priority": priority_word(task),
        "Workspace": task.workspace,
        "Directory": as_data(task.directory, 300),
        "Branch": task.branch and as_data(task.branch, 200),
        "Changes": work_in_brief(task),
        "Check": check_outcome(task),
        "Merge refused": was_refused(task) and as_data(task.merge.reason, 500),
        "Runs after": ", ".join(task.after),
        "Child of": task.parent_task,
        "Messages waiting": task.queued_message_count,
        "Prompt": as_data(task.prompt, 2000),
        "Last message": task.last_message and as_data(task.last_message, 2500, keep_end=True),
    }
    if (approval := task.pending_approval).kind == PLAN:
        facts["Plan"] = as_data(approval.detail, 8000)
        facts["Its plan_id"] = one_line(approval.id, 100)
    elif approval.kind == QUESTION:
        for number, question in enumerate(approval.questions, 1):
            asked = as_data(with_choices(question), 4000)
            facts[f"Question {number}"] = f"{asked} It takes {what_it_takes(question)}."
        facts["Its questions_id"] = one_line(approval.id, 100)
    if unanswered := task.assumptions.questions:
        facts["It had to decide"] = as_data("\n".join(unanswered), 2000)
        facts["It assumed"] = as_data("\n".join(task.assumptions.statements), 2000)
    return [f"{label}: {value}" for label, value in facts.items() if value]


def describe_card(card: Card) -> str:
    blocked = f"is blocked by {_blockers(card.blockers)}" if card.blockers else "has no blocker"
    text = f"Its card is in {enum_word(Column, card.column)}, and {blocked}."
    if card.deferral_count or card.blocked_count:
        text += (
            f" It was deferred {counted(card.deferral_count, 'time')}"
            f" and blocked {counted(card.blocked_count, 'time')}"
            f"{', so it is put off again and again' if card.chronic else ''}."
        )
    return text


def card_history(card: Card) -> list[str]:
    moves = [
        f"- {local_time(move.create_time)}: {_who(move.actor)} moved it from"
        f" {enum_word(Column, move.from_column)} to {enum_word(Column, move.to_column)}."
        for move in card.moves[:_HISTORY_ROWS]
    ]
    sets = [
        f"- {local_time(recorded.create_time)}: {_who(recorded.actor)} "
        + (f"set {_blockers(recorded.blockers, 300)}." if recorded.blockers else "cleared them.")
        for recorded in card.blocker_sets[:_HISTORY_ROWS]
    ]
    return [*section("Its latest moves:", moves), *section("Its latest blockers:", sets)]


def section(heading: str, lines: Sequence[str]) -> list[str]:
    return [heading, *lines] if lines else []


def _ending(task: Task) -> str:
    text = {
        task_pb2.TASK_STATE_SUCCEEDED: "has succeeded",
        task_pb2.TASK_STATE_FAILED: "has failed",
    }.get(task.state, "is cancelled")
    if is_archived(task):
        text += " and is archived"
    elif in_merge_queue(task):
        text += ", and its work is in the merge queue"
    elif awaits_review(task) and task.changes.file_count:
        text += ", and its work waits for a person's review"
    return f"{text}: {as_data(task.end_reason, 300)}" if task.end_reason else text


def _pause(pause: pause_pb2.Pause) -> str:
    stops = pause.state == pause_pb2.PAUSE_STATE_PAUSING
    verb = "will stop shortly, paused" if stops else "is paused"
    reason = f": {as_data(pause.reason, 200)}" if pause.reason else ""
    return f"{verb} by {_who(pause.actor)} {pause_end(pause)}{reason}"


def _wait(task: Task) -> str:
    if task.wait_code == task_pb2.WAIT_CODE_DEFERRED:
        return (
            f"its card is in {enum_word(Column, task.column)}, until update_card moves it to next"
        )
    if task.wait_code == task_pb2.WAIT_CODE_BLOCKED:
        return f"it is blocked by {_blockers(task.blockers, 300)}, until update_card clears that"
    if task.wait_code in QUOTING_WAITS:
        return as_data(task.wait_reason, 300)
    return one_line(task.wait_reason, 300).rstrip(".")


def _blockers(blockers: Iterable[str], limit: int = 4500) -> str:
    return as_data("; ".join(blockers), limit)


def _who(actor: pause_pb2.Actor.ValueType) -> str:
    return ACTORS.get(actor, "someone")
