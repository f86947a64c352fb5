"""Waits for tasks to end and to leave the merge queue, and reports what holds them up."""

from collections.abc import Collection, Iterator

from shiftboss.scheduler.v1 import merge_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.approvals import ApprovalReporter
from shiftboss_cli.render.output import full_stop, remark
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client
from shiftboss_client.tasks import await_ends, get_task, is_settled
from shiftboss_common.contracts.task_states import (
    LONG_WAITS,
    UNFINISHED,
    awaits_verdict,
    in_merge_queue,
)


class Waiter:
    """Follows some tasks through restarts of the scheduler, and prints their progress."""

    def __init__(self, client: Client, ids: Collection[str]) -> None:
        self._client = client
        self._ids = ids
        self._long_waits = _LongWaitReporter(client, ids)
        self._merges = _MergeReporter(client, ids)

    def until_settled(self) -> Iterator[Task]:
        """Yield each task once it has ended, awaits no reviewer and is in no merge queue."""
        return await_ends(self._client, self._ids, self._notice, is_settled)

    def until_out_of_queue(self) -> Iterator[Task]:
        """Yield each task once it has left the merge queue, even if it runs again."""
        return await_ends(self._client, self._ids, self._notice, lambda t: not in_merge_queue(t))

    def saw_in_queue(self, task: Task) -> bool:
        return task.id in self._merges.seen

    def _notice(self, task: Task) -> None:
        # The reporters' own calls must outlast a restart.
        self._client.retrier.wait_for("scheduler")
        self._merges.notice(task)
        self._long_waits.notice(task)


class _MergeReporter:
    """Reports the progress of the awaited tasks in the merge queue, and that of their checks."""

    def __init__(self, client: Client, ids: Collection[str]) -> None:
        self._client = client
        self._ids = set(ids)
        self._checks: set[str] = set()
        self._told: set[tuple[object, ...]] = set()
        self.seen: set[str] = set()

    def notice(self, task: Task) -> None:
        entry = task.merge
        if task.id in self._checks:
            self._notice_check(task)
        if task.id not in self._ids or not in_merge_queue(task):
            return
        self.seen.add(task.id)
        if entry.state == merge_pb2.MERGE_STATE_CHECKING:
            if entry.check_task not in self._checks:
                self._checks.add(entry.check_task)
                check = get_task(self._client, entry.check_task)
                remark(f"{check.title}: task {check.id} (`shiftboss logs -f {check.id}`).")
                self._notice_check(check)
        elif entry.reason and self._is_new(task.id, entry.reason, entry.send_back_count):
            sent_back = entry.state == merge_pb2.MERGE_STATE_SENT_BACK
            remark(f"{'Sent back' if sent_back else f'Task {task.id}'}: {entry.reason}")

    def _notice_check(self, check: Task) -> None:
        if check.state == task_pb2.TASK_STATE_FAILED and self._is_new(check.id, "failed"):
            remark(f"The check, task {check.id}, did not pass.")
        elif check.wait_code and self._is_new(check.id, check.wait_code):
            # An event does not carry the reason.
            check = check if check.wait_reason else get_task(self._client, check.id)
            if check.wait_reason:
                remark(full_stop(f"The check, task {check.id}, {describe_status(check)}"))

    def _is_new(self, *news: object) -> bool:
        is_new = news not in self._told
        self._told.add(news)
        return is_new


class _LongWaitReporter:
    """Reports long waits of the awaited tasks, their reviewers and all that they depend on."""

    def __init__(self, client: Client, ids: Collection[str]) -> None:
        self._client = client
        self._followed = set(ids)
        self._told: set[tuple[str, int]] = set()
        self._approvals = ApprovalReporter()

    def notice(self, changed: task_pb2.Task) -> None:
        unseen = [changed] if changed.id in self._followed else []
        while unseen:
            task = unseen.pop()
            self._approvals.notice(task)
            if task.wait_code in LONG_WAITS and (task.id, task.wait_code) not in self._told:
                # An event does not carry the reason.
                task = task if task.wait_reason else get_task(self._client, task.id)
                if task.wait_code in LONG_WAITS:
                    self._told.add((task.id, task.wait_code))
                    remark(full_stop(f"Task {task.id} {describe_status(task)}"))
            awaited = {*task.after} if task.state in UNFINISHED else set()
            awaited |= {task.agent_review.task} - {""} if awaits_verdict(task) else set()
            unseen += [get_task(self._client, id) for id in awaited - self._followed]
            self._followed |= awaited
