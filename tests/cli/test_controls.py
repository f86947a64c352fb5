from datetime import UTC

import pytest

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.pause_pb2 import Pause
from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchControlTasksResponse,
    ListPausesResponse,
    ListTasksResponse,
    ReleaseQueueResponse,
    SelectTasksResponse,
    TaskAction,
    TaskEvent,
    TaskFilter,
    WatchTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task

QUEUED, RUNNING = task_pb2.TASK_STATE_QUEUED, task_pb2.TASK_STATE_RUNNING
PAUSED, FAILED = task_pb2.TASK_STATE_PAUSED, task_pb2.TASK_STATE_FAILED
CANCELLED, URGENT = task_pb2.TASK_STATE_CANCELLED, task_pb2.PRIORITY_URGENT
HELD = Pause(id="1", state=pause_pb2.PAUSE_STATE_PAUSED, actor=pause_pb2.ACTOR_PERSON)
PAUSING = Pause(id="1", state=pause_pb2.PAUSE_STATE_PAUSING, actor=pause_pb2.ACTOR_PERSON)


def listing(*tasks):
    return ListTasksResponse(tasks=tasks, total_size=len(tasks))


def select(terminal, *tasks):
    """Answer SelectTasks with these tasks, and ListTasks with them by id. Return the request."""
    asked = terminal.answer("SelectTasks", SelectTasksResponse(ids=[task.id for task in tasks]))
    listed = terminal.answer("ListTasks", listing(*sorted(tasks, key=lambda task: int(task.id))))
    assert listed.ids == [task.id for task in tasks]
    return asked


def control(terminal, *results):
    """Answer BatchControlTasks with tasks and refusals, and return its request."""
    outcomes = [{"refusal" if isinstance(result, str) else "task": result} for result in results]
    return terminal.answer("BatchControlTasks", BatchControlTasksResponse(outcomes=outcomes))


@pytest.mark.parametrize(
    "line",
    [
        *("pause", "resume", "retry", "cancel", "cancel 1 --all", "cancel --workspace="),
        *("retry --state faild", "priority 1", "priority 1 high", "edit 1", "edit 1 --clear agent"),
        *("edit 1 --heavy --clear heavy", "pause 1 --for 61d", "pause 1 --for 0"),
        *("pause 1 --for 1h --until 7am", "pause 1 --until 2100-01-01", "project set"),
        *("workspace set a", "workspace create a --max-running -1", "run x --from y"),
    ],
)
def test_wrong_usage_makes_no_call(terminal, line):
    assert terminal.run(*line.split()).exit_code == 2


def test_cancel_keeps_the_schedulers_order_from_one_batch_to_the_next(terminal):
    terminal.start("cancel", "--agent", "shell")
    queued = [Task(id=str(id), state=QUEUED) for id in range(2, 202)]
    asked = select(terminal, *queued, Task(id="1", state=RUNNING))

    first = control(terminal, *[Task(state=CANCELLED)] * 200)
    second = control(terminal, "Task 1 has already succeeded.")

    assert asked.filter == TaskFilter(agent="shell")
    assert (first.WhichOneof("verb"), len(first.ids), second.ids) == ("cancel", 200, ["1"])
    assert terminal.result().exit_code == 0


def test_cancel_goes_on_after_a_task_that_it_cannot_cancel(terminal):
    terminal.start("cancel", "1", "2")
    for id in "12":
        terminal.answer("GetTask", Task(id=id, state=QUEUED))
    assert terminal.answer("SelectTasks", SelectTasksResponse(ids=["1", "2"])).ids == ["1", "2"]
    control(terminal, "Task 1 has already succeeded.", Task(id="2", state=CANCELLED))
    result = terminal.result()
    assert result.exit_code == 1
    assert result.stderr == "Error: Task 1 has already succeeded.\nTask 2 is cancelled.\n"


def test_resume_says_where_each_task_stands(terminal):
    terminal.start("resume", "--all")
    terminal.answer("ReleaseQueue", ReleaseQueueResponse())
    select(terminal, *(Task(id=id, state=PAUSED, pause=HELD) for id in "32"))

    running = Task(id="3", state=RUNNING, machine="attic")
    assert control(terminal, running, Task(id="2", state=QUEUED, wait_reason="full")).ids == [
        "3",
        "2",
    ]
    assert terminal.result().stderr.splitlines() == [
        "Task 3 is resumed, and runs on attic.",
        "Task 2 is resumed, and waits: full.",
    ]


@pytest.mark.parametrize("verb", ["cancel", "retry", "pause", "resume", "archive"])
def test_a_filter_that_selects_nothing_changes_nothing(terminal, verb):
    terminal.start(verb, "--state", "failed", "-w", "night")

    asked = terminal.answer("SelectTasks", SelectTasksResponse())

    assert TaskAction.Name(asked.action) == f"TASK_ACTION_{verb.upper()}"
    assert asked.filter == TaskFilter(states=[FAILED], workspace="night")
    result = terminal.result()
    assert (result.exit_code, "nothing changed" in result.stderr) == (0, True)


