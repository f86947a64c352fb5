"""Syncs what a project needs besides its commits: git's settings, and untracked files.

Each is sent as a commit that is made in a temporary repository, so that no secret enters the user's
own.
"""

import asyncio
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_common.text.units import KIB, MIB, format_size
from shiftboss_runner.host import projects
from shiftboss_runner.repos import base_settings
from shiftboss_runner.repos.equipping import git_settings, hook_files
from shiftboss_runner.repos.supplied import copies
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.sync.transfers import CannotTravel, Transfer

MAX_FILES_BYTES = 64 * MIB
INCLUDED = "shiftboss-config"  # The file that a mirror's configuration includes.
_MAX_HOOK_BYTES = 256 * KIB
_URL = re.compile(r"([\w+.-]+)://(?:([^/?#]*)@)?([^@?#]*)(?:[?#][^@]*)?")
_REMOTES = ("origin", "upstream")


@dataclass(frozen=True)
class Settings:
    config: dict[str, str] = field(default_factory=dict)
    excludes: str = ""
    hooks: dict[str, str] = field(default_factory=dict)
    base: str = ""  # For a task that names none.
    inside: str = ""  # The project's directory, from the top of its repository.
    taken_names: list[str] = field(default_factory=list)  # Names that a new branch must avoid.

    @classmethod
    async def read(cls, git: Git, commit: str) -> "Settings":
        message = (await git("cat-file", "commit", commit)).text.partition("\n\n")[2]
        known = cls.__dataclass_fields__  # The project's own machine may run a newer Shiftboss.
        return cls(**{k: v for k, v in json.loads(message).items() if k in known})


def without_credentials(url: str) -> str:
    """Remove the credentials from a URL. Return "" if they cannot be separated safely."""
    if match := _URL.fullmatch(url):
        scheme, user, rest = match.groups("")
        # Over HTTP a token often stands in the user's place.
        name = user.partition(":")[0] if "ssh" in scheme else ""
        return f"{scheme}://{name}{'@' * bool(name)}{rest}"
    # What is left is a path, ssh's short form, or the input of a helper program.
    return "" if re.search(r"://|^[\w+.-]+::|:.*@", url) else url


async def pack(git: Git, view: Git, work: Work) -> dict[str, str]:
    """Make the commits `files` and `settings` in the view. The same content gives the same ids."""
    project = projects.settings(work.repository)
    paths = await copies.all_of(git, project.copy) if project.copies_travel else set()
    checkout = work.checkout
    paths |= await hook_files.to_send(git.at(checkout))
    files = {path: checkout / path for path in paths}
    files[projects.FILE] = projects.settings_file(work.repository)
    view = view.as_shiftboss().with_fixed_dates()
    empty = (await view("write-tree")).text
    settings = json.dumps(asdict(await _settings(git, work, project.base)))
    return {
        "files": await view.commit(await _tree(view, checkout, files), [], "Files\n"),
        "settings": await view.commit(empty, [], settings),
    }


async def check_trusted(transfer: Transfer, view: Git, files: str) -> None:
    """Keep unconfirmed commands here, since all the project's tasks share the commit `files`."""
    found = await view("cat-file", "blob", f"{files}:{projects.FILE}", check=False)
    try:
        transfer.repos.check_trusted(transfer.work, projects.parse(found.stdout, projects.FILE))
    except FailedPrecondition as error:
        raise CannotTravel(str(error)) from None


async def put_files(git: Git, commit: str) -> None:
    """Check out the local files in a mirror.

    A separate index keeps them untracked, and removes those that are missing from `commit`.
    """
    own = Git(git.directory, git.env, git.directory / ".git/shiftboss-files")
    (git.directory / ".git/shiftboss-files.lock").unlink(missing_ok=True)
    await own("-c", "core.autocrlf=false", "read-tree", "--reset", "-u", commit)


async def put_settings(git: Git, settings: Settings, former: Settings, scratch: Path) -> None:
    folder, draft = git.directory / ".git", scratch / INCLUDED
    draft.touch()
    for key, value in settings.config.items():
        await git("config", "--file", str(draft), "--", key, value)
    write_private(folder / INCLUDED, draft.read_bytes())
    for name in ("info", "hooks"):
        (folder / name).mkdir(exist_ok=True)
    write_private(folder / "info/exclude", os.fsencode(settings.excludes))
    for name in {*former.hooks, *settings.hooks}:
        hook = folder / "hooks" / Path(name).name
        if name in settings.hooks:
            write_private(hook, os.fsencode(settings.hooks[name]))
            hook.chmod(0o700)
        else:
            hook.unlink(missing_ok=True)


