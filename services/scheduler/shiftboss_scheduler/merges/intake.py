"""Decides which of the tasks in a request, and of their predecessors, join a merge queue."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shiftboss.internal.runner.v1.repo_ops_pb2 import (
    REPO_OP_KIND_PREVIEW_MERGE,
    RepoOp,
    RepoOpResult,
)
from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1.merge_pb2 import MergeOptions
from shiftboss.scheduler.v1.review_pb2 import BatchMergeTasksRequest, MergeOutcome
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED, in_merge_queue, is_merged, is_reverted
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.text.plain import files_named, one_line
from shiftboss_scheduler.change import merge_entries, saving, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.merges import entries
from shiftboss_scheduler.merges.predecessors import Ancestry, why_left_out
from shiftboss_scheduler.merges.triage import Triage, rival_of
from shiftboss_scheduler.store import tasks

MAX_TASKS = 1000
_COMMIT = re.compile("[0-9a-f]{7,64}")
_BUSY = (merge_pb2.MERGE_STATE_SENT_BACK, merge_pb2.MERGE_STATE_LANDING)


@dataclass
class Candidate:
    """A task that was named, or that comes along."""

    id: str
    outcome: MergeOutcome
    after: list[str]  # The nearest candidates that it builds on.
    op: RepoOp | None = None  # The preview to ask of its runner, if it needs one.
    preview: RepoOpResult = field(default_factory=RepoOpResult)
    culprit: "Candidate | None" = None  # The predecessor whose problem it is refused for.

    def refuse(self, problem: str, reason: str) -> None:
        self.outcome.problem, self.outcome.problem_code = problem, reason or "GIT_FAILED"
        self.outcome.queued = False


def candidates(tx: Transaction, request: BatchMergeTasksRequest) -> list[Candidate]:
    """Return the tasks that a request asks for, each after those that it builds on."""
    _check_request(request)
    ancestry, named, seen = Ancestry(tx), set(request.ids), set[str]()
    found: list[Candidate] = []
    # For each task, the candidates through which its work lands, and the tasks that are left out.
    stands_for: dict[str, tuple[list[str], dict[str, str]]] = {}
    for asked in map(ancestry.task, request.ids):
        for task in ancestry.in_order(asked, seen):
            before = [stands_for[other.id] for other in ancestry.direct(task)]
            after = list(dict.fromkeys(id for ids, _ in before for id in ids))
            left_out = {id: why for _, causes in before for id, why in causes.items()}
            for id in [id for id in after if ancestry.task(id).base != task.base]:
                after.remove(id)
                left_out[id] = why_left_out(ancestry.task(id), task.base)
            why = "" if task.id in named else why_left_out(task, asked.base)
            if why or not (task.id in named or task.changes.file_count):
                own = {task.id: why} if task.changes.file_count else {}
                stands_for[task.id] = after, left_out | own
                continue
            stands_for[task.id] = [task.id], {}
            outcome = MergeOutcome(brought_by="" if task.id in named else asked.id)
            outcome.left_out.update(left_out)
            found.append(_with_preview(tx, task, Candidate(task.id, outcome, after), request))
            if len(found) > MAX_TASKS:
                raise _too_many()
    return found


def admit(
    tx: Transaction, found: Sequence[Candidate], request: BatchMergeTasksRequest
) -> list[MergeOutcome]:
    """Queue the candidates that their previews allow."""
    by_id = {candidate.id: candidate for candidate in found}
    for candidate in found:
        _judge(tx, candidate, request)
    # Only now, since the previews have brought the tasks' changes up to date.
    triage, taken = Triage(tx, mends_conflicts=True), dict[str, str]()
    for candidate in found:
        if candidate.outcome.queued and candidate.op:
            _hold_to_triage(tx, candidate, triage if request.only_ready else None, taken)
        _follow_predecessors(tx, candidate, by_id)
    # A predecessor comes along only for a task that can itself go ahead.
    wanted: set[str] = set()
    for candidate in reversed(found):
        if not candidate.outcome.brought_by:
            wanted.add(candidate.id)
        goes_ahead = not (candidate.outcome.problem or is_merged(tasks.get(tx.db, candidate.id)))
        if candidate.id in wanted and goes_ahead:
            wanted.update(candidate.after)
    outcomes = []
    for candidate in (one for one in found if one.id in wanted):
        task = tasks.get(tx.db, candidate.id)
        # One that only comes along keeps the terms on which it waits in the queue.
        is_waiting = candidate.outcome.brought_by and task.merge.only_ready and in_merge_queue(task)
        if candidate.outcome.queued and not (request.validate_only or is_waiting):
            _enqueue(tx, task, request, candidate.after)
        candidate.outcome.task.CopyFrom(_brief(task, candidate.preview))
        outcomes.append(candidate.outcome)
    return outcomes


def enqueue_revert(tx: Transaction, id: str, options: MergeOptions) -> None:
    task = tasks.get(tx.db, id)
    if in_merge_queue(task) and task.merge.revert:
        _change_options(tx, task, options)
    elif is_merged(task) and not in_merge_queue(task):
        merge_entries.join(tx, task, options)
        task.merge.revert = True
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, "Its revert is in the merge queue.")
    elif not is_reverted(task):
        raise FailedPrecondition(
            f"Task {id} is not merged, so there is nothing to revert.", reason="TASK_NOT_MERGED"
        )


def cancel(tx: Transaction, id: str) -> None:
    task = tasks.get(tx.db, id)
    if task.merge.refusal_code == "MERGE_CANCELLED":
        return
    if not in_merge_queue(task):
        raise FailedPrecondition(
            f"Task {id} is not in the merge queue; `shiftboss merges` lists those that are.",
            reason="NOT_IN_MERGE_QUEUE",
        )
    merge_entries.check_not_landing(task)
    # Or the run that is under way, or one that its reviewer asks for, would queue it again.
    task.auto_merge &= task.HasField("end_time") and not task.reviewer
    entries.refuse(tx, task, "MERGE_CANCELLED", f"Task {id} was taken out of the merge queue.")


def _check_request(request: BatchMergeTasksRequest) -> None:
    if not request.ids:
        raise InvalidArgument("No task is named; give the ids of those to merge.")
    if max(len(request.ids), len(request.commits)) > MAX_TASKS:
        raise _too_many()
    for commit in request.commits.values():
        if commit and not _COMMIT.fullmatch(commit):
            raise InvalidArgument(
                f'"{one_line(commit, 70)}" is no commit; give 7 to 64 of its hex digits.'
            )


def _too_many() -> InvalidArgument:
    return InvalidArgument(
        f"One merge takes at most {MAX_TASKS:,} tasks, with their predecessors; merge the earlier"
        " ones first."
    )


def _with_preview(
    tx: Transaction, task: Task, candidate: Candidate, request: BatchMergeTasksRequest
) -> Candidate:
    if in_merge_queue(task) and task.merge.revert:
        problem = f"The revert of task {task.id} is in the merge queue; wait for it, or cancel it."
        candidate.refuse(problem, "REVERT_PENDING")
    elif task.merge.state in _BUSY:
        candidate.outcome.queued = True
    else:
        try:
            candidate.op = work.checked_op(tx, task, REPO_OP_KIND_PREVIEW_MERGE)
        except FailedPrecondition as error:
            candidate.refuse(str(error), error.reason)
        else:
            if not request.validate_only:
                candidate.op.reviewed_commit = request.commits.get(task.id, "")
    return candidate


def _judge(tx: Transaction, candidate: Candidate, request: BatchMergeTasksRequest) -> None:
    """Record a candidate's preview, and decide whether it can itself be queued."""
    if not (op := candidate.op):
        return
    outcome, preview = candidate.outcome, candidate.preview
    work.record_result(tx, op, preview)
    task = tasks.get(tx.db, candidate.id)
    outcome.commit, outcome.late_paths[:] = preview.commit, preview.late_paths
    has_work = bool(preview.late_paths or not is_merged(task)) and preview.size.file_count > 0
    if preview.problem:
        candidate.refuse(preview.problem, preview.problem_reason)
    elif task.run_count != op.task.run_count or task.state not in ENDED:
        candidate.refuse(f"Task {task.id} runs again; merge it once it has ended.", "WORK_CHANGED")
    elif task.rewind.pending or task.rewind != op.task.rewind:
        candidate.refuse(f"Task {task.id} was rewound meanwhile; read its diff.", "WORK_CHANGED")
    # Uncommitted changes may be the resolution. If not, the plan refuses the task.
    elif (paths := task.changes.unresolved_paths) and not preview.late_paths:
        problem = (
            f"Task {task.id} left a conflict unresolved in {files_named(paths)}; have it finish"
            f' with `shiftboss send {task.id} "Resolve the conflicts"`, or mend its worktree.'
        )
        candidate.refuse(problem, "UNRESOLVED_CONFLICT")
    elif has_work and not request.validate_only and (why := _why_unseen(task, candidate, request)):
        candidate.refuse(why, "WORK_CHANGED")
    else:
        outcome.queued = has_work


