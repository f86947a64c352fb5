"""Works out which turns are undone, how a rewound task stands, and what its agent is told.

The log of turns only grows. A rewind to turn N undoes all from N up to itself, earlier rewinds too.
"""

from collections.abc import Sequence
from itertools import pairwise

from shiftboss.internal.runner.v1.rewinds_pb2 import TurnRecord
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_CANCELLED, Task
from shiftboss.scheduler.v1.turn_pb2 import TimeSpan
from shiftboss_common.text.quoting import as_data

_TURNS_QUOTED = 20
_TEXT_CHARACTERS = 400
_LANDED = (work_pb2.REVIEW_STATE_MERGED, work_pb2.REVIEW_STATE_REVERTED)


def undone(log: Sequence[TurnRecord]) -> set[int]:
    """Return the numbers of the turns that are undone."""
    found, number = set[int](), len(log)
    while number:
        to = log[number - 1].turn.rewound_to or number
        found.update(range(to, number))
        number = to - 1
    return found


def by_agent(log: Sequence[TurnRecord], numbers: set[int]) -> list[int]:
    """Return those of the turns that are no rewinds, in order."""
    return [number for number in sorted(numbers) if not log[number - 1].turn.rewound_to]


def last_standing(log: Sequence[TurnRecord]) -> int:
    """Return the agent's last turn that is not undone, or 0."""
    return max(by_agent(log, set(range(1, len(log) + 1)) - undone(log)), default=0)


def last_merged(log: Sequence[TurnRecord]) -> int:
    """Return the last turn after which the task was merged, or 0."""
    landed = (one for one in log if one.outcome.changes.review_state in _LANDED)
    return max((one.turn.number for one in landed), default=0)


def undone_spans(log: Sequence[TurnRecord]) -> list[TimeSpan]:
    spans, numbers = list[TimeSpan](), undone(log)
    for one, following in pairwise(record.turn for record in log):
        if one.number in numbers:
            if one.number - 1 not in numbers:
                spans.append(TimeSpan(start_time=one.start_time))
            spans[-1].end_time.CopyFrom(following.start_time)
    return spans


def outcome_at(log: Sequence[TurnRecord], number: int, task: Task) -> Task:
    """Return how a task stands with the work that a turn began with.

    An earlier end holds only for the very commit that it was about, and for the same check. Any
    other work counts as unfinished and unchecked.
    """
    record = log[number - 1]
    ended = log[number - 2].outcome if number > 1 else Task()
    if ended.state and (ended.changes.head_commit, ended.check) == (
        record.checkpoint.commit,
        task.check,
    ):
        return ended
    unfinished = Task(
        state=TASK_STATE_CANCELLED,
        end_reason=f"Rewound to the start of turn {number}, at which it had not finished.",
        last_message=record.last_message,
        denials=task.denials,
        assumptions=task.assumptions if task.HasField("assumptions") else None,
    )
    unfinished.changes.run_head_commit = record.checkpoint.commit
    return unfinished


def note_for_agent(log: Sequence[TurnRecord]) -> str:
    """Return what an agent must know after a rewind. It holds whatever the agent knew before."""
    numbers = by_agent(log, undone(log))
    lines = [f"- {_request_of(log[number - 1])}" for number in numbers[-_TURNS_QUOTED:]]
    if more := len(numbers) - len(lines):
        lines.insert(0, f"- {more} earlier messages")
    what = "All of your work is in place again."
    if lines:
        heading = (
            "What you did for the following is undone, and you are not to redo it unless you are"
            " asked again. All of your other work is in place."
        )
        what = "\n".join([heading, *lines])
    return (
        f"The user has rewound your branch and your worktree. {what}\n\nThe files may differ from"
        " what you remember, so look at the git log, and read a file again before you change it."
    )


def _request_of(record: TurnRecord) -> str:
    turn = record.turn
    if record.message:
        return f"the message {as_data(turn.text, _TEXT_CHARACTERS)}"
    return "the task's prompt" if turn.number == 1 else "a later attempt at the task's prompt"
