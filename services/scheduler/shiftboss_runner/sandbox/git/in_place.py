"""What a task that works in the user's own directory finds there, and what it may leave there."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftboss_common.home import Home, write_private
from shiftboss_runner.host import project_trust, projects
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.git import harmless, loans, nested, settings
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.renames import Renames
from shiftboss_runner.sandbox.git.settings import Setting
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.spec import Mount, Request

_MAX_LENT = 32  # Each adds to the time of a start.
_MOST_NAMED = 20
_FILE = "git/in-place.json"
_START = "git/in-place-start.json"
_FINDS_TEMPLATE = re.compile(
    r"HOME|XDG_CONFIG_HOME|GIT_TEMPLATE_DIR|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)"
)


@dataclass(frozen=True)
class Found:
    """The repositories in the directory before the run, as paths from its top."""

    lent: list[str]
    others: list[str]  # A sandbox can only read their git folders.
    # Each one's .shiftboss.toml, whose set_up would run unconfined for a later shell task.
    project_files: list[str]
    absent: list[str]  # Those that do not exist.
    identities: list[list[int]]

    @classmethod
    def read(cls, private: Path) -> "Found | None":
        file = private / _FILE
        return cls(**json.loads(file.read_bytes())) if file.exists() else None


@dataclass(frozen=True)
class _Start:
    home: str
    variables: dict[str, str]  # With which the user's `git init` finds its template.
    writable: list[str]  # The folders that hold all that the task could write.


async def find(top: Path, private: Path) -> Found:
    """Look for the repositories only once, before the task can add any."""
    if found := Found.read(private):
        return found
    found, commons = Found([], [], [], [], []), set()
    for folder in await asyncio.to_thread(lambda: dict.fromkeys((top, *nested.find(top)))):
        path = "" if folder == top else str(folder.relative_to(top))
        folders = None if (folder / ".git").is_symlink() else loans.git_folders(folder)
        if folders and folders[1] not in commons and len(found.lent) < _MAX_LENT:
            found.lent.append(path)
            commons.add(folders[1])
        elif os.path.lexists(folder / ".git"):
            found.others.append(path)
        found.identities.extend(filter(None, [_identity(folder)]))
        file = str(Path(path, projects.FILE))
        (found.project_files if os.path.lexists(top / file) else found.absent).append(file)
    (private / _FILE).parent.mkdir(parents=True, exist_ok=True)
    write_private(private / _FILE, json.dumps(asdict(found)).encode())
    return found


async def note_what_git_runs(loan: Loan, found: Sequence[Setting]) -> None:
    """Record the settings and hooks among the checkout's files, before the task can change them."""
    hooks = Path(os.path.normpath(loan.top / settings.last(found, "core.hookspath")))
    paths = [path for path in (hooks, *_included(found)) if _is_among_files(path, loan)]
    loan.record.absent = [str(path.relative_to(loan.top)) for path in paths if not path.exists()]
    if hooks in paths and hooks.is_dir():
        name = str(hooks.relative_to(loan.top))
        # No change would be noticed in an untracked folder, such as husky's.
        if not (await loan.real_git()("ls-files", "--", f":(literal){name}")).stdout:
            shutil.copytree(hooks, loan.folder / "hooks", symlinks=True)
            loan.record.covered_hooks = name


def mounts(loan: Loan, found: Sequence[Setting]) -> Iterator[Mount]:
    if name := loan.record.covered_hooks:
        copy = Mount(loan.top / name, loan.folder / "hooks", writable=True)
        yield Mount.of(copy.path) if macos.is_here() else copy
    for file in _included(found):
        if (
            _is_among_files(file, loan)
            and str(file.relative_to(loan.top)) not in loan.record.absent
        ):
            yield Mount.of(file)


def begin(request: Request, home: Home, search_path: str) -> None:
    """Record what `settle` needs, before the task's first command."""
    found, top = Found.read(request.private), request.top.resolve()
    assert found is not None
    files = (top / name for name in (*found.project_files, *found.absent))
    project_trust.watch(home, request.private, files)
    variables = {k: v for k, v in request.variables.items() if _FINDS_TEMPLATE.fullmatch(k)}
    allowed = (request.home / name.removeprefix("~/") for name in request.allowances.write_paths)
    writable = [str(path.resolve()) for path in (top, home.path, *allowed)]
    record = _Start(str(home.path), variables | {"PATH": search_path}, writable)
    write_private(request.private / _START, json.dumps(asdict(record)).encode())


async def settle(top: Path, private: Path, found: Found, lent: Sequence[Loan]) -> list[str]:
    """Disable what is new and could run the task's code outside a sandbox. Return notes."""
    start = _Start(**json.loads((private / _START).read_bytes()))
    home, renames = Home(Path(start.home)), Renames(top)
    notes = project_trust.end_watch(home, private)
    known = [top / path for path in (*found.lent, *found.others)]
    lent = [loan for loan in lent if loan.top in known]
    new = await nested.new_repositories(top, lent, known)
    new = [folder for folder in new if _identity(folder) not in found.identities]  # Only moved.
    absent = [loan.top / name for loan in lent for name in loan.record.absent]
    if not (new or any(map(os.path.lexists, absent))):
        return notes
    with tempfile.TemporaryDirectory(dir=private / "git") as folder:
        stock = await harmless.Stock.make(Path(folder), start.variables)
        disarming = nested.Disarming(renames, lent, stock, [*map(Path, start.writable)])
        for path in absent:
            await _disarm_new(disarming, path)
        await disarming.repositories(new, known)
    if renames.paths:
        names = [str(path.relative_to(top)) for path in renames.paths]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        undo = renames.write_undo_script(home.folder(project_trust.FOLDER))
        notes.append(
            f"Either you or the task made hooks or settings in {top} that could make your git run"
            f" code. They were renamed to end in {renames.suffix}. If they are yours, `{undo}`"
            f" restores them: {', '.join(names[:_MOST_NAMED])}{more}."
        )
    return notes


async def _disarm_new(disarming: nested.Disarming, path: Path) -> None:
    """Handle a folder of hooks, or an included file, that was absent before the run."""
    renames = disarming.renames
    # The task may have made a link of any folder on the way.
    inside = (part for part in (*reversed(path.parents), path) if renames.top in part.parents)
    if link := next(filter(Path.is_symlink, inside), None):
        renames.add(link)
    elif not path.is_dir():
        await disarming.settings(path)
    elif not harmless.is_husky(path):
        disarming.hooks(path)


def _identity(checkout: Path) -> list[int] | None:
    """Return what a repository keeps when it is moved. No task can forge a file's ctime."""
    own = Folder(checkout)
    folder, config = own.status(".git"), own.status(".git/config")
    return [folder.st_ino, config.st_ino, config.st_ctime_ns] if folder and config else None


def _included(found: Sequence[Setting]) -> set[Path]:
    named = (
        one.file.parent / os.path.expanduser(one.value)  # noqa: PTH111
        for one in found
        if one.file and re.fullmatch(r"include(if\..*)?\.path", one.key)
    )
    return {Path(os.path.normpath(path)) for path in named}


def _is_among_files(path: Path, loan: Loan) -> bool:
    is_inside = loan.top in path.parents and not path.is_relative_to(loan.common)
    return is_inside and Path(os.path.realpath(path)) == path
