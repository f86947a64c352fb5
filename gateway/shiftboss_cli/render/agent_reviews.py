"""Formats a second agent's review of a task, and what a reviewer's own task is for."""

from shiftboss.scheduler.v1 import agent_review_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.table import Cell
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.contracts.verdicts import describe_finding, is_outdated, outcome_of
from shiftboss_common.text.plain import counted

_COLOURS = {
    agent_review_pb2.AGENT_REVIEW_STATE_PENDING: "cyan",
    agent_review_pb2.AGENT_REVIEW_STATE_APPROVED: "green",
    agent_review_pb2.AGENT_REVIEW_STATE_CHANGES_REQUESTED: "red",
}


def agent_review_facts(task: Task) -> dict[str, str | Cell]:
    """Return the reviewer, its verdict and its findings, by label."""
    review = task.agent_review
    if is_reviewer(task):
        reviewed = tasks_named([work.task for work in task.reviewing.works])
        return {"Ranks" if task.reviewing.ranks else "Reviews": reviewed}
    if not review.state:
        return {"Reviewer": task.reviewer and f"{task.reviewer}, once it succeeds with changes"}
    details = [
        "an earlier commit" * is_outdated(task),
        review.task and f"task {review.task}",
        f"findings sent back {counted(review.round_count, 'time')}" * bool(review.round_count),
    ]
    detail = "; ".join(filter(None, details))
    colour = "yellow" if is_outdated(task) else _COLOURS.get(review.state, "yellow")
    return {
        "Reviewer": Cell(f"{outcome_of(review)}{detail and f' ({detail})'}", colour),
        "Verdict": review.summary,
        "Findings": "\n".join(map(describe_finding, review.findings)),
    }
