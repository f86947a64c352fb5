"""Finds the unmerged tasks that a task builds on, and which of them a merge brings along."""

import functools
from collections.abc import Iterable, Iterator

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.merge_pb2 import Predecessors
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import in_merge_queue, is_archived, is_merged
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import reviews

_LEFT_OUT_FOR_STATE = {
    task_pb2.TASK_STATE_FAILED: "failed",
    task_pb2.TASK_STATE_CANCELLED: "was cancelled",
}
_LEFT_OUT_FOR_REVIEW = {
    work_pb2.REVIEW_STATE_CLOSED: "had its pull request closed",
    work_pb2.REVIEW_STATE_REVERTED: "was reverted",
}


class Ancestry:
    """The tasks' dependencies within one transaction. It reads each task once."""

    def __init__(self, tx: Transaction) -> None:
        self._chains = Chains(tx)
        self.task = self._chains.task
        self._paths = functools.cache(lambda id: reviews.paths_of(tx.db, id))

    def direct(self, task: Task) -> list[Task]:
        """Return the unmerged tasks whose branches the task's own began from."""
        return [
            other
            for other in self._chains.sources(task)
            if other.HasField("changes") and not is_merged(other)
            # Work on the task's own base needs no merging.
            if other.branch != task.base
        ]

    def nearest_with_changes(self, task: Task) -> list[Task]:
        """Return the unmerged tasks with changes that a task builds on with no other between."""
        found, unseen = dict[str, Task](), self.direct(task)
        while unseen:
            if (other := unseen.pop()).id not in found:
                found[other.id] = other
                unseen += () if other.changes.file_count else self.direct(other)
        return [other for other in found.values() if other.changes.file_count]

    def in_order(self, task: Task, seen: set[str] | None = None) -> Iterator[Task]:
        """Yield the unmerged tasks that a task builds on, each after its own, and then the task.

        Tasks in `seen` are skipped, and those that are yielded are added to it.
        """
        seen = set() if seen is None else seen
        stack = [(task, False)]
        while stack:
            current, expanded = stack.pop()
            if expanded:
                yield current
            elif current.id not in seen:
                seen.add(current.id)
                stack.append((current, True))
                stack += ((other, False) for other in reversed(self.direct(current)))

    def describe(self, task: Task) -> Predecessors | None:
        *others, _ = [task] if is_merged(task) else self.in_order(task)
        if not (others := [other for other in others if other.changes.file_count]):
            return None
        left_out = {o.id: why for o in others if (why := why_left_out(o, task.base))}
        along = [other for other in others if other.id not in left_out]
        return Predecessors(
            tasks=[other.id for other in along],
            commits={other.id: other.changes.head_commit for other in along},
            file_count=self._file_count(along),
            added_lines=sum(other.changes.added_lines for other in along),
            removed_lines=sum(other.changes.removed_lines for other in along),
            left_out=left_out,
        )

    def _file_count(self, along: Iterable[Task]) -> int:
        """Count a file that several tasks changed once. Only a task's first paths are stored."""
        known, unlisted = set[str](), 0
        for task in along:
            known |= self._paths(task.id)
            unlisted += max(task.changes.file_count - len(self._paths(task.id)), 0)
        return len(known) + unlisted


def why_left_out(predecessor: Task, base: str) -> str:
    """Return why a merge into `base` must not bring a predecessor along, or "" if it does."""
    if predecessor.base != base:
        return f"is for {predecessor.base}"
    if in_merge_queue(predecessor):
        return ""  # Someone has asked for it by name.
    if why := _LEFT_OUT_FOR_REVIEW.get(predecessor.changes.review_state):
        return why
    if is_archived(predecessor):
        return "is archived"
    return _LEFT_OUT_FOR_STATE.get(predecessor.state, "")
