"""The digest "Where things stand", whose size does not depend on how many tasks there are."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.board_pb2 import Card
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED, STUCK_WAITS, UNDER_WAY
from shiftboss_common.text.plain import counted, enum_word
from shiftboss_common.text.quoting import NOTICE, as_data
from shiftboss_scheduler.change.passes import explained
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.orchestration.wording import asks, failed, finished, named
from shiftboss_scheduler.store import cards, reviews, tasks, workspaces

MAX_CHARACTERS = 8000
_MOST_LINES = 30
_DETAIL_CHARACTERS = 160
_FRAME_CHARACTERS = 80  # For a section's heading and its "And N more" line.
_QUEUED = [task_pb2.TASK_STATE_QUEUED]
_PUT_OFF = (task_pb2.WAIT_CODE_DEFERRED,)
_WAITING = [code for code in task_pb2.WaitCode.values() if code not in (*STUCK_WAITS, *_PUT_OFF)]


@dataclass(frozen=True)
class Section:
    heading: str
    count: int
    lines: Sequence[str]


def of_workspace(tx: Transaction, id: str) -> str:
    def section(
        heading: str,
        states: Sequence[task_pb2.TaskState.ValueType],
        describe: Callable[[Task, int], str],
        codes: Sequence[int] = (),
        *,
        newest_first: bool = False,
    ) -> Section:
        filters = ListTasksRequest(workspace=id, states=states, newest_first=newest_first)
        found, count = tasks.sample(tx.db, filters, codes, _MOST_LINES)
        listed = explained(tx, found)
        lines = [
            f"- {named(task.id, task.title)} {describe(task, _DETAIL_CHARACTERS)}{_blockers(task)}"
            for task in listed
            if not task.orchestrator
        ]
        return Section(heading, count - (len(listed) - len(lines)), lines)

    head = _head(tx, id)
    chronic, chronic_count = cards.chronic(tx.db, id, _MOST_LINES)
    sections = [
        section("In need of input", [task_pb2.TASK_STATE_NEEDS_INPUT], asks),
        section("Failed", [task_pb2.TASK_STATE_FAILED], failed, newest_first=True),
        section("Running", UNDER_WAY, lambda task, _: f"runs with {task.agent}."),
        section("Blocked", _QUEUED, _waits, STUCK_WAITS),
        section("Waiting", _QUEUED, _waits, _WAITING),
        section("Paused", [task_pb2.TASK_STATE_PAUSED], _waits),
        section("Put off", _QUEUED, _waits, _PUT_OFF),
        Section("Put off again and again", chronic_count, list(map(_chronic, chronic))),
        section("Finished", [task_pb2.TASK_STATE_SUCCEEDED], finished, newest_first=True),
    ]
    body = _fitted([s for s in sections if s.count], MAX_CHARACTERS - len(head))
    return "\n\n".join([head, *(list(body) or ["Nothing runs, waits or has finished."])])


def _head(tx: Transaction, id: str) -> str:
    workspace = workspaces.get_workspace(tx.db, id)
    facts = [f"Workspace {id}, at {tx.now.astimezone():%Y-%m-%d %H:%M %Z}."]
    if workspace.HasField("max_running"):
        facts.append(f"It runs at most {counted(workspace.max_running, 'task')} at once.")
    if unreviewed := reviews.unreviewed_counts(tx.db)[id]:
        facts.append(f"A person has yet to review {counted(unreviewed, 'task')}.")
    return f"# Where things stand\n\n{' '.join(facts)}\n{NOTICE}"


def _fitted(sections: Sequence[Section], room: int) -> Iterable[str]:
    """Yield the sections within `room`, giving each a line in turn so that none is crowded out."""
    room -= _FRAME_CHARACTERS * len(sections)
    kept: list[list[str]] = [[] for _ in sections]
    for place in range(_MOST_LINES):
        for section, lines in zip(sections, kept, strict=True):
            if len(lines) == place < len(section.lines) and len(section.lines[place]) < room:
                lines.append(section.lines[place])
                room -= len(lines[-1]) + 1
    for section, lines in zip(sections, kept, strict=True):
        rest = [f"- And {left:,} more."] if (left := section.count - len(lines)) else []
        yield "\n".join([f"## {section.heading} ({section.count:,})", *lines, *rest])


def _waits(task: Task, limit: int) -> str:
    return f"waits: {as_data(task.wait_reason, limit)}"


def _blockers(task: Task) -> str:
    if not task.blockers or task.wait_code == task_pb2.WAIT_CODE_BLOCKED:
        # A blocked task's wait reason already lists its blockers.
        return ""
    return f" Its blockers: {as_data('; '.join(task.blockers), _DETAIL_CHARACTERS)}"


def _chronic(card: Card) -> str:
    where = enum_word(Column, card.column)
    if card.state in ENDED:
        # Without its state, an ended task would look like work that is still to come.
        where += f" ({enum_word(task_pb2.TaskState, card.state)})"
    return (
        f"- {named(card.task, card.title)} is in {where}: deferred"
        f" {counted(card.deferral_count, 'time')}, blocked {counted(card.blocked_count, 'time')}."
    )
