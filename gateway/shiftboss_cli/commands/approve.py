import sys
from functools import partial

import click

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.answering import Answers, asking_tasks, request_option, show_request
from shiftboss_cli.actions.prompts import can_ask, choice, typed
from shiftboss_cli.actions.questions import ask_for_answers
from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_cli.render.approvals import PLAN, can_always_allow
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_client import Client
from shiftboss_common.contracts.questions import QUESTION


@subcommand(
    "approve",
    "shiftboss approve 3",
    "shiftboss approve 3 --always",
    'shiftboss approve 3 --answer 2 --answer "port 8080"',
    "shiftboss approve",
)
@click.argument("ids", type=TEXT, nargs=-1)
@click.option("--always", is_flag=True, help="Also allow this command or host in its project.")
@click.option(
    "--answer",
    "texts",
    type=TEXT,
    multiple=True,
    help='Once for each question: a choice\'s number or label, "1,3" for several, "2: a note",'
    ' your own words, or "" to skip.',
)
@request_option
@pass_client
def command(
    client: Client, ids: tuple[str, ...], always: bool, texts: tuple[str, ...], request: str | None
) -> None:
    """Grant or answer what tasks ask, or go through all requests.

    It prints the command, the diff, the plan or the questions, and answers that one request. A
    question needs --answer, or a terminal to ask you on. With no ids, on a terminal, it shows each
    open request and asks you.
    """
    answers = Answers(client, several=len(ids) != 1)
    if texts:
        if always or len(ids) != 1:
            raise click.UsageError("--answer is for one request; give one id, and no --always.")
        answers.to_each(ids, request, partial(answers.answer_as_typed, texts=texts))
    elif ids:
        answers.to_each(ids, request, partial(_approve_or_ask, answers, always))
    elif always or request is not None or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise click.UsageError(
            "Give the ids of the tasks, which `shiftboss ps --state needs-input` lists."
            " On a terminal, `shiftboss approve` alone goes through them."
        )
    else:
        _go_through(client, answers)


def _approve_or_ask(answers: Answers, always: bool, task: Task) -> None:
    if task.pending_approval.questions and can_ask() and not always:
        _ask(answers, task)
    else:
        answers.approve(task, always=always)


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
            case "answer":
                _ask(answers, task)
            case "no":
                answers.deny(task, reason=typed("Why, or what to do instead (optional)"))
            case "quit":
                break
    left = len(asking)
    remark(f"\nStill open: {left:,}." if left else "No task needs input.")


def _ask(answers: Answers, task: Task) -> None:
    if given := ask_for_answers(task.pending_approval.questions):
        answers.answer(task, given)
    else:
        remark(f"Nothing was sent, and task {task.id} still waits.")


def _choice(task: Task) -> str:
    approval = task.pending_approval
    if approval.questions:
        question = "Answer it?" + " No lets the agent decide." * (approval.kind == QUESTION)
        return choice(question, ["answer", "no", "skip", "quit"])
    words = ["yes", "no", *["always"] * can_always_allow(approval), "skip", "quit"]
    question = "Go on? No cancels the task." if approval.kind == PLAN else "Allow it?"
    return choice(question, words)
