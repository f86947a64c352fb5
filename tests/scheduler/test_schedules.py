"""Schedules, on a fake clock that starts on Monday 2026-03-02 at 22:00 UTC."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import Findings
from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1.scheduler_pb2 import ReleaseQueueRequest
from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub
from shiftboss_common.contracts.restored import HOLD_FILE
from shiftboss_common.contracts.schedules import outcome_word
from shiftboss_common.contracts.task_states import is_archived
from tests.support.checks import eventually, refused

HOUR = timedelta(hours=1)
SECRET = "hunter2-hunter2-hunter2"
AGENT = {"agent": "codex"}


class Planner:
    def __init__(self, rig):
        self.rig, self.api = rig, ScheduleServiceStub(rig.host.link("scheduler").channel)

    async def add(self, defaults=(), entries=({"task": {"prompt": "true"}},), **fields):
        defaults = {"agent": "shell", "directory": "/a"} | dict(defaults)
        usual = {"id": "nightly", "cron": "0 * * * *", "zone": "UTC"}
        schedule = pb.Schedule(tasks={"defaults": defaults, "entries": entries}, **usual | fields)
        return await self.api.CreateSchedule(pb.CreateScheduleRequest(schedule=schedule))

    async def get(self):
        return await self.api.GetSchedule(pb.GetScheduleRequest(id="nightly"))

    async def edit(self, *paths, **fields):
        schedule = pb.Schedule(id="nightly", **fields)
        request = pb.UpdateScheduleRequest(schedule=schedule, update_mask={"paths": paths})
        return await self.api.UpdateSchedule(request)

    async def run(self, **fields):
        return (await self.api.RunSchedule(pb.RunScheduleRequest(id="nightly", **fields))).tasks

    async def once(self, condition):
        async def probe():
            self.rig.clock.advance(0.01)  # The loop may have begun its nap since the last step.
            return condition(schedule := await self.get()) and schedule

        return await eventually(probe)

    async def after(self, time, *outcomes):
        """Let time pass, and wait until the newest occurrences have these outcomes."""
        self.rig.clock.advance(time)

        def is_so(schedule):
            is_due = schedule.next_time.ToDatetime(UTC) <= self.rig.clock.now()
            words = [outcome_word(one) for one in schedule.occurrences]
            return (schedule.pause_reason or not is_due) and words == list(outcomes)

        return await self.once(is_so)


@pytest.fixture
async def planner(rig):
    await rig.in_a_repository(slots=4)
    rig.runner.findings.project_directory = "/a"
    return Planner(rig)


async def test_missed_times_queue_one_task_also_across_a_restart(planner, rig):
    await planner.add(overlap=True)
    await rig.stop_scheduler()
    rig.clock.advance(30 * HOUR)
    await rig.restart_scheduler()

    delayed = await planner.once(lambda schedule: "not connected" in schedule.wait_reason)
    assert (delayed.failure_count, list(delayed.occurrences)) == (0, [])

    await rig.runner.connect()
    schedule = await planner.after(0, "unfinished")
    assert schedule.occurrences[0].due_time.ToDatetime() == datetime.fromisoformat("2026-03-04 04")
    assert (await rig.get("1")).trigger.schedule == "nightly"
    await rig.restart_scheduler()
    await rig.runner.connect()
    await planner.after(HOUR, "unfinished", "unfinished")
    assert len(await rig.states()) == 2


async def test_a_time_that_passed_in_sleep_is_noticed_within_seconds_of_waking(planner, rig):
    await planner.add()
    rig.clock.advance(3 * HOUR, asleep=True)

    await planner.after(5, "unfinished")


async def test_none_starts_while_the_last_is_unfinished_or_awaits_review(planner, rig):
    await planner.add(AGENT)
    await planner.after(HOUR, "unfinished")
    assert "1 is unfinished" in (await planner.after(HOUR, "skipped", "unfinished")).wait_reason

    await rig.succeed("1", "a.py")
    assert "1 awaits review" in (await planner.after(HOUR, "skipped", "succeeded")).wait_reason
    with refused("FAILED_PRECONDITION", "Task 1 awaits review", "--overlap"):
        await planner.run()

    await rig.archive("1")
    await planner.after(HOUR, "unfinished", "skipped", "succeeded")


@pytest.mark.parametrize(
    ("changes", "outcome", "archived"),
    [({}, "unchanged", True), ({"ignored_paths": ["report.log"]}, "succeeded", False)],
)
async def test_a_run_archives_itself_only_if_it_left_nothing(
    planner, rig, changes, outcome, archived
):
    await planner.add(AGENT)
    await planner.run()
    await rig.succeed("1", **changes)

    await planner.after(0, outcome)
    assert is_archived(await rig.get("1")) == archived


async def test_a_run_that_was_denied_something_stays_for_review(planner, rig):
    await planner.add(AGENT | {"unattended": True})
    await planner.run()
    await rig.runner.report("1", "RUNNING", approval={"id": "a", "title": "rm", "command": "rm x"})
    await rig.once("1", lambda task: task.denials)
    await rig.succeed("1")

    assert "1 awaits review" in (await planner.after(0, "unchanged")).wait_reason


async def test_a_run_that_spawned_a_task_does_not_take_it_into_the_archive(planner, rig):
    await planner.add()
    await planner.run()
    await rig.create(parent_task="1")
    await rig.runner.end("1")

    await planner.after(0, "succeeded")
    assert not is_archived(await rig.get("1"))


async def test_three_failures_or_refusals_in_a_row_pause_it(planner, rig):
    await planner.add(AGENT)
    await planner.after(HOUR, "unfinished")
    await rig.runner.end("1", "FAILED")
    rig.runner.findings.MergeFrom(Findings(directory_problem="/a is gone."))
    await planner.after(HOUR, "refused", "failed")

    paused = await planner.after(HOUR, "refused", "refused", "failed")
    assert paused.pause_reason == "It failed 3 times in a row. /a is gone."
    assert not paused.HasField("next_time")

    rig.clock.advance(5 * HOUR)
    resumed = await planner.api.ResumeSchedule(pb.ResumeScheduleRequest(id="nightly"))
    assert resumed.failure_count == 0
    assert resumed.next_time.ToDatetime(UTC) > rig.clock.now()


async def test_a_restored_home_holds_it_until_the_release(planner, rig):
    await planner.add()
    (rig.home.path / HOLD_FILE).touch()
    await rig.restart_scheduler()
    await rig.runner.connect()
    rig.clock.advance(2 * HOUR)
    held = await planner.get()
    assert "restored home" in held.wait_reason and not held.occurrences

    await rig.api.ReleaseQueue(ReleaseQueueRequest())
    await planner.after(0, "unfinished")


async def test_a_failed_chain_does_not_hold_the_schedule_up_for_good(planner, rig):
    steps = [("a", []), ("b", ["a"]), ("c", ["b"])]
    await planner.add(entries=[{"name": n, "task": {"prompt": n, "after": a}} for n, a in steps])
    await planner.after(HOUR, "unfinished")
    await rig.runner.end("1", "FAILED")

    await planner.after(HOUR, "unfinished", "failed")
    assert [is_archived(await rig.get(id)) for id in "123"] == [False, True, True]


async def test_a_retry_that_comes_after_until_is_a_failure_and_holds_nothing_up(planner, rig):
    await planner.add({"max_retries": 1}, until="+10m")
    await planner.after(HOUR, "unfinished")
    await rig.until("1", "STARTING")
    rig.clock.advance(HOUR / 4)
    await rig.runner.end("1", "FAILED")
    rig.clock.advance(HOUR / 4)
    await rig.until("1", "TOO_LATE")

    assert (await planner.after(HOUR / 2, "unfinished", "failed")).failure_count == 1


async def test_an_edit_neither_drops_tasks_nor_makes_a_command_of_a_prompt(planner):
    await planner.add(AGENT, [{"task": {"prompt": "One."}}, {"task": {"prompt": "Two."}}])

    with refused("INVALID_ARGUMENT", "2 tasks", "--from"):
        await planner.edit("tasks.defaults.prompt", tasks={"defaults": {"prompt": "until"}})
    with refused("INVALID_ARGUMENT", "cannot become a command"):
        await planner.edit("tasks.defaults.agent", tasks={"defaults": {"agent": "shell"}})


async def test_one_attempt_that_succeeds_is_a_success(planner, rig):
    await planner.add({"agent": "", "each": ["codex", "codex"]})
    assert await planner.run() == ["1", "2"]
    await rig.runner.end("1", "FAILED")
    await rig.succeed("2", "a.py")

    assert (await planner.after(0, "succeeded")).failure_count == 0


async def test_at_and_until_are_of_each_occurrence_in_the_schedules_zone(planner, rig):
    await planner.add(cron="0 20 * * *", zone="America/New_York", at="23:30", until="07:00")
    await planner.after(3 * HOUR, "unfinished")

    task = await rig.get("1")
    assert task.earliest_start_time.ToJsonString() == "2026-03-03T04:30:00Z"
    assert task.latest_start_time.ToJsonString() == "2026-03-03T12:00:00Z"
    await rig.cancel("1")
    late = await planner.after(36 * HOUR, "skipped", "cancelled")
    assert "only until 07:00" in late.occurrences[0].reason


async def test_work_starts_from_the_branch_that_was_checked_out_when_it_was_added(planner, rig):
    await planner.add(AGENT)
    rig.runner.findings.current_branch = "experiment"
    await planner.edit("tasks.defaults.model", tasks={"defaults": {"model": "large"}})
    anew = {"defaults": AGENT | {"directory": "/a"}, "entries": [{"task": {"prompt": "Again."}}]}
    await planner.edit("tasks", tasks=anew)
    await planner.run()

    assert (await rig.get("1")).base == "main"


async def test_a_repeated_or_concurrent_run_request_queues_once(planner, rig):
    await planner.add(overlap=True)

    answers = await asyncio.gather(*(planner.run(request_id="key") for _ in range(3)))
    assert [*answers, await planner.run(request_id="key")] == [["1"]] * 4
    assert len((await planner.get()).occurrences) == 1


async def test_secrets_are_masked_and_survive_edits(planner, rig):
    entries = [{"task": {"prompt": f"echo {SECRET}"}}]
    shown = await planner.add({"env": {"API_KEY": SECRET, "CI": "plain-value"}}, entries)
    listed = await planner.api.ListSchedules(pb.ListSchedulesRequest())
    assert SECRET not in f"{shown}{listed}" and "plain-value" not in f"{shown}{listed}"

    await planner.api.UpdateSchedule(pb.UpdateScheduleRequest(schedule=shown))
    with refused("ABORTED"):
        await planner.edit(every={"seconds": 600}, etag=shown.etag)
    shown.tasks.defaults.heavy = True
    with refused("INVALID_ARGUMENT", "masked copy"):
        await planner.edit(tasks=shown.tasks)
    edited = await planner.edit("every", "tasks.defaults.heavy", every=HOUR, tasks=shown.tasks)
    assert (edited.cron, edited.tasks.defaults.heavy) == ("", True)

    await planner.run()
    task = (await rig.runner.assigned("1", 1)).task
    assert (task.prompt, task.env["API_KEY"]) == (f"echo {SECRET}", SECRET)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": ""}, "either cron"),
        ({"cron": "", "every": {"seconds": 5}}, "from a minute"),
        ({"zone": "new york"}, "America/New_York"),
        ({"zone": "../../etc/passwd"}, "no time zone"),
        ({"at": "2026-12-24 18:00"}, "at cannot be"),
        ({"until": "tomorrow"}, "until cannot be"),
        ({"at": "+2h", "until": "+1h"}, "not after"),
        ({"id": "a/b"}, "name"),
        ({"defaults": {"earliest_start_time": {"seconds": 2**31}}}, "--at"),
        ({"defaults": {"workspace": "nowhere"}}, "nowhere"),
        ({"entries": [{"task": {"prompt": " "}}]}, "prompt is empty"),
    ],
)
async def test_a_bad_schedule_is_refused_with_its_cause(planner, rig, fields, words):
    with refused("INVALID_ARGUMENT", words):
        await planner.add(**fields)

    assert not (await planner.api.ListSchedules(pb.ListSchedulesRequest())).schedules
    assert await rig.states() == []


async def test_a_repeated_request_id_returns_the_first_schedule(planner):
    tasks = {"entries": [{"task": {"agent": "shell", "directory": "/a", "prompt": "true"}}]}
    schedule = pb.Schedule(id="nightly", cron="0 * * * *", tasks=tasks)

    def add(key):
        return planner.api.CreateSchedule(
            pb.CreateScheduleRequest(schedule=schedule, request_id=key)
        )

    assert await add("a") == await add("a")
    with refused("ALREADY_EXISTS"):
        await add("b")
