"""Queues the demo's sample tasks, and pauses some of them as a user would."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from google.protobuf.json_format import ParseDict

from shiftboss.scheduler.v1 import scheduler_pb2, workspaces_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.demo.scripts import AGENT, Script, scripts
from shiftboss_client import Client

# The long tasks run in this workspace, so that they do not delay what the user starts or approves.
_BACKLOG = workspaces_pb2.Workspace(id="backlog", max_running=3)
_ALLOWED = ("python3 *", "git grep *", "git log *", "git diff *", "ls *")


class SampleTasks:
    def __init__(self, client: Client, project: Path) -> None:
        self._client = client
        self._project = project

    def queue(self) -> None:
        workspaces = self._client.workspaces
        workspaces.CreateWorkspace(workspaces_pb2.CreateWorkspaceRequest(workspace=_BACKLOG))
        opening = workspaces_pb2.OpenProjectRequest(directory=str(self._project))
        project = workspaces_pb2.Project(
            id=workspaces.OpenProject(opening).id, allowed_commands=_ALLOWED
        )
        workspaces.UpdateProject(workspaces_pb2.UpdateProjectRequest(project=project))
        # One batch, so that no reviewer or check takes an id in between.
        scheduler = self._client.scheduler
        entries = [self._entry(name, script) for name, script in scripts().items()]
        batch = scheduler.BatchCreateTasks(scheduler_pb2.BatchCreateTasksRequest(entries=entries))
        # Attempts have an outcome each, and come last.
        for script, task in zip(scripts().values(), batch.outcomes, strict=False):
            if pause := script.get("pause"):
                scheduler.PauseTask(ParseDict(pause, scheduler_pb2.PauseTaskRequest(id=task.id)))

    def _entry(self, name: str, script: Script) -> scheduler_pb2.BatchEntry:
        agent = "" if "each" in script["task"] else AGENT
        task = ParseDict(script["task"], Task(agent=agent, directory=str(self._project)))
        task.title = task.title or task.prompt  # Otherwise it would be the entry's name.
        if hours := script.get("start_in_hours"):
            hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
            task.earliest_start_time.FromDatetime(hour + timedelta(hours=hours))
        return scheduler_pb2.BatchEntry(task=task, name=name)
