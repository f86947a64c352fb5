"""A scratch Shiftboss, with the same methods as the scratch Pueue."""

import subprocess
import time

import grpc

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, workspaces_pb2
from shiftboss.scheduler.v1.board_pb2 import GetCardRequest
from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss.scheduler.v1.schedules_pb2 import CreateScheduleRequest
from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.contracts.task_states import UNFINISHED
from shiftboss_common.home import Home
from shiftboss_common.rpc.links import CHANNEL_OPTIONS
from tests.support.instance import Instance

_WORKSPACE = "bench"


class Shiftboss:
    name = "Shiftboss"

    def __init__(self, folder, *, slots=None, gate=False, launcher=()):
        self.instance = Instance(folder)
        self.instance.configure(
            load="" if gate else "enabled = false",
            machine=f"max_running = {slots}" if slots else "",
        )
        self.environment = self.instance.environment
        self.list_command = [self.instance.program, "ps"]
        self._launcher = launcher

    def __enter__(self):
        up = [self.instance.program, "up", "-d", "--port", "0", "--http-port", "0"]
        try:
            subprocess.run(
                [*self._launcher, *up], env=self.environment, capture_output=True, check=True
            )
            address = Endpoints.read(Home(self.instance.home)).address_of("scheduler", {})
            self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
            self._metadata = [("authorization", f"Bearer {self.instance.token}")]
            self._scheduler = SchedulerServiceStub(self._channel)
            self._workspaces = WorkspaceServiceStub(self._channel)
            self._board = BoardServiceStub(self._channel)
            create = workspaces_pb2.CreateWorkspaceRequest(workspace={"id": _WORKSPACE})
            self._call(self._workspaces.CreateWorkspace, create)
        except BaseException:
            self.instance.close()
            raise
        return self

    def __exit__(self, *_):
        self._channel.close()
        self.instance.close()

    def add(self, command, **fields):
        """Queue a task, and return the moment of the answer."""
        request = scheduler_pb2.CreateTaskRequest(task=self._task(command, **fields))
        self._call(self._scheduler.CreateTask, request)
        return time.perf_counter()

    def add_many(self, command, count, **fields):
        self.add_each(command, [fields] * count)

    def add_each(self, command, fields_of_each):
        tasks = (self._task(command, **fields) for fields in fields_of_each)
        entries = [scheduler_pb2.BatchEntry(task=task) for task in tasks]
        request = scheduler_pb2.BatchCreateTasksRequest(entries=entries)
        self._call(self._scheduler.BatchCreateTasks, request)

    def add_schedules(self, count):
        """Add schedules that are due at as many different minutes, half a year from now."""
        month = (time.gmtime().tm_mon + 5) % 12 + 1
        tasks = {"entries": [{"task": self._task("true")}]}
        create = ScheduleServiceStub(self._channel).CreateSchedule
        for number in range(count):
            cron = f"{number % 60} {number // 60 % 24} 1 {month} *"
            schedule = {"id": f"s{number}", "cron": cron, "zone": "Europe/Berlin", "tasks": tasks}
            self._call(create, CreateScheduleRequest(schedule=schedule))

    def hold(self):
        self._limit(0)

    def release(self):
        self._limit(None)

    def unfinished(self):
        return self._count(*UNFINISHED)

    def failed(self):
        return self._count(task_pb2.TASK_STATE_FAILED)

    def projects(self):
        request, count = workspaces_pb2.ListProjectsRequest(page_size=1000), 0
        while True:
            page = self._call(self._workspaces.ListProjects, request)
            count, request.page_token = count + len(page.projects), page.next_page_token
            if not page.next_page_token:
                return count

    def card(self, id):
        return self._call(self._board.GetCard, GetCardRequest(task=id))

    def _task(self, command, **fields):
        fields = {"directory": str(self.instance.work), **fields}
        return task_pb2.Task(prompt=command, agent="shell", workspace=_WORKSPACE, **fields)

    def _limit(self, max_running):
        request = workspaces_pb2.UpdateWorkspaceRequest(
            workspace=workspaces_pb2.Workspace(id=_WORKSPACE, max_running=max_running),
            update_mask={"paths": ["max_running"]},
        )
        self._call(self._workspaces.UpdateWorkspace, request)

    def _count(self, *states):
        request = scheduler_pb2.ListTasksRequest(states=states, page_size=1)
        return self._call(self._scheduler.ListTasks, request).total_size

    def _call(self, method, request):
        return method(request, metadata=self._metadata, timeout=60)
