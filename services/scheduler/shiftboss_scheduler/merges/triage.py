"""Decides which tasks are ready: those that nothing speaks against merging unread."""

from dataclasses import dataclass, replace

from shiftboss.scheduler.v1 import agent_review_pb2, flag_pb2, merge_pb2, review_pb2, work_pb2
from shiftboss.scheduler.v1.flag_pb2 import Flag
from shiftboss.scheduler.v1.review_pb2 import ReviewGroup
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.flags import standing, summarised
from shiftboss_common.contracts.following import describe_forge_status
from shiftboss_common.contracts.issue_pushes import hold_on_push
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    in_merge_queue,
    is_archived,
    is_merged,
)
from shiftboss_scheduler.change import merge_entries, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.flags import flags_of
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.merges.predecessors import Ancestry, why_left_out
from shiftboss_scheduler.store import attempts, comments, workspaces

READY = review_pb2.REVIEW_GROUP_READY
NEEDS_A_LOOK = review_pb2.REVIEW_GROUP_NEEDS_A_LOOK
IN_PROGRESS = review_pb2.REVIEW_GROUP_IN_PROGRESS
_BEING_MERGED = (merge_pb2.MERGE_STATE_CHECKING, merge_pb2.MERGE_STATE_LANDING)


@dataclass(frozen=True)
class Status:
    group: ReviewGroup.ValueType
    flags: list[Flag]
    hold: str = ""  # A clause whose subject is the task.

    @property
    def ready(self) -> bool:
        return self.group == READY

    def refusal_of(self, task: Task) -> str:
        cause = summarised(standing(self.flags)) or f"it {self.hold or 'does not await review'}"
        return (
            f"Task {task.id} is not ready, so it was not merged: {cause}. Read it with"
            f" `shiftboss review {task.id}`; `shiftboss merge {task.id}` lands it all the same."
        )


