"""Formats reviews: the summary, one line for each task, and a task in full with its flags."""

from collections.abc import Sequence

import click

from shiftboss.scheduler.v1 import flag_pb2, review_pb2
from shiftboss.scheduler.v1.flag_pb2 import Evidence, Flag
from shiftboss.scheduler.v1.review_pb2 import Overlap, Review, ReviewSummary
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.agent_reviews import agent_review_facts
from shiftboss_cli.render.merges import merge_facts, merge_in_brief, was_refused
from shiftboss_cli.render.output import styled
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_cli.render.tasks import state_cell, tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_cli.render.work import (
    check_outcome,
    describe_pull_request,
    diff_size,
    has_uncommitted_files,
    work_in_brief,
)
from shiftboss_common.contracts.flags import standing, word_for
from shiftboss_common.contracts.following import describe_following
from shiftboss_common.contracts.task_states import in_merge_queue
from shiftboss_common.text.plain import one_line, plain

_GROUPS = {
    review_pb2.REVIEW_GROUP_READY: "READY",
    review_pb2.REVIEW_GROUP_IN_PROGRESS: "IN PROGRESS",
    review_pb2.REVIEW_GROUP_NEEDS_A_LOOK: "NEEDS A LOOK",
}
_PATHS_SHOWN = 3
_MESSAGE_LINES = 6
_CELL_CHARACTERS = 200


def print_groups(reviews: Sequence[Review]) -> None:
    for group, name in _GROUPS.items():
        if members := [review for review in reviews if review.group == group]:
            click.echo()
            print_lines(name, members)


def print_lines(name: str, reviews: Sequence[Review]) -> None:
    rows: list[list[str | Cell]] = [
        [task.id, task.title, task.agent, work_in_brief(task), status_cell(review)]
        for review in reviews
        for task in [review.task]
    ]
    _print_group(f"{name} ({len(rows):,})", ["CHANGES"], rows)


def print_stuck(summary: ReviewSummary) -> None:
    rows: list[list[str | Cell]] = [
        [one.task, one.title, one.agent, Cell(one.reason or one.cause, "yellow")]
        for one in summary.stuck_tasks
    ]
    if rows:
        click.echo()
        _print_group(f"STUCK ({summary.stuck_count:,})", [], rows)
    if more := summary.stuck_count - len(rows):
        click.echo(f"And {more:,} more, which `shiftboss ps` lists.")


def _print_group(heading: str, middle: list[str], rows: Sequence[Sequence[str | Cell]]) -> None:
    last = "WHY" if any(row[-1] != Cell("") for row in rows) else ""
    print_table(["ID", heading, "AGENT", *middle, last], rows, cut=[heading, last])


def status_cell(review: Review) -> Cell:
    """Return why a task is not ready or, if it is, what else its merge involves."""
    task = review.task
    if task.following.hold:
        return Cell(one_line(task.following.hold, _CELL_CHARACTERS), "yellow")
    if review.group == review_pb2.REVIEW_GROUP_IN_PROGRESS:
        in_queue = in_merge_queue(task) and (task.merge.reason or merge_in_brief(task))
        return Cell(one_line(in_queue or review.hold, _CELL_CHARACTERS))
    if against := standing(review.flags):
        causes = filter(None, [*map(_in_brief, against), review.hold])
        return Cell(one_line("; ".join(causes), _CELL_CHARACTERS), "red")
    if review.hold:
        return Cell(review.hold, "yellow")
    notes = [f"accepted: {flag.summary}" for flag in review.flags]
    if along := review.predecessors.tasks:
        many = f"more than {len(along)} tasks" if review.predecessors.truncated else ""
        notes.append(f"after {many or tasks_named(along)}")
    notes += [f"best of {len(task.attempts.tasks)} attempts"] if task.attempts.tasks else []
    notes += [task.merge.reason] if was_refused(task) else []
    return Cell(one_line("; ".join(notes), _CELL_CHARACTERS))


