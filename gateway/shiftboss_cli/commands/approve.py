import sys
from functools import partial

import click

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.answering import Answers, asking_tasks, request_option, show_request
from shiftboss_cli.actions.prompts import choice, typed
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.approvals import PLAN, can_always_allow
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.verbatim import on_one_line


@subcommand("approve", "shiftboss approve 3", "shiftboss approve 3 --always", "shiftboss approve")
@click.argument("ids", type=TEXT, nargs=-1)
@click.option("--always", is_flag=True, help="Also allow this command or host in its project.")
@request_option
@pass_client
def command(client: Client, ids: tuple[str, ...], always: bool, request: str | None) -> None:
    """Grant what tasks ask, or go through all requests.

    It prints the command, the diff or the plan, and answers that one request. With no ids, on a
    terminal, it shows each open request and asks you.
    """
    answers = Answers(client, several=len(ids) != 1)
    if ids:
        answers.to_each(ids, request, partial(answers.approve, always=always))
    elif always or request is not None or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise click.UsageError(
            "Give the ids of the tasks, which `shiftboss ps --state needs-input` lists."
            " On a terminal, `shiftboss approve` alone goes through them."
        )
    else:
        _go_through(client, answers)


def _go_through(client: Client, answers: Answers) -> None:
    seen: set[str] = set()
    while True:
        # List again each time, since one "always" can answer many requests.
        asking = asking_tasks(client)
        if not (unseen := [task for task in asking if task.pending_approval.id not in seen]):
            break
        task = unseen[0]
        seen.add(task.pending_approval.id)
        remark(f"\n[{len(unseen):,} to go] {on_one_line(task.title)}")
        remark(on_one_line(f"{task.agent} in {task.directory}"))
        show_request(task)
        match _choice(task):
            case "yes" | "always" as word:
                answers.approve(task, always=word == "always")
            case "no":
                answers.deny(task, reason=typed("Why, or what to do instead (optional)"))
            case "quit":
                break
    left = len(asking)
    remark(f"\nStill open: {left:,}." if left else "No task needs input.")


def _choice(task: Task) -> str:
    approval = task.pending_approval
    words = ["yes", "no", *["always"] * can_always_allow(approval), "skip", "quit"]
    question = "Go on? No cancels the task." if approval.kind == PLAN else "Allow it?"
    return choice(question, words)
