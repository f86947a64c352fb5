"""Points the user to `shiftboss init`, once for each project."""

import contextlib
import hashlib
import os

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_common.home import Home
from shiftboss_runner.host import layouts


def suggest_init(home: Home, task: Task) -> None:
    # The field is unset if no runner could read the project's file yet.
    if task.agent == "shell" or task.check or not task.HasField("check") or not task.directory:
        return
    checkout, project = layouts.locate(task.directory)
    if checkout is None:
        return
    # The task is queued, so neither an existing marker nor a home that is read-only is an error.
    with contextlib.suppress(OSError):
        name = hashlib.sha256(os.fsencode(project)).hexdigest()
        (home.folder("hints") / name).touch(exist_ok=False)
        remark(
            f"{project} has no check, so nothing tests an agent's work; `shiftboss init` there"
            " finds one."
        )
