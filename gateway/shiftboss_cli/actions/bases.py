"""Tells the user which branch new tasks start from, and warns of uncommitted changes."""

import contextlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import grpc

from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchCreateTasksRequest,
    BatchOutcome,
    GetTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from shiftboss_cli.actions.hints import suggest_init
from shiftboss_cli.actions.untracked_files import suggest_attach
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_client import Client
from shiftboss_common.contracts.task_defaults import asks_for_branch, with_defaults
from shiftboss_common.errors import Unavailable
from shiftboss_common.text.plain import counted

_STATUS_SECONDS = 1
_MOST_KINDS = 10
_IDS_NAMED = 5


def report_base(task: Task) -> None:
    if task.checkout != CHECKOUT_WORKTREE:
        return
    base = task.base or "the branch that its directory is then on"
    if task.branch:
        remark(f"Task {task.id} goes on with {task.branch}, in a worktree; its base is {base}.")
        return
    others = f" and any work of {tasks_named(task.after)}" if task.after else ""
    attempts = task.attempts.tasks
    who = f"Each of {tasks_named(attempts)}" if attempts else f"Task {task.id}"
    remark(f"{who} starts from {base}{others}, in a worktree of its own.")
    _warn_of_uncommitted(task)


def report_bases(
    client: Client, request: BatchCreateTasksRequest, outcomes: Sequence[BatchOutcome]
) -> None:
    """Print the bases of a batch. Its response has none, so fetch one task of each kind."""
    kinds: dict[tuple[str, str, bool], list[str]] = {}
    sent: dict[str, Task] = {}
    for outcome in outcomes:
        task = sent[outcome.id] = with_defaults(request.entries[outcome.entry], request.defaults)
        asked = task.checkout or asks_for_branch(task)
        if task.checkout != CHECKOUT_IN_PLACE and (asked or task.agent != "shell"):
            kinds.setdefault((task.directory, task.base, bool(asked)), []).append(outcome.id)
    wanted = [alike for (directory, *_), alike in kinds.items() if _is_in_repository(directory)]
    # The tasks are queued even if this fails.
    with contextlib.suppress(grpc.RpcError, Unavailable):
        for alike in wanted[:_MOST_KINDS]:
            task = client.scheduler.GetTask(GetTaskRequest(id=alike[0]), wait_for_ready=False)
            if task.base:
                few = len(alike) <= _IDS_NAMED
                which = tasks_named(alike) if few else counted(len(alike), "task")
                remark(f"The base of {which} is {task.base}, in {task.directory}.")
                _warn_of_uncommitted(task)
                prompts = "\n".join(sent[id].prompt for id in alike)
                suggest_attach(task, prompts, [f for id in alike for f in sent[id].attached_files])
            suggest_init(client.home, task)


def _is_in_repository(directory: str) -> bool:
    path = Path(directory)
    return any(os.path.lexists(folder / ".git") for folder in (path, *path.parents))


def _warn_of_uncommitted(task: Task) -> None:
    """Warn that worktrees do not get uncommitted changes. Skip that if git is slow or missing."""
    # The project's settings are read from the checkout, so they need no commit.
    paths = (":/", ":(top,exclude).shiftboss.toml")
    try:
        status = subprocess.run(
            ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", *paths],
            cwd=task.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_STATUS_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return
    count = sum(not line.startswith(b"#") for line in status)
    if count and f"# branch.head {task.base}".encode() in status:
        remark(
            f"Your checkout has {counted(count, 'uncommitted change')}, which no worktree gets;"
            " commit first, or use --in-place."
        )
