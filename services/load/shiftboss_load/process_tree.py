"""Finds the descendants of processes, cheaply enough to do so for every reading."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Collection

import psutil

from shiftboss_common.processes.psutil_errors import UNREADABLE

Family = dict[int, int]  # The parent of each member, by pid.


class ProcessTree:
    """Caches each process's parent between scans, since it changes only when the parent exits."""

    def __init__(self) -> None:
        self._identities: dict[int, object] = {}
        self._parents: dict[int, int] = {}

    def descendants(self, roots: Collection[int]) -> dict[int, Family]:
        """Return the descendants of each root that is still there."""
        if not roots:
            return {}
        self._scan()
        children = defaultdict(list)
        for pid, parent in self._parents.items():
            children[parent].append(pid)
        return {root: _family(root, children) for root in roots if root in self._parents}

    def _scan(self) -> None:
        before, self._identities = self._identities, _identities()
        same = {pid for pid, identity in self._identities.items() if before.get(pid) == identity}
        self._parents = {
            pid: parent
            for pid, parent in self._parents.items()
            if pid in same and (parent in same or parent == 0)
        }
        for pid in self._identities.keys() - self._parents.keys():
            with contextlib.suppress(*UNREADABLE):
                self._parents[pid] = psutil.Process(pid).ppid()


def _identities() -> dict[int, object]:
    """Return, for each pid, a value that changes when the pid is reused."""
    if sys.platform == "linux":
        with os.scandir("/proc") as entries:
            return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
    return {pid: object() for pid in psutil.pids()}


def _family(root: int, children: dict[int, list[int]]) -> Family:
    found: Family = {}
    parents = [root]
    while parents:
        parent = parents.pop()
        for child in children.get(parent, ()):
            # The scan takes time, and a pid that is used again meanwhile can make a cycle.
            if child != root and child not in found:
                found[child] = parent
                parents.append(child)
    return found
