"""LARGE: more than a person reads in one go, binary files, and whatever was not scanned whole."""

from collections import Counter
from collections.abc import Iterator

from shiftboss_common.text.units import KIB, format_size
from shiftboss_runner.scan import dependencies
from shiftboss_runner.scan.diff import Change, Diff, Finding

MAX_FILES = 100
MAX_LINES = 2000
MAX_ADDED_BYTES = 256 * KIB
_LFS_POINTER = b"version https://git-lfs."


def find(diff: Diff) -> Iterator[Finding]:
    # The lines are counted here, since .gitattributes can make git count none.
    deleted = {change.old.id for change in diff.changes if not change.new.exists}
    added = {change.new.id for change in diff.changes if not change.old.exists}
    moved = deleted & added - {""}
    changes = [c for c in diff.changes if {c.old.id, c.new.id}.isdisjoint(moved) or _is_edit(c)]
    texts = [c for c in changes if c.is_read and not (_is_binary(c) or c.old.is_binary)]
    texts = [change for change in texts if not dependencies.is_lock_file(change.name)]
    balance = Counter[int]()  # By a hash of each line, so that a line which moves counts as none.
    for change in texts:
        balance.update(map(hash, filter(None, map(str.strip, change.new.text.split("\n")))))
        balance.subtract(map(hash, filter(None, map(str.strip, change.old.text.split("\n")))))
    lines = sum(map(abs, balance.values()))
    growth = sum(len(change.new.data or b"") - len(change.old.data or b"") for change in texts)
    if lines > MAX_LINES:
        yield _whole(f"changes {lines:,} lines")
    elif len(changes) > MAX_FILES:
        yield _whole(f"changes {len(changes):,} files")
    elif growth > MAX_ADDED_BYTES:
        yield _whole(f"adds {format_size(growth)} of text")
    for change in changes:
        if change.new.data is None or (change.old.data is None and change.new.exists):
            yield not_scanned(change.path, "is too large to scan, or comes after too much else")
        elif not change.is_read:
            yield not_scanned(change.path, "is deleted, and was too large to scan")
        elif _is_binary(change) and change.old.id != change.new.id:
            yield Finding(change.path, "is binary", phrase="has {}", noun="binary file")
    unread = {change.path for change in diff.changes if not change.is_read}
    for change in diff.history:
        if change.new.data is None and change.path not in unread:
            unread.add(change.path)
            yield not_scanned(change.path, f"is too large to scan in commit {change.commit[:12]}")
    if diff.is_history_cut:
        yield not_scanned("", "It has too many commits, or changes in them, to scan them all.")


def not_scanned(path: str, text: str) -> Finding:
    return Finding(path, text, phrase="could not be scanned whole")


def _whole(summary: str) -> Finding:
    return Finding("", f"It {summary}.", phrase=summary)


def _is_edit(change: Change) -> bool:
    return change.old.exists and change.new.exists


def _is_binary(change: Change) -> bool:
    return change.new.is_binary or (change.new.data or b"").startswith(_LFS_POINTER)