def _hold_to_triage(
    tx: Transaction, candidate: Candidate, triage: Triage | None, taken: dict[str, str]
) -> None:
    """Refuse a second attempt and, given a `triage`, a task that is not ready.

    `taken` has the attempt that this request queues, by the id of the first in its group.
    """
    task = tasks.get(tx.db, candidate.id)
    if triage and not (in_merge_queue(task) or (status := triage.status(task)).ready):
        candidate.refuse(status.refusal_of(task), "NOT_READY")
    elif triage and candidate.outcome.commit != task.changes.head_commit:
        problem = f"Task {task.id} has uncommitted changes; read `shiftboss diff {task.id}`."
        candidate.refuse(problem, "NOT_READY")
    elif task.attempts.tasks:
        rival = rival_of(tx, task)
        other = rival.id if rival else taken.setdefault(task.attempts.tasks[0], task.id)
        if other != task.id:
            undo = "revert" if rival and is_merged(rival) else "merges --cancel"
            candidate.refuse(
                f"Task {task.id} and task {other} are attempts at the same work, and only one can"
                f" land; to take this one, first run `shiftboss {undo} {other}`.",
                "OTHER_ATTEMPT",
            )


def _why_unseen(task: Task, candidate: Candidate, request: BatchMergeTasksRequest) -> str:
    """Return why the caller may not have seen the work that a candidate would land, or ""."""
    bringer = candidate.outcome.brought_by
    if bringer and (why := why_left_out(task, task.base)):
        return f"Task {task.id} {why} now; merge task {bringer} again to land it without that."
    if request.commits.get(task.id):
        return ""
    if late := candidate.preview.late_paths:
        return (
            f"Task {task.id} has changed since it ended, in {files_named(late)}; read its diff, and"
            " name the diff's commit in the merge."
        )
    if request.commits.get(bringer) and not in_merge_queue(task):
        return (
            f"Task {task.id} would come along, and the merge names no commit for it; read its diff,"
            " and name the diff's commit too."
        )
    return ""


