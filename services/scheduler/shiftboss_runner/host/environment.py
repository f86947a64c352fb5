"""A task's environment variables and working directory."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import REDIRECTIONS
from shiftboss_common.home import TOKEN_VARIABLES
from shiftboss_common.text.plain import encodable, listing
from shiftboss_common.text.units import MIB
from shiftboss_runner.host import (
    accounts,
    codex,
    interpreters,
    layouts,
    opencode,
    ports,
    projects,
    search_paths,
    worktree_files,
)
from shiftboss_runner.host.counterparts import Counterparts
from shiftboss_runner.host.profiles import API_KEYS, Profile, level_of
from shiftboss_runner.keeper.contract import RUN_VARIABLE

_PROJECT_VARIABLE = "SHIFTBOSS_PROJECT_DIRECTORY"
_WAYLAND = {
    *("WAYLAND_DISPLAY", "WAYLAND_SOCKET", "XDG_SESSION_TYPE", "GDK_BACKEND", "QT_QPA_PLATFORM"),
    *("SDL_VIDEODRIVER", "MOZ_ENABLE_WAYLAND", "ELECTRON_OZONE_PLATFORM_HINT"),
}
# The state of the shell that started the runner, from which a tool would restore that shell's PATH.
_SHELL_STATE = {
    *("DIRENV_DIFF", "DIRENV_DIR", "DIRENV_FILE", "DIRENV_WATCHES", "_OLD_VIRTUAL_PATH"),
    *("__MISE_DIFF", "__MISE_ORIG_PATH", "__MISE_SESSION", "VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT"),
    *("POETRY_ACTIVE", "PIPENV_ACTIVE"),
}
# Where a build writes. Shared with the checkout, each would run or overwrite the other's build.
_BUILD_FOLDERS = (
    *("UV_PROJECT_ENVIRONMENT", "CARGO_TARGET_DIR"),
    *("CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"),
)
# These choose which code runs, so they lead to the worktree even if the user gave them to the task.
_CODE_LOCATIONS = {
    *("PYTHONPATH", "MYPYPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "NODE_PATH", "GOWORK", "GOPATH"),
    *("CLASSPATH", "PERL5LIB", "RUBYLIB", "BUNDLE_GEMFILE", "LD_LIBRARY_PATH", *_BUILD_FOLDERS),
}
# These hold log-ins and settings, and no code of the project's, wherever they are.
_USERS_OWN = (
    *("HOME", "SHELL", "TMPDIR", "XDG_", "SSH_", "GNUPGHOME", "GIT_CONFIG_GLOBAL", "SHIFTBOSS_"),
    *("XAUTHORITY", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "GH_CONFIG_DIR"),
    *("COPILOT_HOME", "QWEN_HOME", "VIBE_HOME"),
)
# Left to set-up or the build, as a copy of what these name would be the checkout's code.
_NOT_SUPPLIED = {"PATH", *_SHELL_STATE, *_CODE_LOCATIONS} - {"GOWORK"}
_MAX_SUPPLIED_BYTES = 10 * MIB
_FIND_ON_PATH = b"#!/usr/bin/env "


def search_path(task: Task, inherited: Mapping[str, str]) -> str:
    return task.env.get("PATH") or task.submitter_path or inherited.get("PATH", os.defpath)


def working_directory(directory: str) -> str:
    path = Path(directory or "~").expanduser()
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on some errors.
        problem = "is not a directory" if os.path.lexists(path) else "does not exist"
        raise FailedPrecondition(f"{path} {problem}; give the task a directory that exists.")
    if not os.access(path, os.X_OK):
        raise FailedPrecondition(f"The runner's user may not enter {path}; change its permissions.")
    return str(path)


def prepare(assignment: Assignment, inherited: Mapping[str, str]) -> None:
    """Make the files that a worktree's `variables` refer to. This blocks, as it starts programs."""
    project = project_of(assignment)
    worktree_files.write(_project_file(assignment), str(project))
    users = {**inherited, **assignment.task.env, "PATH": search_path(assignment.task, inherited)}
    search_paths.prepare(users, _counterparts(assignment, inherited), layouts.checkout(project))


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
        inherited = accounts.inheritable(profile, inherited)
        withheld |= set(API_KEYS) - set(profile.api_keys if profile.pass_api_key else ())
    kept = {name: value for name, value in inherited.items() if name not in withheld}
    given = {"PATH": search_path(task, inherited), **(profile.env if profile else {}), **task.env}
    found = {
        **(_in_worktree(assignment, kept, given) if task.worktree else kept | given),
        **(screen if desktop.display else {}),
        "PWD": working_directory(directory or task.directory),
        "SHIFTBOSS_TASK_ID": task.id,
        RUN_VARIABLE: assignment.run,
    }
    if task.worktree:
        found |= worktree_settings.variables(Path(task.worktree), found)
    if profile and profile.added:
        found = accounts.with_own_folder(profile.added, found)
    if profile and profile.may_be(codex.NAME):
        found |= codex.variables(found)
    if profile and profile.may_be(opencode.NAME):
        planning = task.plan_only and not assignment.handover.plan_approved
        found |= opencode.variables(
            found, level_of(task.access), planning=planning, runs_unasked=profile.runs_unasked
        )
    return found


