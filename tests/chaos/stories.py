"""The workload: each story follows one task, desktop, history or token from start to end."""

import asyncio
import time
from pathlib import Path

from shiftboss.access.v1 import access_pb2, roles_pb2
from shiftboss.desktops.v1 import desktops_pb2
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from tests.chaos.site import AGENT, NARROW
from tests.chat.importing.histories import Claude

ENDED = (task_pb2.TASK_STATE_SUCCEEDED, task_pb2.TASK_STATE_FAILED, task_pb2.TASK_STATE_CANCELLED)
WORDS = ("otter", "Walrus", "heron", "İbis", "lynx", "stoat", "marten", "gannet")
_DEED = Path(__file__).with_name("deed.sh")
_SAYINGS = 4
_POLL_SECONDS = 0.4
_SMALL_SCREEN = {"screen_width": 320, "screen_height": 200}
_AT_REST = [
    desktops_pb2.DesktopState.Value(f"DESKTOP_STATE_{state}")
    for state in ("RUNNING", "STOPPED", "FAILED")
]


class Story:
    """One scenario.

    Everything it creates contains `key`, and `stuck_at` shows where it is stuck.
    """

    def __init__(self, key, random, site, client, watches):
        self.key = key
        self.waits_for = "an answer"
        self._random = random
        self._site = site
        self._client = client
        self._watches = watches

    def stuck_at(self):
        return self.waits_for

    def _chance(self, share):
        return self._random.random() < share

    async def _linger(self, longest_seconds):
        await asyncio.sleep(self._random.uniform(0, longest_seconds))

    async def _until(self, method, request, reached):
        while (found := await self._client.call(method, request)) and not reached(found):
            self.waits_for = str(found)
            await asyncio.sleep(_POLL_SECONDS)
        self.waits_for = "an answer"
        return found


class TaskStory(Story):
    id = ""

    async def tell(self):
        self._messages = 0
        task = task_pb2.Task(title=self.key, workspace=NARROW if self._chance(0.4) else "")
        task.priority = self._random.choice(task_pb2.Priority.values())
        if self._chance(0.08):
            task.desktop_options.MergeFrom(task_pb2.DesktopOptions(**_SMALL_SCREEN))
        operation, facts = self._describe(task)
        request = scheduler_pb2.CreateTaskRequest(task=task, request_id=self.key)
        scheduler = self._client.scheduler
        asked_at = time.time() + self._site.clock.shift_seconds
        made = await self._client.change(
            operation, self.key, scheduler.CreateTask, request, workspace=task.workspace, **facts
        )
        if not made:  # For example, before the first runner has connected.
            await asyncio.sleep(1)
            return
        self.id = made.id
        off = made.create_time.ToNanoseconds() / 1e9 - asked_at
        self._site.record("clock", shift=self._site.clock.shift_seconds, off_seconds=round(off))
        async with self._watches.following(made.conversation_id, wanted=self._chance(0.4)):
            for _ in range(self._random.choice((0, 1, 1, 2))):
                await self._linger(2)
                await self._random.choice(self._meddlings())()
            await self._task_is(lambda task: task.state in ENDED)
            await self._afterwards()
        if task.checkout == CHECKOUT_WORKTREE or self._chance(0.2):
            await self._archive("archive")
            if self._chance(0.1):
                await self._do("unarchive", "UnarchiveTask")
                await self._archive("archive")

    def _deed(self, lines, *quirks):
        stray = ["stray"] if self._chance(0.3) else []
        return " ".join(["bash", str(_DEED), self.key, str(lines), *quirks, *stray])

    def _meddlings(self):
        return [*[self._pause] * 6, self._cancel, self._abandon]

    async def _afterwards(self):
        pass

    async def _do(self, operation, method, facts=None, **fields):
        request = getattr(scheduler_pb2, f"{method}Request")(id=self.id, **fields)
        call = getattr(self._client.scheduler, method)
        return await self._client.change(operation, self.key, call, request, **facts or {})

    async def _task_is(self, reached):
        request = scheduler_pb2.GetTaskRequest(id=self.id)
        return await self._until(self._client.scheduler.GetTask, request, reached)

    async def _pause(self):
        end = {"duration": {"seconds": 1}} if self._chance(0.4) else {}
        if await self._do("pause", "PauseTask", now=self._chance(0.7), **end):
            await self._linger(2)
            await self._do("resume", "ResumeTask")

    async def _cancel(self):
        await self._do("cancel", "CancelTask")

    async def _abandon(self):
        await self._archive("archive unfinished")

    async def _archive(self, operation):
        await self._do(operation, "ArchiveTask")
        # A failed teardown waits for ten seconds and more, unless it is asked for again.
        while task := await self._task_is(lambda t: t.teardown.problem or _torn_down(t)):
            if _torn_down(task):
                return
            self.waits_for = str(task)
            await asyncio.sleep(1)
            await self._do("archive again", "ArchiveTask")


