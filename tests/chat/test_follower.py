import contextlib

import pytest

from shiftboss.chat.v1.item_pb2 import ORIGIN_PERSON
from shiftboss.scheduler.v1 import scheduler_pb2, scheduler_pb2_grpc
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_CREATED as CREATED
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_ENDED as ENDED
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_PLACED as PLACED
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED as UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import NotFound, OutOfRange
from shiftboss_common.loops import Signal
from shiftboss_common.rpc.serving import Binding, Service
from tests.chat.harness import put
from tests.support.checks import eventually


class Scheduler(scheduler_pb2_grpc.SchedulerServiceServicer):
    """Serves the events that a test makes up."""

    def __init__(self):
        self.tasks, self.events, self.watches = {}, [], []
        self.forgotten = 0
        self._changed = Signal()

    def happen(self, kind, id="1", note="", **fields):
        task = self.tasks.setdefault(id, Task(id=id, conversation_id=f"task-{id}"))
        task.MergeFrom(Task(**fields))
        revision = len(self.events) + 1
        self.events.append(
            scheduler_pb2.TaskEvent(revision=revision, kind=kind, task=brief(task), note=note)
        )
        self._changed.fire()

    async def GetTask(self, request, context):
        if request.id not in self.tasks:
            raise NotFound("There is no such task.")
        return self.tasks[request.id]

    async def ListTasks(self, request, context):
        start, tasks = int(request.page_token or 0), list(self.tasks.values())
        return scheduler_pb2.ListTasksResponse(
            tasks=map(brief, tasks[start : start + 2]),
            next_page_token=str(start + 2) if start + 2 < len(tasks) else "",
            revision=len(self.events),
        )

    async def WatchTasks(self, request, context):
        self.watches.append(request)
        revision = request.after_revision
        if revision < self.forgotten:
            raise OutOfRange("That revision is no longer kept.")
        while True:
            changed = self._changed.next()
            events = [event for event in self.events[revision:] if event.kind in request.kinds]
            revision = len(self.events)
            yield scheduler_pb2.WatchTasksResponse(events=events, revision=revision)
            await changed.wait()


def brief(task):
    short = Task()
    short.CopyFrom(task)
    short.prompt, short.prompt_truncated = task.prompt[:1000], len(task.prompt) > 1000
    return short


@pytest.fixture
def scheduler():
    return Scheduler()


async def serve(host, scheduler):
    add = scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server
    service = Service([Binding(scheduler, add, scheduler_pb2.DESCRIPTOR)])
    return await host.start("scheduler", contextlib.nullcontext(service))


async def caught_up(chat, scheduler):
    """Wait for a task that is created last, since events are taken in order."""
    marker = f"marker {len(scheduler.events)}."
    scheduler.happen(CREATED, id=str(1000 + len(scheduler.events)), prompt=marker)

    async def found():
        return (await chat.search(marker)).total

    await eventually(found)


async def test_a_queued_task_has_a_findable_conversation(host, chat, scheduler):
    await serve(host, scheduler)
    prompt = "x" * 5000 + " the end"
    described = {"title": "Fix it", "agent": "codex", "directory": "/src"}
    scheduler.happen(CREATED, prompt=prompt, create_time={"seconds": 9}, **described)
    await caught_up(chat, scheduler)

    made, (item,) = await chat.conversation(), await chat.items()
    assert {name: getattr(made, name) for name in described} == described
    assert (made.task, made.create_time.seconds, item.create_time.seconds) == ("1", 9, 9)
    assert (item.id, item.user.text, item.origin) == ("prompt", prompt, ORIGIN_PERSON)
    assert (await chat.search("the end")).total == 1


@pytest.mark.parametrize("runner_first", [True, False])
async def test_the_prompt_is_stored_once_whichever_stream_is_first(
    host, chat, scheduler, runner_first
):
    writes = put("prompt", user="go", origin=ORIGIN_PERSON, run="r"), put("a", assistant="ok")
    await serve(host, scheduler)
    if runner_first:
        await chat.write(*writes)
    scheduler.happen(CREATED, prompt="go", title="Go")
    await caught_up(chat, scheduler)
    await chat.write(*writes)

    listed = [(item.id, item.seq, item.revision) for item in await chat.items()]
    assert listed == [("prompt", 1, 1), ("a", 2, 2)]
    made = await chat.conversation()
    assert (made.title, made.machine) == ("Go", "laptop" if runner_first else "")


async def test_changes_and_notes_reach_the_conversation_and_its_watchers(host, chat, scheduler):
    await serve(host, scheduler)
    scheduler.happen(CREATED, prompt="old", title="Old")
    scheduler.happen(UPDATED, prompt="new", title="New")
    scheduler.happen(PLACED, machine="attic")
    await caught_up(chat, scheduler)
    watch = chat.watch()
    assert [item.user.text for item in (await watch.read()).items] == ["new"]

    scheduler.happen(ENDED, note="It was cancelled.")

    assert [item.note.text for item in (await watch.read()).items] == ["It was cancelled."]
    made = await chat.conversation()
    assert (made.title, made.machine, made.item_count) == ("New", "attic", 2)


async def test_it_goes_on_where_it_stopped_after_either_restarts(host, chat, scheduler):
    running = await serve(host, scheduler)
    scheduler.happen(CREATED, prompt="go", note="one")
    await caught_up(chat, scheduler)
    await chat.stop()
    scheduler.happen(PLACED, note="two")
    await chat.start()
    await caught_up(chat, scheduler)
    await running.stop()
    scheduler.happen(ENDED, note="three")
    await serve(host, scheduler)
    await caught_up(chat, scheduler)

    assert [item.note.text for item in await chat.items()] == ["", "one", "two", "three"]
    assert list(dict.fromkeys(watch.after_revision for watch in scheduler.watches)) == [0, 2, 4]


async def test_it_lists_the_tasks_when_its_events_are_gone(host, chat, scheduler):
    for id in "12345":
        scheduler.happen(CREATED, id, prompt=f"{'x' * 1000} prompt {id}")
    scheduler.forgotten = 5
    await serve(host, scheduler)
    await eventually(lambda: len(scheduler.watches) > 1)

    assert scheduler.watches[-1].after_revision == 5
    assert (await chat.search("x prompt")).total == 5


async def test_a_task_that_is_gone_holds_nothing_up_and_keeps_its_prompt(host, chat, scheduler):
    await chat.write(put("prompt", user="x" * 2000))
    for id in "12":
        scheduler.happen(CREATED, id, prompt="x" * 2000)
    scheduler.tasks.clear()
    await serve(host, scheduler)
    await caught_up(chat, scheduler)

    prompts = [(await chat.item("prompt", f"task-{id}")).user.text for id in "12"]
    assert prompts == ["x" * 2000, "x" * 1000]