async def _tree(view: Git, project: Path, files: dict[str, Path]) -> str:
    sizes = await asyncio.to_thread(_sizes, files)
    if (total := sum(sizes.values())) > MAX_FILES_BYTES:
        raise CannotTravel(
            f"The files that copies_travel sends from {project} come to {format_size(total)}, and"
            f" {format_size(MAX_FILES_BYTES)} is the most; have set_up make the large ones."
        )
    if sizes:
        listed = b"".join(bytes(files[path]) + b"\n" for path in sizes)
        ids = await view("hash-object", "-w", "--no-filters", "--stdin-paths", input=listed)
        entries = (
            f"{100755 if os.access(files[path], os.X_OK) else 100644} {id}\t{path}\0"
            for path, id in zip(sizes, ids.text.split(), strict=True)
        )
        await view("update-index", "-z", "--index-info", input=os.fsencode("".join(entries)))
    return (await view("write-tree")).text


def _sizes(files: dict[str, Path]) -> dict[str, int]:
    """Return each file's size. Symlinks are followed, as another machine may lack the target."""
    paths = (path for path in sorted(files) if "\n" not in path and files[path].is_file())
    return {path: files[path].stat().st_size for path in paths}


async def _settings(git: Git, work: Work, project_base: str) -> Settings:
    wanted = r"^(user\.(name|email)|core\.(hookspath|excludesfile)|remote\.(origin|upstream)\.url)$"
    asked = ("config", "-z", "--type=path", "--get-regexp", wanted)
    # Without `hooks`, core.hooksPath would be overridden.
    found = await git(*asked, check=False, hooks=True)
    given = dict(entry.partition("\n")[::2] for entry in found.fields)
    config = {key: value for key, value in given.items() if key.startswith("user.")}
    branch = await git.current_branch()
    config[base_settings.CHECKED_OUT] = await git.at(work.checkout).current_branch() or "HEAD"
    for remote in (name for name in _REMOTES if f"remote.{name}.url" in given):
        if url := without_credentials((await git("remote", "get-url", remote)).text):
            config[f"remote.{remote}.url"] = url
            config[f"remote.{remote}.fetch"] = f"+{HEADS}*:refs/remotes/{remote}/*"
    common = work.repository / (await git("rev-parse", "--git-common-dir")).text
    hooks = Path(given.get("core.hookspath") or common / "hooks")
    if git_settings.is_in_project(str(hooks)):  # Such a folder is part of each worktree.
        config["core.hooksPath"] = str(hooks)
    else:
        hooks = work.checkout / hooks
    user = Path(git.env.get("XDG_CONFIG_HOME") or Path(git.env.get("HOME", "/"), ".config"))
    lists = (given.get("core.excludesfile") or user / "git/ignore", common / "info/exclude")
    excludes = (work.repository / path for path in lists)
    names = await git.refs(f"{HEADS}shiftboss*", f"{HEADS}shiftboss/")
    named = Path(work.named_repository).resolve()
    return Settings(
        config,
        "\n".join(os.fsdecode(path.read_bytes()) for path in excludes if path.is_file()),
        _hooks(hooks) if {work.repository, common} & {*hooks.parents} else {},
        project_base or branch,
        str(named.relative_to(work.repository)) if work.repository in named.parents else "",
        [name.removeprefix(HEADS) for name in names],
    )


def _hooks(folder: Path) -> dict[str, str]:
    hooks = {}
    for path in sorted(folder.glob("*")):
        if path.is_file() and os.access(path, os.X_OK) and path.suffix != ".sample":
            if path.stat().st_size > _MAX_HOOK_BYTES:
                raise CannotTravel(
                    f"The hook {path} is over {format_size(_MAX_HOOK_BYTES)}, so it cannot be sent;"
                    " have it call a program that each machine has."
                )
            hooks[path.name] = os.fsdecode(path.read_bytes())
    return hooks
