"""A task's environment variables and working directory."""

import os
from collections.abc import Mapping
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import REDIRECTIONS
from shiftboss_common.home import TOKEN_VARIABLES
from shiftboss_runner.host import opencode, ports
from shiftboss_runner.host.profiles import API_KEYS, Profile, level_of
from shiftboss_runner.keeper.contract import RUN_VARIABLE

_PROJECT_VARIABLE = "SHIFTBOSS_PROJECT_DIRECTORY"
_WAYLAND = {
    *("WAYLAND_DISPLAY", "WAYLAND_SOCKET", "XDG_SESSION_TYPE", "GDK_BACKEND", "QT_QPA_PLATFORM"),
    *("SDL_VIDEODRIVER", "MOZ_ENABLE_WAYLAND", "ELECTRON_OZONE_PLATFORM_HINT"),
}


def search_path(task: Task, inherited: Mapping[str, str]) -> str:
    return task.env.get("PATH") or task.submitter_path or inherited.get("PATH", os.defpath)


def working_directory(directory: str) -> str:
    path = Path(directory or Path.home())
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on some errors.
        problem = "is not a directory" if os.path.lexists(path) else "does not exist"
        raise FailedPrecondition(f"{path} {problem}; give the task a directory that exists.")
    if not os.access(path, os.X_OK):
        raise FailedPrecondition(f"The runner's user may not enter {path}; change its permissions.")
    return str(path)


def variables(
    assignment: Assignment,
    inherited: Mapping[str, str],
    profile: Profile | None = None,
    *,
    directory: str = "",
) -> dict[str, str]:
    """Return a run's environment.

    Inherited API keys would be billed, so an agent gets them only with `pass_api_key`.
    """
    task = assignment.task
    withheld = {*TOKEN_VARIABLES, "OLDPWD", _PROJECT_VARIABLE, *ports.VARIABLES}
    if task.worktree:
        withheld |= REDIRECTIONS  # These would point the task's git at the user's checkout.
    desktop = assignment.desktop
    screen = {"DISPLAY": desktop.display, "XAUTHORITY": desktop.xauthority}
    if desktop.display:
        withheld |= _WAYLAND  # These would open the task's windows on the user's own screen.
    if profile:
        withheld |= set(API_KEYS) - set(profile.api_keys if profile.pass_api_key else ())
    found = {
        **{name: value for name, value in inherited.items() if name not in withheld},
        "PATH": search_path(task, inherited),
        **(profile.env if profile else {}),
        **task.env,
        **(screen if desktop.display else {}),
        "PWD": working_directory(directory or task.directory),
        "SHIFTBOSS_TASK_ID": task.id,
        RUN_VARIABLE: assignment.run,
    }
    if task.worktree and assignment.repository:
        found[_PROJECT_VARIABLE] = assignment.repository
    if profile and profile.may_be(opencode.NAME):
        planning = task.plan_only and not assignment.handover.plan_approved
        found |= opencode.variables(found, level_of(task.access), planning=planning)
    return found