def test_pause_all_sends_an_empty_filter_and_the_terms(terminal):
    terminal.start("pause", "--all", "--for", "1h", "--reason", "demo")
    for_memory = Pause(id="2", state=HELD.state, actor=pause_pb2.ACTOR_SCHEDULER)
    asked = select(terminal, Task(id="2", state=PAUSED, pause=for_memory))
    assert (asked.HasField("filter"), asked.filter) == (True, TaskFilter())

    sent = control(terminal, Task(id="2", state=PAUSED, pause=HELD))

    assert (sent.ids, sent.pause.duration.seconds, sent.pause.reason) == (["2"], 3600, "demo")
    assert terminal.result().stderr.count("Task") == 1


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (Task(state=RUNNING), Task(agent="shell", pause=HELD), "is frozen until resumed"),
        (Task(state=RUNNING), Task(agent="codex", pause=PAUSING), "finishes its turn first"),
        (Task(state=QUEUED), Task(agent="shell", pause=HELD), "is paused until resumed"),
        (Task(pause=PAUSING), Task(pause=HELD), "nothing changed"),
        (Task(state=RUNNING), Task(state=FAILED), "has ended (failed)"),
    ],
)
def test_pause_says_what_happens_next(terminal, before, after, words):
    terminal.start("pause", "1")
    before.id = "1"
    terminal.answer("GetTask", before)
    control(terminal, after)
    assert words in terminal.result().stderr


def test_pause_for_tomorrow_ends_at_nine(terminal):
    terminal.start("pause", "1", "--for", "tomorrow", "--now")
    terminal.answer("GetTask", Task(id="1"))
    sent = control(terminal, Task(id="1", pause=HELD)).pause
    assert (sent.now, f"{sent.until.ToDatetime(UTC).astimezone():%H:%M}") == (True, "09:00")
    assert terminal.result().exit_code == 0


@pytest.mark.parametrize(
    ("before", "words"),
    [
        (Task(id="1", state=RUNNING), "only matters after a pause"),
        (Task(id="1", state=QUEUED, priority=URGENT), "already urgent; nothing changed"),
    ],
)
def test_priority_says_when_it_has_no_effect(terminal, before, words):
    terminal.start("priority", "1", "urgent")
    terminal.answer("GetTask", before)
    sent = terminal.answer("UpdateTask", Task(id="1", state=before.state, priority=URGENT))
    assert (sent.task.priority, sent.update_mask.paths) == (URGENT, ["priority"])
    assert words in terminal.result().stderr


def test_edit_masks_what_was_named(terminal):
    terminal.start("edit", "1", "--prompt", "new", "--clear", "heavy,at", "--timeout", "none")
    terminal.answer("GetTask", Task(id="1", prompt="old", heavy=True))

    sent = terminal.answer("UpdateTask", Task(id="1", prompt="new", state=QUEUED))

    named = {"prompt", "heavy", "earliest_start_time", "timeout"}
    assert set(sent.update_mask.paths) == named
    assert sent.task == Task(id="1", prompt="new")
    assert "Changed --heavy and --prompt of task 1." in terminal.result().stderr


def test_ps_puts_the_next_task_on_top_and_says_who_paused(terminal):
    terminal.start("ps", "--state", "queued,paused", "-w", "night")
    held = Task(id="1", state=QUEUED, priority=URGENT, wait_code=task_pb2.WAIT_CODE_DEPENDENCY)
    asked = terminal.answer(
        "ListTasks",
        listing(Task(id="3", state=QUEUED, priority=URGENT), Task(id="2", state=QUEUED), held),
    )
    paused = Task(id="4", state=PAUSED, pause=HELD)
    paused.pause.reason = "lunch"
    terminal.answer("ListTasks", listing(paused))

    rows = terminal.result().stdout.splitlines()[1:]

    assert (asked.workspace, asked.by_rank) == ("night", True)
    assert [row.split()[0] for row in rows] == ["3", "2", "1", "4"]
    assert "urgent" in rows[0]
    assert rows[-1].endswith("by a person until resumed: lunch")


def test_show_has_the_peak_and_every_pause(terminal):
    terminal.start("show", "1")
    terminal.answer("GetTask", Task(id="1", after=["7"], peak_memory_bytes=3 << 20))
    ended = Pause(
        state=pause_pb2.PAUSE_STATE_ENDED,
        actor=pause_pb2.ACTOR_SCHEDULER,
        outcome=pause_pb2.PAUSE_OUTCOME_RESUMED,
        end_time={"seconds": 90},
        ran_out=True,
    )
    terminal.answer("ListPauses", ListPausesResponse(pauses=[ended], next_page_token="more"))
    terminal.answer("ListPauses", ListPausesResponse(pauses=[HELD]))

    shown = terminal.result().stdout

    for words in ("3 MiB at its peak", "ran out, resumed after 1m 30s", "paused until resumed"):
        assert words in shown


def test_wait_says_once_what_holds_up_a_task_further_up_the_chain(terminal):
    def change(task):
        watch.send_response(WatchTasksResponse(events=[TaskEvent(task=task)]))

    terminal.start("wait", "3")
    _, watch = terminal.stream("WatchTasks")
    watch.send_response(WatchTasksResponse())
    terminal.answer("GetTask", Task(id="3", state=QUEUED, after=["2"]))
    terminal.answer("GetTask", Task(id="2", state=QUEUED))
    stuck = {"state": QUEUED, "wait_code": task_pb2.WAIT_CODE_DEPENDENCY_FAILED}
    change(Task(id="9", **stuck))
    change(Task(id="2", **stuck))
    terminal.answer("GetTask", Task(id="2", wait_reason="task 1 failed", **stuck))
    change(Task(id="2", **stuck))
    change(Task(id="3", state=task_pb2.TASK_STATE_SUCCEEDED))

    assert terminal.result().stderr == "Task 2 waits: task 1 failed.\nTask 3 succeeded.\n"
