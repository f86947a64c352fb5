"""Chooses the .shiftboss.toml that governs merges into a base.

The project's checkout may be on any branch, and a task must not choose its own check. So the file
is the user's or the base's, and never that of the work that is to land.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.repos.work import Work, base_tips

# In a mirror's git configuration: the branch that the project's own checkout is on.
CHECKED_OUT = "shiftboss.checkedOut"


async def read(git: Git, work: Work, users: Callable[[], ProjectFile] | None = None) -> ProjectFile:
    """`users` reads the user's file, for a caller that is to run its commands."""
    users = users or partial(projects.settings, work.repository)
    base, file, checkout = work.task.base, projects.settings_file(work.repository), work.checkout
    branch = (await git("config", CHECKED_OUT, check=False)).text
    branch = branch or await git.at(checkout).current_branch()
    # A file beside a bare repository belongs to no branch.
    if (branch != base and file.parent == checkout) or not file.exists():
        return await _committed(git, base) or users()
    own = users()
    if not own.check and (committed := await _committed(git, base)):
        return replace(own, check=committed.check)
    return own


async def _committed(git: Git, base: str) -> ProjectFile | None:
    if not (tips := await base_tips(git, base)):
        return None
    name = f"{tips[0]}:{projects.FILE}\n".encode()
    found = await git("cat-file", "--batch=%(objecttype)", "--follow-symlinks", input=name)
    kind, _, content = found.stdout.removesuffix(b"\n").partition(b"\n")
    return projects.parse(content, f"{projects.FILE} on {base}") if kind == b"blob" else None
