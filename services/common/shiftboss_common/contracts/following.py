"""What the scheduler, the runner and the clients agree on about following a pull request."""

import re

from shiftboss.scheduler.v1 import following_pb2
from shiftboss.scheduler.v1.following_pb2 import ForgeStatus
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import PULL_REQUEST_STATE_CLOSED, PULL_REQUEST_STATE_OPEN
from shiftboss_common.contracts.task_states import awaits_review, is_archived
from shiftboss_common.text.plain import counted, listing

MAX_ROUNDS = 5
COMMENTS_PER_ROUND = 30
ANSWER_CHARACTERS = 2000

_ANSWER = re.compile(
    r"^[ \t*_#-]*answer (?:to )?(?:comment )?#?([0-9]{1,3})[*_]*:(?:\*\*|__)?",
    re.IGNORECASE | re.MULTILINE,
)
_CI_WORDS = {
    following_pb2.CI_STATE_NONE: "no CI",
    following_pb2.CI_STATE_PENDING: "CI is running",
    following_pb2.CI_STATE_PASSED: "CI passed",
    following_pb2.CI_STATE_FAILED: "CI failed",
}


def answers_in(message: str) -> dict[int, str]:
    """Return the answers that end an agent's message, by their comments' numbers."""
    _, *parts = _ANSWER.split(message)
    found = zip(map(int, parts[::2]), map(str.strip, parts[1::2]), strict=True)
    return {n: text[:ANSWER_CHARACTERS] for n, text in found if text and n <= COMMENTS_PER_ROUND}


def has_open_pull_request(task: Task) -> bool:
    return task.pull_request.state == PULL_REQUEST_STATE_OPEN


def is_watched(task: Task) -> bool:
    """Return whether the task's forge is polled. A round can outlast its pull request."""
    is_open = has_open_pull_request(task) or bool(task.following.round_state)
    return is_open and not is_archived(task)


def hold_of(task: Task) -> str:
    return task.following.hold if awaits_review(task) else ""


def describe_forge_status(task: Task) -> list[str]:
    """Return lines such as "CI failed: lint; approved by LOGIN"."""
    status = task.forge_status
    if not (has_open_pull_request(task) and is_watched(task)):
        return []
    lines = ["; ".join(_findings(status))] if status.ci_state else []
    return lines + [f"delayed: {status.problem.rstrip('.')}"] * bool(status.problem)


def describe_following(task: Task) -> str:
    following = task.following
    if hold := hold_of(task):
        return f"needs you, since it {hold}"
    if not task.follow or is_archived(task):
        return ""
    if task.pull_request.state == PULL_REQUEST_STATE_CLOSED:
        return f"not while its pull request is closed; reopen it, and run `shiftboss pr {task.id}`"
    if not is_watched(task):
        return "once it has an open pull request"
    if following.round_state:
        return f"in round {max(following.round_count, 1)} of {MAX_ROUNDS}"
    return f"yes; {following.round_count} of {MAX_ROUNDS} rounds used"


def _findings(status: ForgeStatus) -> list[str]:
    ci = _CI_WORDS[status.ci_state]
    verdicts = {
        "changes requested by": status.objectors,
        "approved by": status.approvers,
        "reviewed by": status.commenters,
    }
    reviews = [f"{words} {listing(names)}" for words, names in verdicts.items() if names]
    if count := status.unverified_review_count:
        reviews.append(f"{counted(count, 'review')} by people whose write access is unknown")
    return [
        f"{ci}: {', '.join(status.failed_jobs)}" if status.failed_jobs else ci,
        *(reviews or ["no review"]),
        *["conflicts with its target"] * status.conflicts,
    ]
