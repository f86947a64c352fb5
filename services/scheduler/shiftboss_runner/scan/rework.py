"""Compares a task's tests with those that it had before it was sent back."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from shiftboss.scheduler.v1.merge_pb2 import CommitRange
from shiftboss_common.git.run import Git
from shiftboss_runner.scan import reading, weakened_tests
from shiftboss_runner.scan.suites.tokens import Budget, TooMuch

_STEPS = 5_000_000


async def weakened_files(git: Git, before: CommitRange, after: CommitRange) -> list[str]:
    """Return the task's files whose tests have lost more than the base took out meanwhile."""
    own = {
        path
        for work in (before, after)
        for path in await git.changed_paths(work.start_commit, work.head_commit)
    }
    try:
        lost = await _losses(git, before.head_commit, after.head_commit, own)
        if lost:
            lost -= await _losses(git, before.start_commit, after.start_commit, own)
    except TooMuch:
        return sorted(own)
    return sorted({path for path, _ in lost})


async def _losses(git: Git, old: str, new: str, paths: Collection[str]) -> set[tuple[str, str]]:
    diff = await reading.read(git, old, new, watched=(), recipes=())
    diff = replace(diff, changes=[change for change in diff.changes if change.path in paths])
    findings = await asyncio.to_thread(list, weakened_tests.find(diff, (), Budget(_STEPS)))
    return {(one.path, one.text) for one in findings}
