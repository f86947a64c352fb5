from datetime import UTC, date, datetime, timedelta
from itertools import groupby, takewhile

import click

from shiftboss.scheduler.v1.agents_pb2 import ListDailyUsageRequest, ListDailyUsageResponse
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.tasks import list_tasks
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client, pages
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.spending import totals
from shiftboss_cli.render.table import print_table
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.times import from_timestamp

_FIGURES = ("TOKENS IN", "TOKENS OUT", "COST")


@subcommand("usage", "shiftboss usage", "shiftboss usage --tasks --days 1")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    default=7,
    show_default=True,
    metavar="N",
    help="How many days to cover, today included.",
)
@click.option("--tasks", is_flag=True, help="List the tasks of those days, each with all it used.")
@pass_client
def command(client: Client, days: int, tasks: bool) -> None:
    """Show tokens and cost, by day and account or by task.

    The figures are the agents' own. A dash stands for a cost that the agent does not report.
    """
    first = datetime.now(UTC).astimezone().date() - timedelta(days=days - 1)
    (_by_task if tasks else _by_day)(client, first)


def _by_day(client: Client, first: date) -> None:
    every = pages(client.agents.ListDailyUsage, ListDailyUsageRequest())
    entries = (entry for page in every for entry in page.daily_usage)
    found = list(takewhile(lambda entry: entry.date >= first.isoformat(), entries))
    if wants_json():
        print_json(ListDailyUsageResponse(daily_usage=found))
        return
    rows = []
    for day, group in groupby(found, lambda entry: entry.date):
        of_day = list(group)
        rows += [[day, entry.account, *totals([entry])] for entry in of_day]
        if 1 < len(of_day) < len(found):
            rows.append([day, "(all)", *totals(of_day)])
    _print(["DAY", "ACCOUNT", *_FIGURES], rows, ["Total", "", *totals(found)], first)


def _by_task(client: Client, first: date) -> None:
    def counts(task: Task) -> bool:
        recent = from_timestamp(task.end_time).astimezone().date() >= first
        return bool(task.usage.ListFields()) and (recent or task.state not in ENDED)

    everything = ListTasksRequest(show_archived=True, show_orchestrators=True)
    found = list(filter(counts, list_tasks(client, everything)))
    if wants_json():
        print_json(ListTasksResponse(tasks=found, total_size=len(found)))
        return
    rows = [[t.id, t.account, t.model_display_name, *totals([t.usage]), t.title] for t in found]
    total = ["Total", "", "", *totals(task.usage for task in found), ""]
    _print(["ID", "ACCOUNT", "MODEL", *_FIGURES, "TITLE"], rows, total, first)


def _print(headers: list[str], rows: list[list[str]], total: list[str], first: date) -> None:
    if rows:
        print_table(headers, [*rows, total], cut=["TITLE"], right=_FIGURES)
    else:
        remark(f"No agent has reported any usage since {first}.")