def named_files(assignment: Assignment, inherited: Mapping[str, str]) -> dict[Path, set[str]]:
    """Return, by checkout, the files such as keys whose paths `variables` moves to the worktree."""
    counterparts = _counterparts(assignment, inherited)
    found: dict[Path, set[str]] = {}
    for name, value in inherited.items():
        if not (
            name in _NOT_SUPPLIED or name in assignment.task.env or name.startswith(_USERS_OWN)
        ):
            for top, path in counterparts.replaced_in(value):
                if _is_small_data(top, path):
                    found.setdefault(top, set()).add(str(path))
    return found


def advice(assignment: Assignment, inherited: Mapping[str, str]) -> str:
    """Return what a failed command may have lacked in its worktree, and the way out, or ""."""
    if not assignment.task.worktree:
        return ""
    path = search_path(assignment.task, inherited)
    if not (folders := search_paths.missing(path, _counterparts(assignment, inherited))):
        return ""
    return encodable(
        f"Your PATH has {listing(folders)}, which the worktree lacks. If that is the cause,"
        " `shiftboss init` finds a set_up command that makes it."
    )


def with_interpreter(command: list[str], path: str, users_path: str) -> list[str]:
    """Put a script's interpreter before it, if only the user's own PATH has that.

    An agent that is installed in the checkout may need a Node.js that is installed there too.
    """
    try:
        with Path(command[0]).open("rb") as file:
            first = file.readline(200)
    except OSError:  # Starting it meets the same error, and reports it.
        return command
    name = os.fsdecode(first.removeprefix(_FIND_ON_PATH).strip())
    if not first.startswith(_FIND_ON_PATH) or shutil.which(name, path=path):
        return command
    return [found, *command] if (found := shutil.which(name, path=users_path)) else command


def _in_worktree(
    assignment: Assignment, inherited: Mapping[str, str], given: Mapping[str, str]
) -> dict[str, str]:
    """Return the inherited and the given variables, with none leading to another checkout."""
    counterparts = _counterparts(assignment, inherited)
    found = {
        name: value if name.startswith(_USERS_OWN) else counterparts.in_value(value)
        for name, value in inherited.items()
        if name not in (*_SHELL_STATE, "PATH")
    }
    for name in _BUILD_FOLDERS:
        if (folder := Path(found.get(name, ""))).is_absolute() and (
            not folder.is_relative_to(counterparts.worktree)
        ):
            del found[name]
    path = search_paths.translated(given["PATH"], counterparts)
    # Installers write to this one if no virtual environment is active, even if it is another's.
    conda = found.get("CONDA_PREFIX", "")
    if not (f"{conda}/bin" in path.split(os.pathsep) and os.path.lexists(conda)):
        found.pop("CONDA_PREFIX", None)
    for name, value in given.items():
        found[name] = counterparts.in_value(value) if name in _CODE_LOCATIONS else value
    if active := search_paths.virtual_environment(given["PATH"], counterparts):
        found["VIRTUAL_ENV"] = active
    own = {"PATH": path, _PROJECT_VARIABLE: str(layouts.checkout(project_of(assignment)))}
    return ports.variables(ports.recorded(counterparts.worktree)) | found | own


def _is_small_data(top: Path, path: Path) -> bool:
    """Return whether a file is small and readable, and no program or part of a package."""
    file = top / path
    if not os.access(file, os.R_OK) or os.access(file, os.X_OK) or not file.is_file():
        return False
    in_environment = any(interpreters.is_environment(top / up) for up in path.parents[:-1])
    is_installed = in_environment or "node_modules" in path.parts
    return not is_installed and file.stat().st_size <= _MAX_SUPPLIED_BYTES


def project_of(assignment: Assignment) -> Path:
    if assignment.repository:
        return Path(assignment.repository)
    # For `attach`. With --separate-git-dir, nothing in git leads from a worktree to the checkout.
    if (file := _project_file(assignment)).exists():
        return Path(os.fsdecode(file.read_bytes()))
    return projects.project_directory(assignment.task.worktree)


def _project_file(assignment: Assignment) -> Path:
    return worktree_files.folder(Path(assignment.task.worktree)) / "project"


def _counterparts(assignment: Assignment, inherited: Mapping[str, str]) -> Counterparts:
    worktree = Path(assignment.task.worktree)
    return Counterparts(project_of(assignment), worktree, inherited.get("HOME", ""))
