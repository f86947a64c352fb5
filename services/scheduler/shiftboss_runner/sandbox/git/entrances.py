"""A program that runs its arguments in a worktree's sandbox, for the runner's git to start."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.git.run import REDIRECTIONS, Git
from shiftboss_common.home import Home
from shiftboss_runner.host import worktree_files
from shiftboss_runner.sandbox import backends, files, variables
from shiftboss_runner.sandbox.git import lending, states, submodules
from shiftboss_runner.sandbox.spec import Request, Spec

_IN_DIRECTORY = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')
_SET_BY_GIT = (*REDIRECTIONS, "GIT_EXEC_PATH", "GIT_CONFIG_PARAMETERS")


async def entrance(
    request: Request, home: Home, inherited: Mapping[str, str], tokens: set[Path]
) -> Path:
    """Return the program. Its sandbox has no network, and none of an agent's log-ins."""
    # It is made again after each of the task's commands, which may have installed a tool.
    inputs = (
        lending.last_lent(request.private),
        await submodules.trusted(Git(request.top, request.variables)),
        sorted(request.variables),
        sorted(request.task.env),
        request.users_path,
        list(request.allowances.read_paths),
        sorted(map(str, tokens)),
    )
    file = request.private / "git" / "entrances" / states.digest(inputs)[:16]
    if file.exists():
        return file
    grant = await lending.prepare(request, refresh=False) + request.needs
    mounts = await asyncio.to_thread(files.prepare, request, grant, home, inherited, tokens)
    kept = variables.kept(request.variables, request.task.env)
    own = {"HOME": str(request.home), **grant.variables}
    spec = Spec(mounts, kept | own, ())
    backend = await asyncio.to_thread(backends.ready_for, spec, inherited, home)
    command, passed = backend(spec, _IN_DIRECTORY, "/")
    # Variables are inherited or unset, so that no value of the task's is stored.
    unset = sorted(
        {*os.environ, *request.variables, *_SET_BY_GIT} - (passed.keys() - {*_SET_BY_GIT})
    )
    given = {name: value for name, value in passed.items() if name in own or name not in kept}
    words = [
        shutil.which("env", path=os.defpath) or "/usr/bin/env",
        *(word for name in unset for word in ("-u", name)),
        *(f"{name}={value}" for name, value in given.items()),
        *command,
    ]
    script = f'#!/bin/sh\nexec {shlex.join(words)} "$(pwd -P)" "$@"\n'
    worktree_files.write(file, script, executable=True)
    return file
