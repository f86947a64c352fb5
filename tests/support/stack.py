"""The real scheduler, chat service and runner in the test's own process, with the gate off."""

import asyncio
import os
import shutil

import grpc

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_SERVICE
from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
from shiftboss.scheduler.v1 import agents_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss_chat.service import open_chat
from shiftboss_common.clock import SystemClock
from shiftboss_runner.output.spool import SPOOLS, live_tasks
from shiftboss_runner.runner import open_runner
from shiftboss_runner.settings import AgentSettings, MachineSettings, SandboxSettings
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.service import open_scheduler
from shiftboss_scheduler.settings import SchedulerSettings
from tests.support import repositories, scripted_agent
from tests.support.checks import eventually

MACHINE = "laptop"
PARTS = ("scheduler", "chat", "runner")
# All that the scratch PATH holds, so that no agent of this machine's own can be found.
_TOOLS = ("sh", "cat", "env", "head", "seq", "sleep", "touch", "tr", "wc", "yes")
_GIT_TOOLS = ("git", "basename", "dirname", "grep", "mkdir", "mv", "rm", "sed", "uname")


class Stack:
    """Change `settings`, `agents`, `environment`, `runner_clock` or `policy` before it starts."""

    def __init__(self, host, home, folder):
        self.home = home
        self.user_home, self.bin, self.directory = (folder / n for n in ("user", "bin", "project"))
        for made in (self.user_home, self.bin, self.directory):
            made.mkdir()
        for tool in _TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool, path=os.defpath))
        self.environment = {"HOME": str(self.user_home), "PATH": str(self.bin)}
        self.environment |= repositories.ISOLATED
        self.settings = {"name": MACHINE}
        self.agents = {"scripted": {"command": scripted_agent.command()}}
        self.runner_clock = SystemClock()
        self.policy = Policy(SchedulerSettings(restart_gap="0s"), gated=False)
        self.pools = None
        # Off for the many tests that steer or watch an agent through files outside its directory.
        self.sandboxed = False
        self.scheduler = SchedulerServiceStub(host.link("scheduler").channel)
        self.chat = ChatServiceStub(host.link("chat").channel)
        self._host = host
        self._up = {}

    @property
    def runner(self):
        return self._up["runner"].value

    @property
    def services(self):
        return [self._up[part].value for part in ("scheduler", "chat")]

    @property
    def spools(self):
        return list((self.home.path / SPOOLS).iterdir())

    def make_repository(self, files=None, **options):
        """Make `directory` a git repository, and put git and what it needs on the PATH."""
        for tool in _GIT_TOOLS:
            if not (self.bin / tool).exists():
                (self.bin / tool).symlink_to(shutil.which(tool))
        return repositories.make_repository(self.directory, files, **options)

    async def start(self, *parts):
        """Start the named parts, or all. If the scheduler is up, wait until it has the runner."""
        host, clock = self._host, SystemClock()
        for part in parts or PARTS:
            if part == "scheduler":
                load, access = host.link("load"), host.link("access", ROLE_SERVICE)
                opening = open_scheduler(
                    self.home, clock, load, self.policy, access=access, pools=self.pools
                )
                self._up[part] = await host.start(part, opening)
            elif part == "chat":
                opening = open_chat(self.home, clock, host.link("scheduler", ROLE_SERVICE))
                self._up[part] = await host.start(part, opening)
            else:
                self._up[part] = await host.enter(self._open_runner(self.runner_clock))
        if {"scheduler", "runner"} <= self._up.keys():
            await eventually(lambda: self.runner.stream.connected)

    async def stop(self, part):
        """Stop parts abruptly, as in a crash. For a clean shutdown, call `runner.leave` first."""
        await self._up.pop(part).stop()

    async def restart(self, part):
        await self.stop(part)
        await self.start(part)

    async def close(self):
        """Leave no process of any run behind."""
        if "runner" not in self._up and live_tasks(self.home):
            await self.start("runner")
        if "runner" in self._up:
            await self.runner.leave(end_all=True)
        await asyncio.gather(*(self.stop(part) for part in list(self._up)))

    async def submit(self, prompt, agent="shell", **fields):
        fields = {"directory": str(self.directory), "access": task_pb2.ACCESS_FULL, **fields}
        task = task_pb2.Task(prompt=prompt, agent=agent, **fields)
        return await self.scheduler.CreateTask(scheduler_pb2.CreateTaskRequest(task=task))

    async def run(self, prompt, agent="shell", **fields):
        """Submit a task, and return it once it has ended."""
        return await self.ended(await self.submit(prompt, agent, **fields))

    async def get(self, task):
        return await self.scheduler.GetTask(scheduler_pb2.GetTaskRequest(id=task.id))

    async def cancel(self, task):
        await self.scheduler.CancelTask(scheduler_pb2.CancelTaskRequest(id=task.id))
        return await self.ended(task)

    async def pause(self, task, **fields):
        return await self.scheduler.PauseTask(scheduler_pb2.PauseTaskRequest(id=task.id, **fields))

    async def resume(self, task):
        return await self.scheduler.ResumeTask(scheduler_pb2.ResumeTaskRequest(id=task.id))

    async def send(self, task, text, **fields):
        request = scheduler_pb2.SendMessageRequest(id=task.id, text=text, **fields)
        return await self.scheduler.SendMessage(request)

    async def approve(self, task, **fields):
        """Wait for the task's next request, and approve it."""
        id = (await self.asking(task)).pending_approval.id
        request = scheduler_pb2.ApproveTaskRequest(id=task.id, approval_id=id, **fields)
        return await self.scheduler.ApproveTask(request)

    async def deny(self, task, **fields):
        id = (await self.asking(task)).pending_approval.id
        request = scheduler_pb2.DenyTaskRequest(id=task.id, approval_id=id, **fields)
        return await self.scheduler.DenyTask(request)

    async def change_agent_settings(self, **values):
        request = agents_pb2.UpdateAgentSettingsRequest(agent_settings=values)
        await AgentServiceStub(self._host.link("scheduler").channel).UpdateAgentSettings(request)

    async def asking(self, task):
        return await self._once(task, lambda now: now.HasField("pending_approval"))

    async def paused(self, task):
        return await self._once(task, lambda now: now.state == task_pb2.TASK_STATE_PAUSED)

    async def running(self, task):
        return await self._once(task, lambda now: now.state == task_pb2.TASK_STATE_RUNNING)

    async def ended(self, task):
        return await self._once(task, lambda now: now.HasField("end_time"))

    async def items(self, task, kind=None):
        """Return the items that the task's runs made, whole and in order."""
        found, seq, id = [], 0, task.conversation_id
        await eventually(lambda: self._has_conversation(id))
        while True:
            page = await self.chat.ListItems(
                chat_pb2.ListItemsRequest(
                    conversation_id=id, direction=chat_pb2.DIRECTION_AFTER, seq=seq
                )
            )
            for item in page.items:
                seq = item.seq
                if item.run and kind in (None, item.WhichOneof("body")):
                    whole = chat_pb2.GetItemRequest(conversation_id=id, id=item.id)
                    found.append(await self.chat.GetItem(whole) if item.truncated else item)
            if not page.has_newer:
                return found

    async def texts(self, task, kind):
        return [getattr(item, kind).text for item in await self.items(task, kind)]

    async def output(self, task):
        return "".join(await self.texts(task, "command_output"))

    async def written(self, name):
        """Wait until a task has written a line to a file in its directory, and return it."""
        path = self.directory / name
        await eventually(lambda: path.exists() and path.read_text().endswith("\n"))
        return path.read_text().strip()

    async def _has_conversation(self, id):
        try:
            return await self.chat.GetConversation(chat_pb2.GetConversationRequest(id=id))
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
        return None

    async def _once(self, task, test):
        async def probe():
            now = await self.get(task)
            return test(now) and now

        return await eventually(probe)

    def _open_runner(self, clock):
        return open_runner(
            self.home,
            MachineSettings(**self.settings),
            {name: AgentSettings(**given) for name, given in self.agents.items()},
            clock,
            scheduler=self._host.link("scheduler", ROLE_MACHINE, MACHINE),
            chat=self._host.link("chat", ROLE_MACHINE, MACHINE),
            inherited=dict(self.environment),
            cores=4,
            detected=[],
            sandbox=SandboxSettings(enabled=self.sandboxed),
        )
