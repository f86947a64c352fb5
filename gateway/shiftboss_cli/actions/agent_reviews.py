"""Asks a second agent to review a task's work, or to rank its attempts."""

from shiftboss.scheduler.v1.review_pb2 import RequestReviewRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_client import Client


def request(client: Client, id: str, agent: str, *, rank: bool = False) -> Task:
    """Queue the reviewer, say how to follow it, and return the task that it is for."""
    task: Task = client.reviews.RequestReview(RequestReviewRequest(id=id, agent=agent, rank=rank))
    if rank and (reviewer := task.attempts.ranking_task):
        remark(f"{agent} ranks the attempts as task {reviewer}; `shiftboss wait {reviewer}` waits.")
    elif not rank:
        reviewer = task.agent_review.task
        remark(f"{agent} reviews it as task {reviewer}; `shiftboss wait {task.id}` waits for that.")
    return task