def _torn_down(task):
    return not task.HasField("teardown")


class ShellStory(TaskStory):
    def _describe(self, task):
        lines, fails = self._random.choice((0, 1, 3, 6, 12)), self._chance(0.1)
        quirks = ["fail"] if fails else []
        task.agent, task.directory = "shell", str(self._site.boss.work)
        if self._chance(0.15):
            task.directory, task.checkout = str(self._site.repository), CHECKOUT_WORKTREE
            quirks.append("edit")
        task.prompt = self._deed(lines, *quirks)
        return "shell task", {"lines": lines, "fails": fails}


class AgentStory(TaskStory):
    def _describe(self, task):
        task.agent, task.access = AGENT, task_pb2.ACCESS_FULL
        task.directory, task.checkout = str(self._site.repository), CHECKOUT_WORKTREE
        sayings = [f"{self.key} {self._random.choice(WORDS)} {n}" for n in range(_SAYINGS)]
        script = [f"say {saying.replace(' ', '| ', 1)}" for saying in sayings]
        script.insert(2, f"run {self._deed(self._random.choice((1, 3, 6)), 'edit')}")
        task.prompt = "\n".join([*script, "stream 5 0.1"])
        return "agent task", {"sayings": sayings, "fails": False}

    def _meddlings(self):
        return [*super()._meddlings(), *[self._send] * 14]

    async def _afterwards(self):
        if self._chance(0.4):
            await self._send()
            await self._task_is(lambda task: task.state in ENDED)

    async def _send(self):
        self._messages += 1
        name = f"{self.key} message {self._messages}."
        text = f"say {name}\nrun {self._deed(1)}"
        now = self._chance(0.3)
        await self._do(
            "message", "SendMessage", {"text": text}, text=text, now=now, request_id=name
        )


class DesktopStory(Story):
    async def tell(self):
        desktops = self._client.desktops
        desktop = desktops_pb2.Desktop(name=self.key, **_SMALL_SCREEN)
        request = desktops_pb2.CreateDesktopRequest(desktop=desktop, request_id=self.key)
        if not await self._client.change("desktop", self.key, desktops.CreateDesktop, request):
            return
        for verb in (*("Stop", "Start") * self._random.choice((0, 1)), "Delete"):
            if self._chance(0.8):
                await self._desktop_is(lambda desktop: desktop.state in _AT_REST)
            await self._linger(3)
            request = getattr(desktops_pb2, f"{verb}DesktopRequest")(id=self.key)
            method = getattr(desktops, f"{verb}Desktop")
            await self._client.change(f"desktop {verb.lower()}", self.key, method, request)
        await self._desktop_is(lambda _: False)

    async def _desktop_is(self, reached):
        request = desktops_pb2.GetDesktopRequest(id=self.key)
        await self._until(self._client.desktops.GetDesktop, request, reached)


class ImportStory(Story):
    async def tell(self):
        """Append to a history file several times, and import it after each."""
        claude, path, count = Claude(self.key), self._site.boss.work / f"{self.key}.jsonl", 0
        for _ in range(self._random.choice((1, 2, 3))):
            with path.open("ab") as file:
                for _ in range(self._random.choice((2, 20, 200))):
                    words = " ".join(self._random.choices(WORDS, k=3))
                    say = claude.says if count % 2 else claude.user
                    file.write(say(f"{self.key} entry {count} {words}"))
                    count += 1
            while not (outcome := await self._site.command("import", path))[0]:
                self.waits_for = f"an import, which said: {outcome[1]}"
                await asyncio.sleep(1)
            self._client.acknowledge("import", self.key, count=count)
            await self._linger(6)


class TokenStory(Story):
    async def tell(self):
        access = self._client.access
        token = access_pb2.Token(role=roles_pb2.ROLE_VIEWER, title=self.key)
        request = access_pb2.CreateTokenRequest(token=token, request_id=self.key)
        if made := await self._client.change("token", self.key, access.CreateToken, request):
            await self._linger(12)
            request = access_pb2.RevokeTokenRequest(id=made.id)
            await self._client.change("revoke", self.key, access.RevokeToken, request)