def _in_brief(flag: Flag) -> str:
    # For these, the summary alone does not say what happened.
    quotes = flag.kind in (flag_pb2.FLAG_KIND_NO_CHANGE, flag_pb2.FLAG_KIND_INTERRUPTED)
    return f"{flag.summary}: {flag.evidence[-1].text}" if quotes and flag.evidence else flag.summary


def print_review(review: Review, place: str) -> None:
    """Print all that bears on a task's merge. `place` is its place in the merge queue."""
    task, state = review.task, state_cell(review.task)
    changes = Cell("It changed nothing.", "yellow")
    if has_uncommitted_files(task.changes):
        changes = Cell("It wrote only files that are not committed.", "yellow")
    if task.changes.file_count:
        changes = Cell(f"{diff_size(task.changes)}, for {task.base}")
    click.echo(styled(f"Task {task.id}: {task.title}", bold=True))
    print_facts(
        {
            "State": Cell(": ".join(filter(None, (state.text, task.end_reason))), state.colour),
            "Changes": changes,
            "After": ", ".join(task.after),
            **triage_facts(review),
            **merge_facts(task, review.predecessors, place),
            "Check": Cell(check_outcome(task), None if task.check_result.passed else "red"),
            **agent_review_facts(task),
            "Pull request": describe_pull_request(task),
            "Following": "" if task.following.hold else describe_following(task),
            "Shares": _shared(review.overlaps),
            "Last message": _message(task),
        }
    )


def triage_facts(review: Review) -> dict[str, Cell]:
    ready = Cell(f"no, since it {review.hold}", "yellow") if review.hold else Cell("no", "red")
    attempts, compare = review.task.attempts.tasks, f"`shiftboss compare {review.task.id}`"
    return {
        "Ready": Cell("yes", "green") if review.ready else ready if review.group else Cell(""),
        "Flags": Cell("\n".join(line for flag in review.flags for line in _in_full(flag)), "red"),
        "Attempts": Cell(f"{', '.join(attempts)}; {compare} shows them" if attempts else ""),
    }


def _in_full(flag: Flag) -> list[str]:
    lines = [f"{word_for(flag.kind)}{' (accepted)' * flag.accepted}: {flag.summary}"]
    # The last message and the findings have places of their own.
    if flag.kind not in (flag_pb2.FLAG_KIND_NO_CHANGE, flag_pb2.FLAG_KIND_REVIEWER):
        lines += [f"  {_place(one)}" for one in flag.evidence]
        more = flag.evidence_count - len(flag.evidence)
        lines += [f"  and {more:,} more"] * (more > 0)
    return lines


def _place(evidence: Evidence) -> str:
    line = f":{evidence.line}{' (old)' * evidence.removed}" if evidence.line else ""
    return on_one_line(": ".join(filter(None, (evidence.path + line, evidence.text))))


def _shared(overlaps: Sequence[Overlap]) -> str:
    """Return one line for each set of shared files, since many tasks often share the same set."""
    sharers: dict[str, list[str]] = {}
    for overlap in overlaps:
        paths = [one_line(path, 200) for path in overlap.paths[:_PATHS_SHOWN]]
        more = overlap.file_count - len(paths)
        files = ", ".join(paths) + f" and {more:,} more" * (more > 0)
        sharers.setdefault(files, []).append(overlap.task)
    return "\n".join(f"{files} with {tasks_named(ids)}" for files, ids in sharers.items())


def _message(task: Task) -> str:
    """Return the task's last message, shortened unless the task changed no files.

    With no changes, the message is all that there is to review.
    """
    lines = [line for line in plain(task.last_message).split("\n") if line.strip()]
    if not task.changes.file_count or len(lines) <= _MESSAGE_LINES + 1:
        return "\n".join(lines)
    left_out = f"… {len(lines) - _MESSAGE_LINES} more lines; `shiftboss show {task.id}` has them"
    half = _MESSAGE_LINES // 2
    return "\n".join([*lines[:half], left_out, *lines[-half:]])
