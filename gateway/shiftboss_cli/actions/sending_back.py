"""Handles a merge conflict: sends the task back to its agent, or prints the manual steps."""

import shlex
import sys
import termios

import click

from shiftboss.scheduler.v1.review_pb2 import SendBackTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import full_stop, remark
from shiftboss_cli.render.tasks import describe_status
from shiftboss_common.contracts.conflicts import git_steps, is_published
from shiftboss_common.text.plain import plain


def handle_conflict(client: Client, task: Task, *, send_back: bool) -> None:
    what = f"merge {task.base}" if is_published(task) else f"rebase on {task.base}"
    if task.agent == "shell":
        remark(_by_hand(task))
    elif send_back or _agrees(f"Send task {task.id} back to {what}?"):
        request = SendBackTaskRequest(id=task.id)
        task = client.reviews.SendBackTask(request)
        remark(full_stop(f"Task {task.id} is sent back to {what}, and {describe_status(task)}"))
        remark(f"Then: shiftboss wait {task.id} && shiftboss merge {task.id}")
    else:
        remark(f"To have its agent {what}: shiftboss merge {task.id} --send-back")


def _agrees(question: str) -> bool:
    if wants_json() or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard keys pressed during the merge.
    return click.confirm(plain(question), err=True)


def _by_hand(task: Task) -> str:
    begin, go_on = git_steps(task)
    enter = f"cd {shlex.quote(task.worktree)}"
    if not task.worktree:
        enter = f"shiftboss unarchive {task.id}  # Then go to the worktree that it names."
    steps = (enter, begin, "# Resolve the conflicts, and `git add` the files.", go_on)
    lines = "".join(f"\n  {step}" for step in (*steps, f"shiftboss merge {task.id}"))
    return f"Task {task.id} is a command, with no agent to send it back to. By hand:{lines}"
