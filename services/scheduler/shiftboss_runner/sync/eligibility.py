"""Checks that a repository can be synced: its commits must be all that another machine needs."""

import re

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.work import Work
from shiftboss_runner.sync.transfers import CannotTravel

_FILTER = re.compile(r"^[^#\n].*\sfilter=(\S+)", re.MULTILINE)


async def check_repository(git: Git, commits: list[str]) -> None:
    where = git.directory
    facts = (await git("rev-parse", "--is-shallow-repository", "--show-object-format")).text.split()
    if facts[0] == "true":
        raise CannotTravel(
            f"{where} is a shallow clone, which cannot be sent; run `git fetch --unshallow` in it."
        )
    if facts[1] != "sha1":
        raise CannotTravel(f"{where} names its commits with {facts[1]}, and only SHA-1 is sent.")
    pattern = r"^(extensions\.partialclone|remote\..*\.promisor|filter\..*)$"
    keys = (await git("config", "--name-only", "--get-regexp", pattern, check=False)).text.split()
    filters = {key.partition(".")[2].rpartition(".")[0] for key in keys if key.startswith("filter")}
    if any(not key.startswith("filter") for key in keys):
        raise CannotTravel(
            f"{where} is a partial clone, which cannot be sent; clone it without --filter."
        )
    search = ("grep", "-h", "--no-color", "--no-line-number", "-F", "filter=")
    lines = await git(*search, *commits, "--", ":(glob)**/.gitattributes", check=False)
    used = set(_FILTER.findall(lines.text))
    own = where / (await git("rev-parse", "--git-path", "info/attributes")).text
    if own.is_file():
        used.update(_FILTER.findall(own.read_text(errors="replace")))
    if "lfs" in used:
        raise CannotTravel(f"{where} keeps files in Git LFS, whose content is in no commit.")
    if needed := sorted(used & filters):
        raise CannotTravel(
            f"{where} has files that need the git filter {needed[0]}, which is set up only there."
        )


async def check_submodules(git: Git, work: Work) -> None:
    """Raise if a submodule could not be checked out in a mirror's worktree.

    The project's own machine may be able to supply it from the user's checkout.
    """
    inner = git.at(work.task.worktree)
    if (inner.directory / ".gitmodules").exists():
        for path in await submodules.links(inner):
            if not await submodules.is_checked_out(inner.at(path)):
                raise CannotTravel(f"The submodule {path} cannot be had from its URL here.")
