"""Folds the refs of a task whose work has landed into one, and unfolds them when it goes on.

That ref points at the head, and its name has the start and the branch. The scheduler's `changes`
cannot stand in for it, since a restored backup has older ones.
"""

from urllib.parse import quote, unquote

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Facts, Work

PREFIX = "done/"


def ref_for(work: Work, start: str, branch: str) -> str:
    return f"{work.refs}{PREFIX}{start}-{quote(branch, safe='')}"


async def read(git: Git, work: Work) -> Facts | None:
    for ref, head in (await git.refs(work.refs + PREFIX)).items():
        start, _, branch = ref.removeprefix(work.refs + PREFIX).partition("-")
        return Facts(root=start, start=start, head=head, made=unquote(branch))
    return None


async def unfold(git: Git, work: Work) -> None:
    if not (folded := await read(git, work)):
        return
    orders = [f"delete {ref_for(work, folded.start, folded.made)}"]
    if not (await Facts.read(git, work)).head:  # Else newer ones came from another machine.
        commits = dict.fromkeys(("root", "start", f"made/{folded.made}"), folded.start)
        commits["head"] = folded.head
        orders += [f"update {work.refs}{name} {commit}" for name, commit in commits.items()]
    await git.change_refs(*orders)
