"""Starts and stops a task's preview."""

import time

from shiftboss.scheduler.v1 import preview_pb2
from shiftboss.scheduler.v1.review_pb2 import StartPreviewRequest, StopPreviewRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.errors import FailedPrecondition

_POLL_SECONDS = 0.3


def start_preview(client: Client, id: str) -> Task:
    """Return the task once its preview answers."""
    task: Task = client.reviews.StartPreview(StartPreviewRequest(id=id))
    if task.preview.state == preview_pb2.PREVIEW_STATE_STARTING:
        remark(f"Waiting for the preview of task {task.id} to answer; Ctrl-C leaves it starting.")
    while task.preview.state == preview_pb2.PREVIEW_STATE_STARTING:
        time.sleep(_POLL_SECONDS)
        task = get_task(client, id)
    if task.preview.state != preview_pb2.PREVIEW_STATE_RUNNING:
        if task.preview.output:
            remark(task.preview.output)
        raise FailedPrecondition(task.preview.reason)
    return task


def stop_preview(client: Client, id: str) -> Task:
    task: Task = client.reviews.StopPreview(StopPreviewRequest(id=id))
    return task
