from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from itertools import groupby, takewhile

import click
from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss.scheduler.v1.agents_pb2 import (
    DailyUsage,
    ListDailyUsageRequest,
    ListDailyUsageResponse,
)
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.args.past_times import FORMS, PastTime
from shiftboss_cli.render.output import local_time, print_json, remark
from shiftboss_cli.render.spending import totals
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_client.tasks import list_tasks
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.times import from_timestamp, to_timestamp

_FIGURES = ("TOKENS IN", "TOKENS OUT", "COST")
_USUAL_DAYS = 7


@subcommand("usage", "shiftboss usage", "shiftboss usage --tasks --since 22:00")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    metavar="N",
    help="How many days to cover, today included. Default: 7.",
)
@click.option("--since", type=PastTime(), help=f"Count from this time on: {FORMS}.")
@click.option("--tasks", is_flag=True, help="List the tasks of that time, each with all it used.")
@pass_client
def command(client: Client, days: int | None, since: Timestamp | None, tasks: bool) -> None:
    """Show tokens and cost, by day and account or by task.

    The figures are the agents' own. A dash stands for a cost that the agent does not report.
    """
    now = datetime.now(UTC).astimezone()
    if since and days:
        raise click.UsageError("Give either --days or --since.")
    if since and from_timestamp(since) > now:
        raise click.BadParameter("it is still to come; give a past time.", param_hint="'--since'")
    first = now.date() - timedelta(days=(days or _USUAL_DAYS) - 1)
    start = since or to_timestamp(datetime.combine(first, time()).astimezone())
    if tasks:
        _by_task(client, start)
    elif since:
        _by_day(list(_entries(client, since)), start)
    else:  # Whole days of the server's, whose time zone may be another.
        _by_day(list(takewhile(lambda e: e.date >= str(first), _entries(client, None))), start)


def _entries(client: Client, since: Timestamp | None) -> Iterator[DailyUsage]:
    for page in pages(client.agents.ListDailyUsage, ListDailyUsageRequest(start_time=since)):
        yield from page.daily_usage


def _by_day(found: list[DailyUsage], since: Timestamp) -> None:
    for day in sorted({entry.date for entry in found if entry.includes_earlier}):
        remark(f"Release 0.1.0 kept only each day's total, so all that it stored for {day} counts.")
    if wants_json():
        print_json(ListDailyUsageResponse(daily_usage=found))
        return
    rows = []
    for day, group in groupby(found, lambda entry: entry.date):
        of_day = list(group)
        rows += [[day, entry.account, *totals([entry])] for entry in of_day]
        if 1 < len(of_day) < len(found):
            rows.append([day, "(all)", *totals(of_day)])
    _print(["DAY", "ACCOUNT", *_FIGURES], rows, ["Total", "", *totals(found)], since)


def _by_task(client: Client, since: Timestamp) -> None:
    def counts(task: Task) -> bool:
        recent = task.end_time.ToMicroseconds() >= since.ToMicroseconds()
        return bool(task.usage.ListFields()) and (recent or task.state not in ENDED)

    everything = ListTasksRequest(show_archived=True, show_orchestrators=True)
    found = list(filter(counts, list_tasks(client, everything)))
    if wants_json():
        print_json(ListTasksResponse(tasks=found, total_size=len(found)))
        return
    rows = [[t.id, t.account, t.model_display_name, *totals([t.usage]), t.title] for t in found]
    total = ["Total", "", "", *totals(task.usage for task in found), ""]
    _print(["ID", "ACCOUNT", "MODEL", *_FIGURES, "TITLE"], rows, total, since)


def _print(headers: list[str], rows: list[list[str]], total: list[str], since: Timestamp) -> None:
    if rows:
        print_table(headers, [*rows, total], cut=["TITLE"], right=_FIGURES)
    else:
        remark(f"No agent has reported any usage since {local_time(since)}.")
