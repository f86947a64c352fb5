"""Warns when a prompt names a file that is in the checkout, but that the task's worktree lacks."""

import os
import re
import shlex
import subprocess
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_cli.render.output import remark
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import encodable, listing, one_line
from shiftboss_runner.host import layouts

_GIT_SECONDS = 1
_MOST_NAMED = 3
_READ_CHARACTERS = 20_000
# Each worktree gets a copy of these, and of much that is hidden, such as the agents' settings.
_COPIED = re.compile(r"(^|/)(\.[^./]|(CLAUDE|AGENTS|GEMINI)\b|opencode\.json)")


def suggest_attach(task: Task, text: str, attached: Sequence[AttachedFile]) -> None:
    # An issue's text must not choose the files that a user is told to hand over.
    if task.checkout != CHECKOUT_WORKTREE or task.agent == "shell" or task.trigger.issue_url:
        return
    given = {file.name for file in attached}
    lacking = [
        path
        for path in _untracked_in(Path(task.directory), _plain(text[:_READ_CHARACTERS]))
        if one_line(path.name, 255) not in given and not _reaches_worktree(task, path)
    ][:_MOST_NAMED]
    if lacking:
        names = [encodable(os.path.relpath(path)) for path in lacking]
        flags = " ".join(f"--attach {shlex.quote(name)}" for name in names)
        remark(
            f"Git does not track {listing(names)}, so no worktree gets"
            f" {'them' if names[1:] else 'it'}. To give the agent a copy, use `{flags}` with"
            " `shiftboss send` or `shiftboss run`."
        )


def _untracked_in(directory: Path, text: str) -> Iterator[Path]:
    """Yield the untracked and ignored files that a text names. Yield none if git is slow."""
    try:
        listed = subprocess.run(
            ["git", "ls-files", "--others", "--directory", "-z", ":/"],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return
    found: dict[str, None] = {}
    for entry in map(os.fsdecode, filter(None, listed.split(b"\0"))):
        if entry.endswith("/"):  # Git names only the top of a folder that has nothing tracked.
            folder = re.escape(_plain(entry.lstrip("./")))
            rests = re.findall(rf"(?<![\w.-]){folder}([\w./@+-]*\w)", text)
            found |= dict.fromkeys(entry + rest for rest in rests)
        elif _names(text, _plain(Path(entry).name)):
            found[entry] = None
    for name in found:
        if not _COPIED.search(name) and os.path.isfile(directory / name):  # noqa: PTH113
            yield directory / name


def _names(text: str, name: str) -> bool:
    # A name without a dot, such as "notes", is more likely meant as a word.
    if "." not in name or name not in text:
        return False
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text))


def _reaches_worktree(task: Task, path: Path) -> bool:
    """Return whether the worktree has a file of that name, or the project has it copied there."""
    from shiftboss_runner.host import projects  # Slow to import, and rarely needed.

    top, project = layouts.locate(task.directory)
    relative = Path(os.path.relpath(path, top))
    if task.worktree and os.path.lexists(task.worktree / relative):
        return True
    try:
        patterns = projects.settings(project).copy
    except (InvalidArgument, OSError):  # The task reports that itself.
        return False
    names = (relative, *relative.parents[:-1])
    return any(name.match(glob.removeprefix("**/")) for name in names for glob in patterns)


def _plain(text: str) -> str:
    """Undo the differences between a name on disk and one that is typed, or dragged in."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\\ ", " ").split())