class Triage:
    """The tasks' statuses within one transaction."""

    def __init__(
        self, tx: Transaction, ancestry: Ancestry | None = None, *, mends_conflicts: bool = False
    ) -> None:
        self.ancestry = ancestry or Ancestry(tx)
        self._tx = tx
        self._mends_conflicts = mends_conflicts
        self._checked: dict[str, bool] = {}
        self._statuses: dict[str, Status] = {}
        self._visited: set[str] = set()

    def status(self, task: Task) -> Status:
        # Predecessors come first, so that a long chain needs no recursion.
        for one in self.ancestry.changes_in_order(task, self._visited):
            self._statuses[one.id] = self._among_others(one)
        return self._statuses[task.id]

    def by_itself(self, task: Task) -> Status:
        """Return a task's status, whatever the merge queue and the other tasks are doing."""
        flags = flags_of(task, project_has_check=self._has_check(task.project))
        if not awaits_review(task):
            return Status(review_pb2.REVIEW_GROUP_UNSPECIFIED, flags)
        if self._mends_conflicts and not task.changes.unresolved_paths:
            flags = [one for one in flags if one.kind != flag_pb2.FLAG_KIND_CONFLICT]
        if task.rewind.pending:
            return Status(IN_PROGRESS, flags, "is being rewound")
        if task.agent_review.state == agent_review_pb2.AGENT_REVIEW_STATE_PENDING:
            return Status(IN_PROGRESS, flags, f"is being reviewed by {task.agent_review.agent}")
        if hold := task.following.hold or hold_on_push(task):
            return Status(NEEDS_A_LOOK, flags, hold)
        if standing(flags) or task.state != TASK_STATE_SUCCEEDED:
            return Status(NEEDS_A_LOOK, flags)
        if is_attended(task, self._tx.now):
            return Status(IN_PROGRESS, flags, "is taken over by a person")
        if work.is_stranded(self._tx, task):
            return Status(IN_PROGRESS, flags, f"has work that {task.unsent_machine} has not sent")
        hold = self._why_unread(task)
        return Status(NEEDS_A_LOOK if hold else READY, flags, hold)

    def _why_unread(self, task: Task) -> str:
        """Return why a person has to read a task that has no flag, or ""."""
        changes = task.changes
        if not changes.HasField("scan"):
            problem = changes.scan_problem
            why = f"could not be scanned: {problem}" if problem else "no runner has scanned yet"
            return f"has a diff that {why}"
        if merge_entries.mend_needs_review(task):
            return "was mended in a way that needs your review"
        if changes.run_head_commit and changes.head_commit not in _read_commits(task):
            return "has commits from after its run"
        if comments.of_task(self._tx.db, task.id):
            return "has comments that you have not sent"
        return ""

    def _among_others(self, task: Task) -> Status:
        own = self.by_itself(task)
        if own.group and in_merge_queue(task):
            return replace(own, group=IN_PROGRESS, hold=own.hold or "is in the merge queue")
        if not own.ready:  # A person who merges it all the same lands its predecessors too.
            theirs = self._by_predecessors(task, own) if own.group == NEEDS_A_LOOK else None
            return replace(own, hold=own.hold or theirs.hold) if theirs else own
        if task.pull_request.push.problem:
            return Status(NEEDS_A_LOOK, own.flags, "could not be pushed")
        if task.open_pull_request or task.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN:
            news = "; ".join(describe_forge_status(task))
            return Status(IN_PROGRESS, own.flags, "has a pull request" + (news and f": {news}"))
        return self._by_predecessors(task, own) or self.among_attempts(task, own)

    def among_attempts(self, task: Task, own: Status) -> Status:
        """Return the status of a task that is ready by itself. Only the best attempt stays so."""
        others = attempts.others(self._tx.db, task)
        if rival := rival_of(self._tx, task):
            if is_merged(rival):
                return Status(NEEDS_A_LOOK, own.flags, f"has lost to attempt {rival.id}")
            return Status(IN_PROGRESS, own.flags, f"gives way to attempt {rival.id}")
        if ranker := task.attempts.ranking_task:
            return Status(IN_PROGRESS, own.flags, f"waits for task {ranker} to rank the attempts")
        statuses = [(other, self.by_itself(other)) for other in others if not is_archived(other)]
        for other, theirs in statuses:
            if other.state not in ENDED or theirs.group == IN_PROGRESS:
                return Status(IN_PROGRESS, own.flags, f"waits for attempt {other.id}")
        best = min([task, *(other for other, theirs in statuses if theirs.ready)], key=_merit)
        if best is task:
            return own
        return Status(IN_PROGRESS, own.flags, f"gives way to attempt {best.id}")

    def _by_predecessors(self, task: Task, own: Status) -> Status | None:
        for other in self.ancestry.nearest_with_changes(task):
            theirs, begins = self._statuses[other.id], f"builds on task {other.id}, which"
            if why := why_left_out(other, task.base):
                return Status(NEEDS_A_LOOK, own.flags, f"{begins} {why}")
            if against := summarised(standing(theirs.flags)):
                return Status(NEEDS_A_LOOK, own.flags, f"{begins} is flagged: {against}")
            if not theirs.ready:
                return Status(theirs.group or IN_PROGRESS, own.flags, f"{begins} is not ready")
        return None

    def _has_check(self, project_id: str) -> bool:
        if project_id not in self._checked:
            project = workspaces.get_project(self._tx.db, project_id)
            self._checked[project_id] = bool(project.check or project.file_check)
        return self._checked[project_id]


def rival_of(tx: Transaction, task: Task) -> Task | None:
    """Return another attempt that is merged, or has its turn to be."""
    for other in attempts.others(tx.db, task):
        entry = other.merge
        # All the attempts of `run --merge` join the queue, and wait there for the choice.
        only_waits = entry.automatic and entry.state not in _BEING_MERGED
        if attempts.has_won(other) or (in_merge_queue(other) and not (only_waits or entry.revert)):
            return other
    return None


def _read_commits(task: Task) -> tuple[str, str]:
    """Return the commit that the task's run ended with, and the one that a reviewer has read."""
    return task.changes.run_head_commit, task.agent_review.commit


def _merit(task: Task) -> tuple[int, ...]:
    """Return a key by which the best attempt sorts first."""
    rank, changes = task.attempts.rank, task.changes
    size = changes.added_lines + changes.removed_lines
    return bool(changes.conflicting_paths), not rank, rank, size, int(task.id)
