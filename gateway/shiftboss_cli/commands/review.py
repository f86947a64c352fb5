from collections.abc import Sequence

import click

from shiftboss.scheduler.v1 import review_pb2
from shiftboss.scheduler.v1.review_pb2 import ListReviewsResponse, Review
from shiftboss_cli.actions import agent_reviews, triage
from shiftboss_cli.actions.merging import places_in_queue
from shiftboss_cli.actions.reviewing import apply_sequentially, tasks_by_id
from shiftboss_cli.actions.selection import place_options
from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark, styled
from shiftboss_cli.render.reviews import print_groups, print_review, print_stuck
from shiftboss_client import Client
from shiftboss_common.contracts import values
from shiftboss_common.contracts.review_summary import summary_lines
from shiftboss_common.text.plain import counted


@subcommand(
    "review",
    "shiftboss review",
    "shiftboss review -i --project .",
    "shiftboss review 3",
    "shiftboss review 3 --by codex",
)
@click.argument("ids", type=TEXT, nargs=-1)
@click.option(
    "-i",
    "--interactive",
    is_flag=True,
    help="Go through them one at a time: the diff, and then merge, comment, reject or skip.",
)
@click.option("--by", type=TEXT, metavar="AGENT", help="Have this agent review the tasks' work.")
@place_options
@pass_client
def command(
    client: Client,
    ids: tuple[str, ...],
    interactive: bool,
    by: str | None,
    workspace: str | None,
    project: str | None,
) -> None:
    """List the finished work that awaits you, or show some of it in full.

    It first looks for branches and pull requests that were merged elsewhere. A task is ready if it
    has no flag. It leaves this list once it is merged or archived, or its pull request is closed.
    """
    if ids and (workspace is not None or project is not None):
        raise click.UsageError("Give either ids or --workspace and --project, not both.")
    if interactive and (by is not None or wants_json()):
        raise click.UsageError("-i goes with neither --by nor --json.")
    if by is not None:
        _ask(client, ids, read_flag("--by", values.reference, by))
        return
    request = triage.request_for(client, workspace, project)
    problems = triage.refresh(client)
    reviews = [triage.get_review(client, id) for id in dict.fromkeys(ids)]
    reviews = reviews or triage.list_reviews(client, request)
    if wants_json():
        print_json(ListReviewsResponse(reviews=reviews))
    elif interactive:
        # Imported on demand, since it brings in all that shows a diff.
        from shiftboss_cli.actions.walkthrough import go_through

        triage.report_problems(problems)
        go_through(client, [one.task.id for one in reviews] if ids else _undecided(reviews))
        return
    elif ids:
        places = places_in_queue(client, [review.task for review in reviews])
        for review in reviews:
            print_review(review, places.get(review.task.id, ""))
            click.echo()
    else:
        summary = triage.read_summary(client, request)
        click.echo(styled("\n".join(summary_lines(summary))))
        print_groups(reviews)
        print_stuck(summary)
        remark(_what_next(reviews))
    triage.report_problems(problems)


def _ask(client: Client, ids: Sequence[str], agent: str) -> None:
    if not ids:
        raise click.UsageError("Give the ids of the tasks that --by is to review.")
    apply_sequentially(
        client,
        tasks_by_id(client, ids),
        lambda task: agent_reviews.request(client, task.id, agent),
        lambda before, after: None,
        chained=False,
    )


def _undecided(reviews: Sequence[Review]) -> list[str]:
    groups = (review_pb2.REVIEW_GROUP_NEEDS_A_LOOK, review_pb2.REVIEW_GROUP_READY)
    return [review.task.id for group in groups for review in reviews if review.group == group]


def _what_next(reviews: Sequence[Review]) -> str:
    if not reviews:
        return "Nothing awaits review."
    steps, ready = {}, sum(review.ready for review in reviews)
    if ready:
        steps["merge --ready"] = f"lands {counted(ready, 'task')}"
    if mendable := sum(review.ready_once_mended for review in reviews):
        steps["merge --ready --send-back"] = f"has agents mend {counted(mendable, 'conflict')} too"
    if undecided := _undecided(reviews):
        steps["review -i"] = "goes through the rest" if ready else "goes through them"
    steps[f"review {[*undecided, reviews[0].task.id][0]}"] = "shows one in full"
    width = max(map(len, steps))
    return "".join(f"\n  shiftboss {step:{width}}  # {what}" for step, what in steps.items())
