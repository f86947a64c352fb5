"""Prints schedules."""

from collections.abc import Sequence

import click

from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1.schedules_pb2 import Occurrence, Schedule
from shiftboss_cli.render.output import styled
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_common.contracts.schedules import (
    describe_options,
    describe_time,
    describe_timing,
    outcome_word,
)
from shiftboss_common.text.plain import counted

_OUTCOMES_LISTED = 3
_BAD = (pb.OCCURRENCE_OUTCOME_FAILED, pb.OCCURRENCE_OUTCOME_REFUSED)


def print_schedules(schedules: Sequence[Schedule]) -> None:
    rows: list[list[str | Cell]] = [
        [
            schedule.id,
            describe_timing(schedule),
            _next(schedule),
            _last(schedule.occurrences[:_OUTCOMES_LISTED]),
            schedule.title,
            schedule.pause_reason or schedule.wait_reason,
        ]
        for schedule in schedules
    ]
    print_table(["NAME", "WHEN", "NEXT", "LAST", "TITLE", "NOTE"], rows, cut=["TITLE"], wrap="NOTE")


def print_schedule(schedule: Schedule) -> None:
    click.echo(styled(f"Schedule {schedule.id}: {schedule.title}", bold=True))
    tasks, bases = schedule.tasks, sorted(schedule.default_bases.items())
    facts: dict[str, str | Cell] = {
        "When": f"{describe_timing(schedule)}, in {schedule.zone}",
        "Next": _next(schedule),
        "Why": schedule.pause_reason or schedule.wait_reason,
        "Not before": schedule.at,
        "Not after": schedule.until,
        "Overlap": "allowed" * schedule.overlap,
        "Failures": f"{schedule.failure_count} in a row" * bool(schedule.failure_count),
        "Queues": counted(schedule.task_count, "task"),
        "Default base": "\n".join(f"{branch}, in {directory}" for directory, branch in bases),
        "Options": "\n".join(describe_options(tasks.defaults)),
    }
    for number, entry in enumerate(tasks.entries, 1):
        lines = [entry.task.prompt or tasks.defaults.prompt, *describe_options(entry.task)]
        facts[f"Task {number}" if tasks.entries[1:] else "Prompt"] = "\n".join(lines)
    print_facts(facts)
    if schedule.occurrences:
        click.echo()
        rows: list[list[str | Cell]] = [
            [
                describe_time(schedule, one.due_time),
                _last([one]),
                one.reason or tasks_named(one.tasks),
            ]
            for one in schedule.occurrences
        ]
        print_table(["DUE", "OUTCOME", "NOTE"], rows, wrap="NOTE")


def _next(schedule: Schedule) -> str | Cell:
    if schedule.pause_reason:
        return Cell("paused", "yellow")
    return describe_time(schedule, schedule.next_time)


def _last(occurrences: Sequence[Occurrence]) -> str | Cell:
    words = ", ".join(map(outcome_word, occurrences))
    return Cell(words, "red") if occurrences and occurrences[0].outcome in _BAD else words
