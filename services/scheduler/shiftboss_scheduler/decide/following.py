"""The rules of following a pull request that need only the task.

A hold is a clause whose subject is the task. It says why the task needs a person, and the way out.
"""

from collections.abc import Iterable
from datetime import datetime

from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import ACCESS_FULL, TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts import issue_pushes, sandboxing
from shiftboss_common.contracts.flags import summarised
from shiftboss_common.contracts.following import MAX_ROUNDS, has_open_pull_request
from shiftboss_common.contracts.task_states import ENDED, awaits_verdict, in_merge_queue
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide import agent_reviews
from shiftboss_scheduler.decide.flags import added_to
from shiftboss_scheduler.decide.holds import is_attended


def confine(task: Task) -> None:
    """Require a sandbox whatever the machine's setting, unless the user chose otherwise.

    Comments and CI's logs steer a followed task's agent.
    """
    if task.follow and not task.sandbox and task.access != ACCESS_FULL:
        task.sandbox = SANDBOX_MODE_ON


def sandbox_problem(task: Task, machines: Iterable[Machine]) -> str:
    """Return why the task's rounds could get no sandbox on any of its machines, or ""."""
    usable = [one for one in machines if task.pinned_machine in ("", one.name)]
    if sandboxing.is_sandboxed(task) and usable and all(map(sandboxing.problem_on, usable)):
        return f"none can be made on {usable[0].name}: {sandboxing.problem_on(usable[0])}"
    return ""


def essence(task: Task) -> tuple[object, ...]:
    """Return all that a poll's decision rests on, so that a change can be told from other news."""
    pull = task.pull_request
    return (
        *(task.state in ENDED, task.end_time.ToMicroseconds(), task.HasField("archive_time")),
        *(awaits_verdict(task), in_merge_queue(task), task.HasField("attachment")),
        *(pull.url, pull.state, pull.pushed_commit, pull.HasField("push"), pull.push.failure_count),
        *(task.changes.head_commit, task.follow, task.following.round_count),
        *(bool(task.following.round_state), task.rewind.pending),
    )


def is_busy(task: Task, now: datetime) -> bool:
    """Return whether something else is moving the task's branch on, or is about to."""
    push = task.pull_request.push
    return (
        task.state not in ENDED
        or awaits_verdict(task)
        or in_merge_queue(task)
        or task.rewind.pending
        or is_attended(task, now)
        or (task.pull_request.HasField("push") and not push.problem)
    )


def objection_to_push(task: Task) -> str:
    """Return why an issue's or a round's work must not be pushed unasked, or ""."""
    following, changes = task.following, task.changes
    if why := issue_pushes.objection(task):
        return why
    if not following.round_state:
        return ""
    if not has_open_pull_request(task):
        return "its pull request is over"
    if changes.head_commit == task.pull_request.pushed_commit:
        return ""
    if not changes.HasField("scan"):
        return "its diff could not be scanned"
    added = added_to(following.known_flags, changes.scan.flags)
    if flags := [one for one in added if one.kind not in task.accepted_flags]:
        return f"it {summarised(flags)}"
    if task.agent_review.state == agent_reviews.CHANGES_REQUESTED:
        return f"{task.agent_review.agent} objects to it"
    return ""


def hold_on_work(task: Task) -> str:
    """Return the hold of a task that is not busy, and whose pull request lacks its work."""
    id, pull = task.id, task.pull_request
    if task.state != TASK_STATE_SUCCEEDED:
        return f"ended without success, so nothing was pushed; go on with `shiftboss send {id}`"
    if pull.HasField("push"):
        gave_up = not pull.push.HasField("retry_time")
        return f"could not be pushed; `shiftboss show {id}` says why" if gave_up else ""
    if task.changes.head_commit == pull.pushed_commit:
        return ""
    what = "commits that are not pushed"
    if why := objection_to_push(task):
        what = f"a fix that was not pushed, since {why}"
    return f"has {what}; read `shiftboss diff {id}`, and then `shiftboss pr {id}` pushes it"


def hold_on_round(task: Task, now: datetime) -> str:
    """Return why no further round may begin, or ""."""
    again = f"`shiftboss pr --follow {task.id}`"
    if task.following.round_count >= MAX_ROUNDS:
        return (
            f"has used its {MAX_ROUNDS} rounds, and its pull request needs more; a message or"
            f" {again} starts the count again"
        )
    if is_past_until(task, now):
        return f"has feedback on its pull request, but is past its --until; {again} lifts that"
    return ""


def is_past_until(task: Task, now: datetime) -> bool:
    return task.HasField("latest_start_time") and from_timestamp(task.latest_start_time) <= now


def hold_for_foreign_commits(task: Task) -> str:
    return (
        "has a pull request that someone else has pushed to; read their commits, run"
        f" `git pull --no-rebase origin {task.branch}` in its worktree, and then"
        f" `shiftboss pr {task.id}`"
    )


def hold_for_unverified_reviews(task: Task) -> str:
    return (
        "has a review by someone whose write access the forge will not confirm; read it, and pass"
        f" it on with `shiftboss send {task.id}`"
    )


def hold_for_refused_answer(task: Task, cause: str) -> str:
    return (
        f"cannot post its answers ({cause.rstrip('.')}); mend that, as by submitting a pending"
        f" review of your own, or run `shiftboss unfollow {task.id}`"
    )


def hold_for_doubtful_ci(task: Task, doubt: str) -> str:
    return (
        f"has a commit that fails in CI, which its agent is not told, since {doubt}; read the"
        f" failures, and pass them on with `shiftboss send {task.id}`"
    )


def hold_for_failing_ci(task: Task) -> str:
    return (
        "still fails in CI, and its agent changed nothing; run the job again, or say more with"
        f" `shiftboss send {task.id}`"
    )
