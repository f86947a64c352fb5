"""Keeps a checkout's real repository and its private one in step.

It works from what is on disk alone, so the next runner can do it after a crash.
"""

import asyncio
import os
import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from shiftboss_common.disks import is_disk_full
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.sandbox.git import (
    collecting,
    indexes,
    loans,
    quarantine,
    refs,
    states,
    stopped,
)
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.states import INDEX, POSITION, STOPPED, Index, State

_SHARED = (POSITION, STOPPED, INDEX)
_locks = weakref.WeakValueDictionary[Path, asyncio.Lock]()


def lock(private: Path) -> asyncio.Lock:
    return _locks.setdefault(private, asyncio.Lock())


async def sync_all(private: Path) -> None:
    """Sync each checkout that is lent from a task's private folder."""
    async with lock(private):
        for loan in current(private):
            await sync(loan)


def stamps(private: Path) -> list[str]:
    """Return a value that changes when a sync is due, other than for what is merely staged."""
    return [states.stamp(loan, with_index=False) for loan in current(private)]


async def take_notes(private: Path) -> list[str]:
    """Return what the user should know of the syncs since the last call."""
    notes: list[str] = []
    async with lock(private):
        for loan in current(private):
            record = loan.record
            untold = [name for name, told in record.kept_branches.items() if not told]
            if untold:
                record.notes.append(
                    f"A sandbox moves only its task's branch, so what the task has on"
                    f" {files_named(untold)} is kept under {record.own_kept_refs}heads/."
                )
            if record.refusal:
                record.notes, record.refusal = [*record.notes, record.refusal], ""
            if record.notes:
                notes += map(encodable, record.notes)
                record.notes, record.kept_branches = [], dict.fromkeys(record.kept_branches, True)
                loan.write()
    return notes


def current(private: Path) -> list[Loan]:
    """Return the loans whose checkouts still have the same repository."""
    found = filter(None, map(Loan.read, loans.folders(private)))
    return [loan for loan in found if loans.git_folders(loan.top) == (loan.own, loan.common)]


async def sync(loan: Loan) -> None:
    """Collect what the sandbox has changed, and publish the rest. Hold the `lock`."""
    record, real = loan.record, loan.real_git()
    if (
        record.is_for_checks
        or (stamp := await asyncio.to_thread(states.stamp, loan)) == record.stamp
    ):
        return
    await asyncio.to_thread(quarantine.copy_large_files, loan)
    outside = await states.of_real(loan, real)
    inside = await asyncio.to_thread(states.of_private, loan, outside.branch)
    theirs, ours = _changed(inside, record.inside), _changed(outside, record.outside)
    if record.moving and {outside.commit, outside.tip} <= set(record.moving):
        ours.discard(POSITION)  # The runner's own move, which a crash or an error cut short.
    # An index or a stopped command fits only the commit that it was made on.
    to_publish = set(_SHARED) if POSITION in ours else ours - (theirs - {INDEX})
    to_collect = theirs - set(_SHARED) if POSITION in ours else theirs
    try:
        if POSITION in ours & theirs and await collecting.would_lose(real, inside):
            record.notes.append(await collecting.keep_commits(loan, real, inside))
        if to_collect:
            outside = await collecting.collect(loan, real, inside, outside, to_collect)
        record.refusal = ""
    except FailedPrecondition as error:
        if is_disk_full(error):
            raise
        record.refusal = (
            f"What the task did with git in {loan.top} is refused; its files stay. {error}"
        )
        if POSITION not in ours:  # The cause may pass, so the next sync tries again.
            loan.write()
            return
    if POSITION not in ours and INDEX in to_publish and inside.index != _index_of(loan):
        to_publish.discard(INDEX)  # The task has staged something meanwhile.
    if to_publish:
        inside = await asyncio.to_thread(_publish, loan, inside, outside, to_publish)
    record.inside = inside.digests()
    _record(loan, outside, stamp)


def _changed(state: State, before: Mapping[str, str]) -> set[str]:
    return {part for part, now in state.digests().items() if before.get(part) != now}


def _index_of(loan: Loan) -> Index:
    return Index.read(loan.private, loan.in_own("index"))


async def reset(loan: Loan) -> None:
    """Give the sandbox the real state, whatever it had."""
    outside = await states.of_real(loan, loan.real_git())
    await asyncio.to_thread(_publish, loan, outside, outside, _SHARED)
    inside = await asyncio.to_thread(states.of_private, loan, outside.branch)
    loan.record.inside = inside.digests()
    _record(loan, outside, "")


def _record(loan: Loan, outside: State, stamp: str) -> None:
    record = loan.record
    record.outside, record.stamp, record.moving = outside.digests(), stamp, []
    record.branch, record.head_ref = outside.branch, outside.head_ref
    loan.write()


def _publish(loan: Loan, inside: State, outside: State, parts: Collection[str]) -> State:
    """Write these parts of the real state to the private repository, and return its state."""
    private = loan.private
    if INDEX in parts:
        for shared in loan.own.glob("sharedindex.*"):
            private.write(loan.in_own(shared.name), shared.read_bytes())
        if outside.index.content:
            index = outside.index
            private.write(loan.in_own("index"), index.content, time_ns=index.time_ns)
        else:
            private.remove(loan.in_own("index"))
        indexes.mark_synced(loan, outside.index)
        inside = replace(inside, index=outside.index)
    if STOPPED in parts:
        for name in stopped.REFS:
            private.remove(loan.in_own(name))
        files = {name: f"{id}\n".encode() for name, id in outside.stopped_refs.items()}
        stopped.write(private, states.prefix_of(loan), {**outside.stopped_files, **files})
        inside = replace(
            inside, stopped_refs=outside.stopped_refs, stopped_files=outside.stopped_files
        )
    if POSITION in parts:
        for name, id in {outside.branch: outside.tip, outside.head_ref: outside.commit}.items():
            if id and refs.is_name(name):
                private.write(name, f"{id}\n".encode())
        head = f"ref: {outside.head_ref}" if outside.head_ref else outside.commit
        private.write(loan.in_own("HEAD"), os.fsencode(f"{head}\n"))
        inside = replace(inside, head_ref=outside.head_ref, commit=outside.commit, tip=outside.tip)
    return inside
