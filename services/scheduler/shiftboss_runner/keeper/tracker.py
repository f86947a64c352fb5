"""Follows a run's processes when no parent inherits its orphans: on macOS, or with no keeper.

A process belongs to the run if it was seen in it before, has the run's variable, is a child of a
member, or is in a session that a member started. A session holds whole process groups, so those
are covered too. The variable alone is not enough: a program can clear it, and macOS hides the
environment of its own programs, such as `sh` and `sleep`.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psutil

from shiftboss_common.processes.identity import start_time
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_common.processes.signals import LOWEST_PID
from shiftboss_runner.keeper.contract import RUN_VARIABLE


class Row(NamedTuple):
    """A live process."""

    start_time: float
    parent: int
    session: int
    marked: bool


class Tracker:
    def __init__(self, run: str, known: Iterable[tuple[int, float]]) -> None:
        self._run = run
        # The start times of the members, and of former ones whose sessions still have members.
        self.known = dict(known)

    def scan(self) -> list[int]:
        """Return the run's processes other than this one, oldest first."""
        table = _process_table(self._run)
        found = members(table, self.known)
        sessions = {table[pid].session for pid in found}
        self.known = {pid: self.known[pid] for pid in (sessions & self.known.keys()) - table.keys()}
        self.known |= {pid: table[pid].start_time for pid in found}
        return sorted(found - {os.getpid()}, key=lambda pid: (table[pid].start_time, pid))


def members(table: Mapping[int, Row], known: Mapping[int, float]) -> set[int]:
    found = {pid for pid, row in table.items() if row.marked or known.get(pid) == row.start_time}
    ended = known.keys() - table.keys()
    while True:
        # A session's id is the pid of its leader, and can be reused once the session is empty. So a
        # session counts only while it holds a known member. Its leader must also be a present or
        # former member, since `open` makes launchd start a marked process in launchd's session.
        sessions = {table[pid].session for pid in found} & (found | ended)
        more = {pid for pid, row in table.items() if row.parent in found or row.session in sessions}
        if more <= found:
            return found
        found |= more


def _process_table(run: str) -> dict[int, Row]:
    table = {}
    for pid in psutil.pids():
        if pid >= LOWEST_PID and (started := start_time(pid)) is not None:
            with contextlib.suppress(*UNREADABLE):
                process = psutil.Process(pid)
                table[pid] = Row(started, process.ppid(), os.getsid(pid), _is_marked(process, run))
    return table


def _is_marked(process: psutil.Process, run: str) -> bool:
    try:
        return process.environ().get(RUN_VARIABLE) == run
    except UNREADABLE:
        return False
