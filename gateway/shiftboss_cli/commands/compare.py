from collections.abc import Sequence

import click

from shiftboss.scheduler.v1.review_pb2 import CompareAttemptsRequest, Review
from shiftboss_cli.actions import agent_reviews
from shiftboss_cli.actions.diffs import Diff, show_diff
from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand, wants_json
from shiftboss_cli.render.merges import short_commit
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.reviews import status_cell
from shiftboss_cli.render.spending import cost_of
from shiftboss_cli.render.table import Cell, print_facts, print_table
from shiftboss_cli.render.tasks import state_cell
from shiftboss_cli.render.work import check_outcome, work_in_brief
from shiftboss_client import Client
from shiftboss_common.contracts import values
from shiftboss_common.contracts.flags import summarised
from shiftboss_common.contracts.task_states import is_archived, is_merged
from shiftboss_common.text.units import format_duration


@subcommand(
    "compare", "shiftboss compare 7", "shiftboss compare 7 9", "shiftboss compare 7 --by codex"
)
@click.argument("id", type=TEXT)
@click.argument("other", type=TEXT, required=False)
@click.option("--by", type=TEXT, metavar="AGENT", help="Have this agent rank the attempts.")
@pass_client
def command(client: Client, id: str, other: str | None, by: str | None) -> None:
    """Put the attempts of `run --each` side by side.

    ID is any of them. With OTHER, it also shows the diff from the work of ID to that of OTHER.
    """
    if other is not None and (by is not None or wants_json()):
        raise click.UsageError("OTHER goes with neither --by nor --json; `diff --against` does.")
    if by is not None:
        task = agent_reviews.request(client, id, read_flag("--by", values.reference, by), rank=True)
        if wants_json():
            print_json(task)
        return
    compared = client.reviews.CompareAttempts(CompareAttemptsRequest(id=id))
    if wants_json():
        print_json(compared)
        return
    _print_attempts(compared.reviews)
    if other is not None:
        click.echo()
        show_diff(client, Diff(client, other, against=id))


def _print_attempts(reviews: Sequence[Review]) -> None:
    headers = ["ID", "AGENT", "STATE", "CHECK", "CHANGES", "TIME", "TOKENS", "COST", "VERDICT"]
    figures = ["TIME", "TOKENS", "COST"]
    print_table(headers, list(map(_row, reviews)), wrap="VERDICT", right=figures)
    tasks = [review.task for review in reviews]
    ranked = sorted((task for task in tasks if task.attempts.rank), key=lambda t: t.attempts.rank)
    if ranked:
        click.echo()
        places = enumerate(ranked, 1)
        print_facts(
            {f"{n}. Task {task.id}": task.attempts.rank_reason or "-" for n, task in places}
        )
    elif cause := max(task.attempts.rank_reason for task in tasks):
        remark(f"They were not ranked: {cause}")
    starts = {task.changes.start_commit for task in tasks} - {""}
    if len(starts) > 1:
        remark(f"Their changes are counted from {', '.join(sorted(map(short_commit, starts)))}.")


def _row(review: Review) -> list[str | Cell]:
    task, verdict = review.task, status_cell(review)
    if review.ready:
        verdict = Cell("ready", "green")
    elif is_archived(task) and not is_merged(task):
        verdict = Cell("; ".join(filter(None, ("archived", summarised(review.flags)))))
    tokens = task.usage.input_tokens + task.usage.output_tokens
    return [
        task.id,
        " ".join(filter(None, (task.agent, task.model_display_name))),
        state_cell(task),
        check_outcome(task) or "-",
        work_in_brief(task) or "-",
        format_duration(task.run_duration.ToTimedelta()) if task.HasField("run_duration") else "-",
        f"{tokens:,}" if tokens else "-",
        cost_of(task.usage) or "-",
        verdict,
    ]
