"""Previews a merge, queues it, and reports what becomes of each task."""

from collections.abc import Collection, Sequence

from shiftboss.scheduler.v1.review_pb2 import BatchMergeTasksRequest, MergeOutcome
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_cli.actions.merging import leaving_queue_on_interrupt
from shiftboss_cli.actions.prompts import agrees
from shiftboss_cli.actions.reviewing import (
    REPO_OPERATION_SECONDS,
)
from shiftboss_cli.actions.waiting import Waiter
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.render.merges import describe_left_out, report_end, short_commit
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import state_cell, tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_cli.render.work import diff_size, has_uncommitted_files
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_states import is_merged
from shiftboss_common.text.plain import counted, files_named, one_line

_MOST_LATE_PATHS = 100  # The server sends no more.


def merge_tasks(client: Client, request: BatchMergeTasksRequest, *, yes: bool, wait: bool) -> bool:
    """Merge a request's tasks, and return whether all landed or, without `wait`, are queued."""
    client.retrier.wait_for("scheduler")  # It has answered, so an outage from here on is a restart.
    previews = _batch_merge(client, request, request.ids, validate_only=True)
    _report_predecessors(previews)
    request.commits.update(_accepted_commits(previews, request.commits, yes))

    merge = _Merge(client, request, previews)
    # One that the preview refused is left out, since its predecessors were not shown.
    ready = [one.task.id for one in previews if not (one.problem or one.brought_by)]
    for refused in (one for one in previews if one.problem and not one.brought_by):
        remark(f"Error: {refused.problem}")
    ended = merge.run(ready, wait=wait)
    conflicting = [task for task in ended if task.merge.refusal_code == "MERGE_CONFLICT"]
    may_offer = not (request.options.send_back or yes)
    if may_offer and (again := [task.id for task in conflicting if _wants_send_back(task)]):
        request.options.send_back = True
        for task in ended:
            waited = task.merge.refusal_code == "PREDECESSOR_NOT_MERGED"
            if waited and not set(again).isdisjoint(task.merge.after):
                again.append(task.id)
        merge.run(again, wait=True)
    return not (merge.unmerged or any(one.problem for one in previews))


class _Merge:
    """Queues previewed tasks, and reports what becomes of each."""

    def __init__(
        self,
        client: Client,
        request: BatchMergeTasksRequest,
        previews: Sequence[MergeOutcome],
    ) -> None:
        self._client = client
        self._request = request
        self._expected = {one.task.id for one in previews if one.queued}
        self.unmerged: set[str] = set()

    def run(self, ids: Sequence[str], *, wait: bool) -> list[Task]:
        """Merge the tasks, and return those that left the queue, in the order that they joined."""
        outcomes = _batch_merge(self._client, self._request, ids) if ids else []
        queued = [outcome.task.id for outcome in outcomes if outcome.queued]
        self.unmerged -= {*queued}
        with leaving_queue_on_interrupt():
            for outcome in outcomes:
                if not outcome.queued:
                    self._report_not_queued(outcome)
            if queued:
                later = "" if wait else "; `shiftboss merges` shows it"
                remark(f"In the merge queue: {tasks_named(queued)}{later}.")
            if not wait:
                for id in queued:
                    self._print(id)
                return []
            ended = {}
            for task in Waiter(self._client, queued).until_out_of_queue():
                self._report_end(task)
                ended[task.id] = task
        return [ended[id] for id in queued if id in ended]

    def _report_not_queued(self, outcome: MergeOutcome) -> None:
        task, id = outcome.task, outcome.task.id
        if outcome.problem:
            self.unmerged.add(id)
            remark(f"Error: {self._problem_of(outcome)}")
        elif is_merged(task) and id in self._expected:  # The call's first answer was lost.
            remark(f"Task {id} is merged into {task.base} ({diff_size(task.changes)}).")
            self._print(id)
        elif not outcome.brought_by:
            remark(_why_nothing_lands(task))
            self._print(id)

    def _problem_of(self, outcome: MergeOutcome) -> str:
        id = outcome.task.id
        unseen = outcome.late_paths and id not in self._request.commits
        if not (unseen and outcome.problem_code == "WORK_CHANGED"):
            return outcome.problem
        return (
            f"Task {id} was not merged, since it has changed since it ended. Read `shiftboss diff"
            f" {id}`; `shiftboss merge {id} --commit {short_commit(outcome.commit)}` or --yes"
            " merges all of that."
        )

    def _report_end(self, task: Task) -> None:
        if not report_end(task):
            self.unmerged.add(task.id)
            return
        if task.state != TASK_STATE_SUCCEEDED:
            remark(f"It had not succeeded ({state_cell(task).text}): {task.end_reason}")
        self._print(task.id)

    def _print(self, id: str) -> None:
        if wants_json() and id in self._request.ids:
            print_json(get_task(self._client, id), one_line=len(self._request.ids) != 1)


def _why_nothing_lands(task: Task) -> str:
    id, changes = task.id, task.changes
    if is_merged(task):
        return f"Task {id} was already merged into {task.base}; nothing changed."
    if has_uncommitted_files(changes):
        names = files_named([*changes.ignored_paths, *changes.left_out_paths])
        return f"Task {id} wrote only {names}, which no commit holds; add them with --include PATH."
    return f"Task {id} changed nothing to merge; `shiftboss archive {id}` puts it away."


def _batch_merge(
    client: Client,
    whole: BatchMergeTasksRequest,
    ids: Sequence[str],
    *,
    validate_only: bool = False,
) -> Sequence[MergeOutcome]:
    request = BatchMergeTasksRequest()
    request.CopyFrom(whole)
    request.ids[:], request.validate_only = ids, validate_only
    return client.reviews.BatchMergeTasks(request, timeout=REPO_OPERATION_SECONDS).outcomes


def _report_predecessors(previews: Sequence[MergeOutcome]) -> None:
    for preview in previews:
        id = preview.task.id
        if along := [one.task for one in previews if one.brought_by == id and one.queued]:
            rows = (f"\n  {t.id}: {one_line(t.title, 60)} ({diff_size(t.changes)})" for t in along)
            remark(f"Task {id} brings along {counted(len(along), 'task')}:{''.join(rows)}")
        if preview.left_out and preview.queued:
            remark(f"Task {id} leaves out the work of {describe_left_out(preview.left_out)}.")


def _accepted_commits(
    previews: Sequence[MergeOutcome], given: Collection[str], yes: bool
) -> dict[str, str]:
    """Return the previewed commits by id, except those with late changes that nobody accepts."""
    accepted = {}
    for preview in (one for one in previews if one.queued and one.commit):
        id, paths = preview.task.id, preview.late_paths
        if paths:
            rows = "".join(f"\n  {on_one_line(path)}" for path in paths)
            more = "\n  …" * (len(paths) == _MOST_LATE_PATHS)
            remark(f"These files of task {id} appeared or changed after it ended:{rows}{more}")
        if id not in given and (not paths or yes or agrees(f"Merge task {id} with them?")):
            accepted[id] = preview.commit
    return accepted


def _wants_send_back(task: Task) -> bool:
    question = f"Send task {task.id} back to resolve the conflict, and then land it?"
    return task.agent != "shell" and not task.merge.options.send_back and agrees(question)
