"""Keeps a sandbox's stashes, tags and other branches in the real repository."""

import itertools
from collections.abc import Mapping

from shiftboss_common.disks import is_disk_full
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import files_named
from shiftboss_runner.sandbox.git import quarantine, refs
from shiftboss_runner.sandbox.git.loans import Loan

_MAX_FETCHES = 100


async def collect(loan: Loan, theirs: Git, real: Git, others: Mapping[str, str]) -> None:
    """Take the refs that can be fetched. `theirs` has their objects."""
    record = loan.record
    ids = set(others.values()) - set(record.refused_ids)
    if (types := await _fetched(theirs, real, ids)) is None:
        types = {}
        for id in sorted(ids)[:_MAX_FETCHES]:
            types |= await _fetched(theirs, real, {id}) or {}
    good = {
        name: id
        for name, id in others.items()
        if types.get(id) == "commit" or (id in types and name.startswith(refs.TAGS))
    }
    if refused := [name for name, id in others.items() if id in ids and name not in good]:
        record.refused_ids += sorted({others[name] for name in refused})
        record.notes.append(
            f"The task's {files_named(refused)} could not be kept, since the history is incomplete"
            " or malformed."
        )
    await _keep(loan, real, await _without_new(loan, real, good))
    for name in record.made_refs.keys() - others.keys() - {record.branch}:
        await real("update-ref", "-d", name, record.made_refs.pop(name), check=False)


async def hand_over_stashes(loan: Loan, real: Git) -> None:
    """Put the sandbox's stashes on the user's list. In place they may hold the user's work."""
    if not (prefix := loan.record.own_kept_refs):
        return
    for name, id in sorted((await real.refs(f"{prefix}stash/")).items()):
        subject = (await real("rev-list", "-1", "--no-commit-header", "--format=%s", id)).text
        await real("update-ref", "--create-reflog", "-m", subject or "stash", refs.STASH, id)
        await real.change_refs(f"delete {name}")


async def _fetched(theirs: Git, real: Git, ids: set[str]) -> dict[str, str] | None:
    try:
        return await quarantine.fetch(theirs, real, ids)
    except FailedPrecondition as error:
        if is_disk_full(error):
            raise
        return None


async def _without_new(loan: Loan, real: Git, others: Mapping[str, str]) -> dict[str, str]:
    """In place, make the sandbox's new branches and tags for real. Return the rest."""
    record, rest, existing = loan.record, {}, await real.refs(refs.HEADS, refs.TAGS)
    for name, id in others.items():
        was = record.made_refs.get(name, "")
        update = ("update-ref", "-m", "Shiftboss", "--no-deref", name, id, was)
        if not refs.is_name(name):
            rest[name] = id
        elif existing.get(name) == id:
            record.made_refs |= {name: id} if was else {}
        elif (
            record.in_place
            and (was or (name not in existing and await _is_unused(real, name)))
            and not (await real(*update, check=False)).code
        ):
            record.made_refs[name] = id
        else:
            rest[name] = id
    return rest


async def _is_unused(real: Git, ref: str) -> bool:
    """Return whether a new ref would leave every name with its meaning, such as `origin/main`."""
    asked = ("rev-parse", "-q", "--verify", "--end-of-options", ref.split("/", 2)[2])
    return not (await real(*asked, check=False)).stdout


async def _keep(loan: Loan, real: Git, others: Mapping[str, str]) -> None:
    record = loan.record
    if not record.own_kept_refs:
        if not others:
            return
        # An earlier private repository of the task's may have kept refs of the same names.
        taken = await real.refs(record.kept_refs)
        prefixes = (f"{record.kept_refs}{number}/" for number in itertools.count(1))
        record.own_kept_refs = next(p for p in prefixes if not any(n.startswith(p) for n in taken))
    prefix = record.own_kept_refs
    wanted = {prefix + name.removeprefix("refs/"): id for name, id in others.items()}
    known = await real.refs(prefix)
    # In two steps, since git cannot replace the ref `a` by `a/b` in one.
    if gone := known.keys() - wanted.keys():
        await real.change_refs(*(f"delete {name}" for name in gone))
    if changed := wanted.items() - known.items():
        await real.change_refs(*(f"update {name} {id}" for name, id in changed))
    branches = (name.removeprefix(refs.HEADS) for name in others if name.startswith(refs.HEADS))
    record.kept_branches = {name: record.kept_branches.get(name, False) for name in branches}
