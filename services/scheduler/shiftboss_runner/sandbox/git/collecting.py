"""Brings a sandbox's work in git to the real repository."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git import indexes, quarantine, refs, states, stopped
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.states import State
from shiftboss_runner.sandbox.git.untrusted import Folder

_UPDATE = ("update-ref", "-m", "Shiftboss")


async def collect(
    loan: Loan, real: Git, inside: State, outside: State, parts: Collection[str]
) -> State:
    """Take these parts of the sandbox's state, and return what the real state then is."""
    await asyncio.to_thread(quarantine.copy_large_files, loan)
    async with quarantine.opened(loan, real) as theirs:
        if states.INDEX in parts and inside.index.content:
            index = await indexes.collect(loan, theirs, real, inside.index, outside.index)
            outside = replace(outside, index=index)
        if not set(parts) - {states.INDEX}:
            return outside
        commits = {inside.commit, inside.tip, *inside.stopped_refs.values()} - {""}
        wanted = {*commits, *inside.others.values(), *stopped.commits_in(inside.stopped_files)}
        types = await quarantine.fetch(theirs, real, wanted)
    if any(types.get(id) != "commit" for id in commits):
        raise FailedPrecondition("One of its refs does not name a commit.")
    others = {
        name: id
        for name, id in inside.others.items()
        if types.get(id) == "commit" or (id in types and name.startswith(refs.TAGS))
    }
    if states.OTHERS in parts:
        await _keep(loan, real, await _without_new(loan, real, others))
    if states.STOPPED in parts:
        outside = await _set_stopped(loan, real, inside, outside)
    if states.POSITION in parts:
        outside = await _move(loan, real, inside, outside)
    return outside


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


async def hand_over_stashes(loan: Loan, real: Git) -> None:
    """Put the sandbox's stashes on the user's list. In place they may hold the user's work."""
    for name, id in sorted((await real.refs(f"{loan.record.kept_refs}stash/")).items()):
        subject = (await real("rev-list", "-1", "--no-commit-header", "--format=%s", id)).text
        await real("update-ref", "--create-reflog", "-m", subject or "stash", refs.STASH, id)
        await real.change_refs(f"delete {name}")


async def _without_new(loan: Loan, real: Git, others: Mapping[str, str]) -> dict[str, str]:
    """In place, make the sandbox's new branches and tags for real. Return the rest."""
    record, rest, existing = loan.record, {}, await real.refs(refs.HEADS, refs.TAGS)
    for name, id in others.items():
        was = record.made_refs.get(name, "")
        if not refs.is_name(name):
            rest[name] = id
        elif existing.get(name) == id:
            record.made_refs |= {name: id} if was else {}
        elif (
            record.in_place
            and (was or (name not in existing and await _is_unused(real, name)))
            and not (await real(*_UPDATE, "--no-deref", name, id, was, check=False)).code
        ):
            record.made_refs[name] = id
        else:
            rest[name] = id
    for name in record.made_refs.keys() - others.keys() - {record.branch}:
        await real("update-ref", "-d", name, record.made_refs.pop(name), check=False)
    return rest


async def _is_unused(real: Git, ref: str) -> bool:
    """Return whether a new ref would leave every name with its meaning, such as `origin/main`."""
    short = ref.split("/", 2)[2]
    asked = ("rev-parse", "-q", "--verify", "--end-of-options", short)
    return not (await real(*asked, check=False)).stdout


async def _keep(loan: Loan, real: Git, others: Mapping[str, str]) -> None:
    prefix = loan.record.kept_refs
    wanted = {prefix + name.removeprefix("refs/"): id for name, id in others.items()}
    known = await real.refs(*(f"{prefix}{kind}/" for kind in ("heads", "tags", "stash")))
    # In two steps, since git cannot replace the ref `a` by `a/b` in one.
    if gone := known.keys() - wanted.keys():
        await real.change_refs(*(f"delete {name}" for name in gone))
    if changed := wanted.items() - known.items():
        await real.change_refs(*(f"update {name} {id}" for name, id in changed))
    told = loan.record.kept_branches
    branches = (name.removeprefix(refs.HEADS) for name in others if name.startswith(refs.HEADS))
    loan.record.kept_branches = {name: told.get(name, False) for name in branches}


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
