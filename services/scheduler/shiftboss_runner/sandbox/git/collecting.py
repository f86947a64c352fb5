"""Brings a sandbox's work in git to the real repository."""

from collections.abc import Collection
from dataclasses import replace

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git import indexes, quarantine, side_refs, states, stopped
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.states import State
from shiftboss_runner.sandbox.git.untrusted import Folder

_UPDATE = ("update-ref", "-m", "Shiftboss")


async def collect(
    loan: Loan, real: Git, inside: State, outside: State, parts: Collection[str]
) -> State:
    """Take these parts of the sandbox's state, and return what the real state then is."""
    commits = {inside.commit, inside.tip, *inside.stopped_refs.values()} - {""}
    async with quarantine.opened(loan, real) as theirs:
        if states.POSITION in parts or states.STOPPED in parts:
            wanted = commits | stopped.commits_in(inside.stopped_files)
            types = await quarantine.fetch(theirs, real, wanted)
            if any(types.get(id) != "commit" for id in commits):
                raise FailedPrecondition("One of its refs does not name a commit.")
        if states.OTHERS in parts:
            await side_refs.collect(loan, theirs, real, inside.others)
        if states.INDEX in parts and inside.index.content:
            index = await indexes.collect(loan, theirs, real, inside.index, outside.index)
            outside = replace(outside, index=index)
    if states.STOPPED in parts:
        outside = await _set_stopped(loan, real, inside, outside)
    if states.POSITION in parts:
        loan.record.moving = [outside.commit, outside.tip, inside.commit, inside.tip]
        loan.write()
        outside = await _move(loan, real, inside, outside)
    return outside


async def would_lose(real: Git, inside: State) -> bool:
    """Return whether the sandbox is on a commit that no ref of the real repository has."""
    ids = {inside.commit, inside.tip} - {""}
    lacking = await real("rev-list", "-1", *ids, "--not", "--all", "--", check=False)
    return bool(ids) and bool(lacking.code or lacking.stdout)


async def keep_commits(loan: Loan, real: Git, inside: State) -> str:
    """Keep the commits that the sandbox is on under the task's refs, and return a note."""
    async with quarantine.opened(loan, real) as theirs:
        ids = await quarantine.fetch(theirs, real, {inside.commit, inside.tip})
    names = {f"{loan.record.kept_refs}replaced/{id}": id for id in ids}
    await real.change_refs(*(f"update {name} {id}" for name, id in names.items()))
    return (
        f"The checkout {loan.top} got other commits while the task made its own. The task's"
        f" files are as it left them, and its commits are kept as {', '.join(names)}."
    )


async def _set_stopped(loan: Loan, real: Git, inside: State, outside: State) -> State:
    files = stopped.harmless(inside.stopped_files, {outside.branch, *loan.record.made_refs})
    stopped.write(Folder(loan.own), "", files)
    for name in stopped.REFS:
        if (id := inside.stopped_refs.get(name)) != outside.stopped_refs.get(name):
            await real("update-ref", "--no-deref", *((name, id) if id else ("-d", name)))
    return replace(outside, stopped_files=files, stopped_refs=inside.stopped_refs)


async def _move(loan: Loan, real: Git, inside: State, outside: State) -> State:
    """Move the task's branch and HEAD. Where the sandbox is on another branch, HEAD is detached."""
    if inside.tip and inside.tip != outside.tip:
        await real(*_UPDATE, outside.branch, inside.tip, outside.tip)
        commit = inside.tip if outside.head_ref == outside.branch else outside.commit
        outside = replace(outside, tip=inside.tip, commit=commit)
    if not inside.commit:  # Git could not say what the files differ from.
        return outside
    head_ref = inside.head_ref if inside.head_ref == outside.branch else ""
    if inside.head_ref and not head_ref and await _may_switch(loan, real, inside):
        head_ref = inside.head_ref
    if head_ref and head_ref != outside.head_ref:
        await real("symbolic-ref", "-m", "Shiftboss", "HEAD", head_ref)
    elif not head_ref and (outside.head_ref or outside.commit != inside.commit):
        await real(*_UPDATE, "--no-deref", "HEAD", inside.commit)
    return replace(outside, head_ref=head_ref, commit=inside.commit)


async def _may_switch(loan: Loan, real: Git, inside: State) -> bool:
    """Return whether the user's checkout may follow the sandbox to a branch, as it stands."""
    return loan.record.in_place and await real.commit_of(inside.head_ref) == inside.commit
