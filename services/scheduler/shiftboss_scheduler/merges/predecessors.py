"""Finds the unmerged tasks that a task builds on, and which of them a merge brings along."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.merge_pb2 import Predecessors
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import in_merge_queue, is_archived, is_merged
from shiftboss_scheduler.change.chains import Chains, ended_unchanged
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
        self._nearest: dict[str, list[Task]] = {}

    def direct(self, task: Task) -> list[Task]:
        """Return the unmerged tasks whose branches the task's own began from."""
        return [other for other in self._chains.sources(task) if _is_pending(other, task.base)]

    def in_order(self, task: Task, seen: set[str]) -> Iterator[Task]:
        """Yield the unmerged tasks that a task builds on, each after its own, and then the task.

        Tasks in `seen` are skipped, and those that are yielded are added to it.
        """
        return _post_order(task, self.direct, seen)

    def changes_in_order(self, task: Task, seen: set[str]) -> Iterator[Task]:
        """Like `in_order`, without the predecessors that changed nothing."""
        return _post_order(task, self.nearest_with_changes, seen)

    def nearest_with_changes(self, task: Task) -> list[Task]:
        """Return the unmerged tasks with changes that a task builds on with no other between."""

        def unknown(one: Task) -> list[Task]:
            empty = (other for other in self._links(one) if not other.changes.file_count)
            return [other for other in empty if other.id not in self._nearest]

        if task.id not in self._nearest:
            for one in _post_order(task, unknown, set()):
                found = {
                    nearest.id: nearest
                    for other in self._links(one)
                    for nearest in (
                        [other] if other.changes.file_count else self._nearest[other.id]
                    )
                }
                self._nearest[one.id] = list(found.values())
        return self._nearest[task.id]

    def _links(self, task: Task) -> list[Task]:
        """Return `direct`, less those that an unchanged one among them leads to in any case.

        In a chain of unchanged tasks, `direct` holds every earlier one.
        """
        found, seen = [], set[str]()
        unseen = self._chains.nearest_branches(task)[::-1]
        while unseen:
            if (other := unseen.pop()).id in seen:
                continue
            seen.add(other.id)
            if is_pending := _is_pending(other, task.base):
                found.append(other)
            if ended_unchanged(other) and not (is_pending and other.base == task.base):
                unseen += reversed(self._chains.nearest_branches(other))
        return found

    def describe(self, task: Task, most: int | None = None) -> Predecessors | None:
        """Describe a task's predecessors, or only the `most` nearest ones."""
        if is_merged(task) or not self.nearest_with_changes(task):
            return None
        if most is not None and len(near := self._nearest_ids(task, most + 1)) > most:
            kept = set(near[:most])
            *others, _ = _post_order(
                task, lambda one: [o for o in self.nearest_with_changes(one) if o.id in kept], set()
            )
            found = self._summed_up(task, others)
            found.truncated = True
            return found
        *others, _ = self.changes_in_order(task, set())
        return self._summed_up(task, others)

    def _nearest_ids(self, task: Task, count: int) -> list[str]:
        """Return up to `count` predecessors with changes, breadth first."""
        found, unseen = dict[str, None](), deque([task])
        while unseen:
            for other in self.nearest_with_changes(unseen.popleft()):
                if other.id not in found and len(found) < count:
                    found[other.id] = None
                    unseen.append(other)
        return list(found)

    def _summed_up(self, task: Task, others: list[Task]) -> Predecessors:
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


def _is_pending(source: Task, base: str) -> bool:
    # Work on the task's own base needs no merging.
    return source.HasField("changes") and not is_merged(source) and source.branch != base


def _post_order(task: Task, before: Callable[[Task], list[Task]], seen: set[str]) -> Iterator[Task]:
    """Walk depth first, without recursion, since a chain may be thousands long."""
    stack = [(task, False)]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current.id not in seen:
            seen.add(current.id)
            stack.append((current, True))
            stack += ((other, False) for other in reversed(before(current)))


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
