"""Remembers a task's merged work once its changes are counted anew, so that a revert can undo it.

The merge queue records its own landings. For a merge by hand or on a forge, there is only this.
"""

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Work

PREFIX = "merged/"


def orders(work: Work, start: str, head: str) -> list[str]:
    """Return the `update-ref` commands that record the work from `start` to `head`, if any."""
    return [f"update {work.refs}{PREFIX}{start}/{head} {head}"] if start != head else []


async def read(git: Git, work: Work) -> list[tuple[str, str]]:
    """Return the start and the head of each piece of work."""
    refs = await git.refs(work.refs + PREFIX)
    spans = [(ref.split("/")[-2], head) for ref, head in refs.items()]
    return [(start, head) for start, head in spans if await git.commit_of(start)]