def _follow_predecessors(
    tx: Transaction, candidate: Candidate, by_id: Mapping[str, Candidate]
) -> None:
    """Refuse a candidate if one that it builds on is refused."""
    # The predecessors of one that needs no merging take its place.
    after: dict[str, None] = {}
    for one in (by_id[id] for id in candidate.after):
        after |= dict.fromkeys([one.id] if one.outcome.queued or one.outcome.problem else one.after)
    candidate.after = list(after)
    refused = next((by_id[id] for id in after if by_id[id].outcome.problem), None)
    if refused and not (candidate.outcome.problem or is_merged(tasks.get(tx.db, candidate.id))):
        candidate.culprit = culprit = refused.culprit or refused
        candidate.refuse(
            f"Task {candidate.id} builds on task {culprit.id}, which cannot be merged."
            f" {culprit.outcome.problem}",
            culprit.outcome.problem_code,
        )


def _enqueue(
    tx: Transaction, task: Task, request: BatchMergeTasksRequest, after: Sequence[str]
) -> None:
    same_work = task.merge.work == merge_entries.work_of(task)
    if task.merge.state in _BUSY or (in_merge_queue(task) and same_work):
        by_name = not request.only_ready
        if by_name and task.merge.automatic and task.merge.state != merge_pb2.MERGE_STATE_LANDING:
            task.merge.automatic, task.merge.after[:] = False, after
        task.merge.only_ready &= request.only_ready
        _change_options(tx, task, request.options)
    else:
        merge_entries.join(tx, task, request.options, after)
        task.merge.only_ready = request.only_ready
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, f"In the merge queue of {task.base}.")


def _change_options(tx: Transaction, task: Task, options: MergeOptions) -> None:
    """Add the options of a repeated request to an entry, which keeps its place."""
    entry = task.merge
    if entry.state == merge_pb2.MERGE_STATE_LANDING:
        return
    if options.no_check and entry.state == merge_pb2.MERGE_STATE_CHECKING:
        entry.state = merge_pb2.MERGE_STATE_QUEUED
    entry.options.MergeFrom(options)
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED)
    merge_entries.wake(tx, task.project)


def _brief(task: Task, preview: RepoOpResult) -> Task:
    """Drop the task's long texts, so that a thousand fit a response, and count all its work."""
    for name in ("prompt", "last_message", "check_result", "continuation"):
        task.ClearField(name)
    if preview.size.file_count:
        changes, size = task.changes, preview.size
        changes.file_count = size.file_count
        changes.added_lines, changes.removed_lines = size.added_lines, size.removed_lines
    return task
