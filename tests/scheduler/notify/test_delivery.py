"""From the real scheduler and load service to a real web server."""

import asyncio
import contextlib
import sqlite3
from datetime import timedelta

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_SERVICE
from shiftboss.internal.runner.v1.runner_pb2 import Findings, ReportCrashesRequest
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss.scheduler.v1 import agents_pb2, agents_pb2_grpc, approval_pb2, scheduler_pb2
from shiftboss.scheduler.v1.review_pb2 import CancelMergeRequest
from shiftboss_common.loops import in_background
from shiftboss_load.service import open_load
from shiftboss_load.settings import LoadSettings
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.notify.notifier import MOST_TRIES, QUIET_SECONDS
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.start import Audience
from shiftboss_scheduler.service import open_scheduler
from shiftboss_scheduler.settings import SchedulerSettings
from tests.scheduler.fleet_steps import machine, passing, vanish
from tests.scheduler.model_repo import ModelRepo
from tests.scheduler.test_schedules import Planner
from tests.support.checks import eventually
from tests.support.logs import capture_logs
from tests.support.questions import CODEX, approval_of

NOTHING = dict.fromkeys(("succeeded", "failed", "cancelled", "needsInput", "paused", "waiting"), 0)


class Night:
    """A scheduler that can be restarted with other targets."""

    def __init__(self, rig):
        self._rig, self._scheduler = rig, None

    async def start(self, **targets):
        await self.stop()
        rig = self._rig
        audience = Audience({name: TargetSettings(**given) for name, given in targets.items()})
        load, policy = rig.host.link("load", ROLE_SERVICE), Policy(SchedulerSettings(), False)
        opening = open_scheduler(rig.home, rig.clock, load, policy, audience)
        self._scheduler = await rig.host.start("scheduler", opening)
        await rig.runner.connect()

    async def stop(self):
        self._rig.runner.disconnect()
        if self._scheduler:
            await self._scheduler.stop()

    async def finish(self, state="SUCCEEDED", **report):
        task = await self._rig.create()
        await self._rig.runner.end(task.id, state, **report)
        return task.id

    async def ask(self, id):
        task = await self._rig.create(agent="claude")
        kind = approval_pb2.APPROVAL_KIND_COMMAND
        approval = approval_pb2.Approval(id=id, kind=kind, title="Test", command="npm test")
        await self._rig.runner.report(task.id, "RUNNING", approval=approval)
        await self._rig.until(task.id, "NEEDS_INPUT")
        return task.id, approval

    def stored(self, query):
        with contextlib.closing(sqlite3.connect(self._rig.home.database("scheduler"))) as db:
            return db.execute(query).fetchone()[0]

    async def collected(self):
        """Wait until every target has read the whole event log."""
        behind = """SELECT count(*) FROM notification_targets
            WHERE json_extract(progress, '$.revision') < (SELECT max(revision) FROM events)"""
        await eventually(lambda: not self.stored(behind))

    async def delivered(self):
        await self.collected()
        await eventually(lambda: not self.stored("SELECT count(*) FROM outbox"))

    async def quiet(self):
        """Allow time for a "queue empty" notification, so that a test can assert that none came."""
        await self.delivered()
        for _ in range(5):
            await asyncio.sleep(0.05)
            self._rig.clock.advance(QUIET_SECONDS)
        await self.delivered()

    async def heard(self, hook, count):
        await eventually(lambda: len(hook.requests) >= count or self._rig.clock.advance(1))
        return hook.payloads

    async def pass_time_until(self, probe):
        await eventually(lambda: probe() or self._rig.clock.advance(900))


@pytest.fixture
def night(rig):
    return Night(rig)


def told(payloads):
    return [(p["event"], *(item.get("taskId") for item in p["items"])) for p in payloads]


async def test_a_refused_merge_is_told_and_one_that_is_taken_out_is_not(night, rig, hook):
    await night.start(web={"url": hook.url, "events": ["merge_refused"]})
    rig.runner.findings.MergeFrom(Findings(repository=True, current_branch="main"))
    for path in ("a", "b"):
        await rig.finish(path, auto_merge=True, passed=True)
    await rig.reviews.CancelMerge(CancelMergeRequest(id="1"))
    repo = ModelRepo(rig)
    repo.passes = lambda ids: False

    async with in_background(repo.run):
        [refusal] = await night.heard(hook, 1)

    assert refusal["title"] == "The merge of task 2 was refused"
    assert refusal["items"][0]["detail"] == (await rig.get("2")).merge.reason


async def test_the_summary_comes_at_its_hour_once_however_many_were_missed(night, rig, hook):
    at = (rig.clock.now() + timedelta(hours=2)).astimezone().strftime("%H:%M")
    target = {"url": hook.url, "events": [], "summary_at": at}
    await night.start(web=target)
    await night.finish("FAILED", reason="A secret plan failed.")
    rig.clock.advance(3600)
    await night.quiet()
    assert not hook.requests

    await night.pass_time_until(lambda: hook.requests)
    [summary] = hook.payloads
    assert (summary["event"], summary["items"][0]["stuck"]) == ("summary", 1)
    assert "Stuck: failed (1)." in summary["text"] and "secret" not in str(summary)

    await night.delivered()
    await night.stop()
    rig.clock.advance(3 * 86400)
    await night.start(web=target)
    await night.heard(hook, 2)
    await night.quiet()
    assert len(hook.requests) == 2


async def test_ends_arrive_in_order_and_then_the_tally(night, rig, hook):
    await night.start(web={"url": hook.url})
    for title in ("Mend \x1b[31mit", "Second", "Third"):
        await rig.create(title=title)
    await rig.cancel("3")
    await rig.runner.end("1", "FAILED", reason="It exited with 3.")
    await rig.runner.end("2", last_message="private output")

    failed, finished, empty = await night.heard(hook, 3)

    assert failed == {
        "id": hook.requests[0][0]["shiftboss-notification-id"],
        "event": "failed",
        "time": "2026-03-02T22:00:00Z",
        "title": "Task 1 failed",
        "text": "Mend it\nIt exited with 3.",
        "link": "",
        "count": 1,
        "items": [
            {"taskId": "1", "taskTitle": "Mend it", "agent": "shell", "machine": "laptop"}
            | {"workspace": "default", "detail": "It exited with 3."}
        ],
    }
    assert (finished["title"], finished["text"]) == ("Task 2 finished", "Second")
    assert "private" not in str(finished)
    assert empty["text"] == "1 succeeded, 1 failed and 1 cancelled."


async def test_tasks_queued_one_by_one_empty_the_queue_once(night, hook):
    await night.start(web={"url": hook.url, "events": ["queue_empty"]})
    for _ in range(3):
        await night.finish()
        await night.collected()

    assert (await night.heard(hook, 1))[0]["items"] == [NOTHING | {"succeeded": 3}]


async def test_tasks_that_wait_for_ever_do_not_keep_the_queue_from_being_empty(night, rig, hook):
    await night.start(web={"url": hook.url, "events": ["queue_empty"]})
    await rig.create()
    stuck = await rig.create(needs=["gpu"])
    await rig.create(after=["1"])
    await rig.create(after=[stuck.id])
    await rig.pause((await rig.create(needs=["gpu"])).id)
    await rig.runner.end("1", "FAILED")
    await night.heard(hook, 1)
    await rig.cancel(stuck.id)  # Nothing has run since.
    await night.quiet()

    [empty] = hook.payloads
    assert empty["items"] == [NOTHING | {"failed": 1, "paused": 1, "waiting": 3}]


async def test_a_task_parked_by_a_limit_needs_nobody_and_keeps_the_queue_going(night, rig, hook):
    await night.start(web={"url": hook.url, "events": ["needs_input", "queue_empty"]})
    parked = await rig.create(agent="claude")
    await rig.runner.end(parked.id, "LIMITED", reason="Limit.")
    await night.finish()
    await night.quiet()
    assert hook.payloads == []

    await night.pass_time_until(lambda: len(rig.runner.assignments) == 3)
    await rig.runner.end(parked.id)

    assert (await night.heard(hook, 1))[0]["items"] == [NOTHING | {"succeeded": 2}]


async def test_a_request_is_told_and_the_queue_is_empty_once_its_agent_has_ended(night, rig, hook):
    await night.start(web={"url": hook.url})
    id, approval = await night.ask("a")
    await night.quiet()
    [asked] = hook.payloads
    assert "It asks: npm test" in asked["text"] and asked["items"][0]["approvalId"] == "a"

    await rig.runner.end(id, "SUSPENDED", approval=approval)

    assert (await night.heard(hook, 2))[1]["items"] == [NOTHING | {"needsInput": 1}]


async def test_a_question_is_told_with_its_choices(night, rig, hook):
    await night.start(web={"url": hook.url})
    task = await rig.create(agent="claude")

    await rig.runner.report(task.id, "RUNNING", approval=approval_of(CODEX))

    assert "It asks: Which database? (Postgres / SQLite)" in (await night.heard(hook, 1))[0]["text"]


async def test_a_request_that_is_answered_first_is_not_sent(night, rig, hook):
    hook.status = 503
    await night.start(web={"url": hook.url, "events": ["needs_input"]})
    answered, _ = await night.ask("a")
    await hook.got(1)
    still_open, _ = await night.ask("b")
    await rig.api.ApproveTask(scheduler_pb2.ApproveTaskRequest(id=answered, approval_id="a"))
    hook.status = 200

    await night.pass_time_until(lambda: len(hook.requests) > 1)
    await night.delivered()

    assert told(hook.payloads[1:]) == [("needs_input", still_open)]


async def test_a_failed_log_in_is_told_once_for_each_outage(night, rig, hook):
    accounts = agents_pb2_grpc.AgentServiceStub(rig.host.link("scheduler").channel)

    async def try_again(state):
        before = len(rig.runner.assignments)
        await accounts.ResumeAccount(agents_pb2.ResumeAccountRequest(id="claude"))
        await eventually(lambda: len(rig.runner.assignments) > before)
        await rig.runner.end(rig.runner.assignments[before].task.id, state, reason="Log in.")
        await night.delivered()

    target = {"url": hook.url, "events": ["needs_input"]}
    await night.start(web=target)
    for task in [await rig.create(agent="claude") for _ in range(2)]:
        await rig.runner.end(task.id, "LOGGED_OUT", reason="Log in.")
    await night.delivered()
    await night.start(web=target)
    rig.clock.advance(1)
    await try_again("LOGGED_OUT")
    assert [p["title"] for p in hook.payloads] == ["claude is not logged in on laptop"]

    rig.clock.advance(1)
    await try_again("SUCCEEDED")
    await rig.runner.end("2", "LOGGED_OUT", reason="Log in.")

    assert len(await hook.got(2)) == 2


async def test_a_retry_keeps_its_id_and_its_place_across_a_restart(night, hook):
    hook.status = 500
    target = {"url": hook.url, "events": ["finished", "failed"]}
    await night.start(web=target)
    await night.finish()
    await hook.got(1)
    await night.finish("FAILED")
    await night.finish()
    await night.finish("FAILED")
    assert len(hook.requests) == 1  # The clock stands still.

    hook.status = 204
    await night.start(web=target)
    await night.delivered()

    first, *later = hook.payloads
    assert later[0] == first
    assert told(later[1:]) == [("failed", "2", "4"), ("finished", "3")]


@pytest.mark.parametrize(("status", "tries"), [(503, MOST_TRIES), (400, 1)])
async def test_it_is_dropped_in_the_end_with_a_log_line_and_no_secret(night, hook, status, tries):
    hook.status = status
    await night.start(web={"url": hook.url, "headers": {"Key": "SECRET"}, "events": ["finished"]})

    with capture_logs() as logs:
        await night.finish()
        await night.pass_time_until(lambda: "dropped a notification" in str(logs))
    await night.delivered()

    assert len(hook.requests) == tries and "SECRET" not in str(logs)


async def test_a_target_that_hangs_delays_no_other(night, hook, other_hook):
    hook.status = None
    await night.start(slow={"url": hook.url, "timeout": "5m"}, quick={"url": other_hook.url})
    await night.finish()
    await hook.got(1)

    assert told(await night.heard(other_hook, 2)) == [("finished", "1"), ("queue_empty", None)]
    assert len(hook.requests) == 1


async def test_a_target_that_is_new_or_was_removed_gets_nothing_old(night, hook):
    target = {"url": hook.url, "events": ["finished"]}
    hook.status = 500
    await night.start(web=target)
    await night.finish()
    await hook.got(1)
    await night.start()
    await night.finish()
    rows = "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM notification_targets)"
    assert night.stored(rows) == 0

    hook.status = 200
    await night.start(web=target)
    await night.finish()
    await night.delivered()

    assert told(hook.payloads[1:]) == [("finished", "3")]


async def test_past_its_allowance_ends_wait_and_go_together(night, rig, hook):
    await night.start(web={"url": hook.url, "events": ["finished", "needs_input"]})
    for count in range(1, 11):
        await night.finish()
        await hook.got(count)
    for _ in range(3):
        await night.finish()
        await night.collected()

    await night.ask("a")

    assert told((await hook.got(12))[10:]) == [
        ("finished", "11", "12", "13"),
        ("needs_input", "14"),
    ]


async def test_each_load_alert_is_told_once_even_one_from_a_time_down(night, rig, hook):
    await rig.host.start("load", open_load(rig.home, LoadSettings(), rig.clock))
    load = load_pb2_grpc.LoadServiceStub(rig.host.link("load").channel)

    async def alert_count():
        return len((await load.ListAlerts(load_pb2.ListAlertsRequest())).alerts)

    async def raise_alert(mebibytes):
        await rig.sample()
        before = await alert_count()
        while await alert_count() == before:
            await rig.sample(disk_free_bytes=mebibytes << 20)
            rig.clock.advance(30)

    await raise_alert(1)
    await night.start(web={"url": hook.url})
    await raise_alert(2)
    await hook.got(1)
    await night.delivered()
    await night.stop()
    await raise_alert(3)
    await night.start(web={"url": hook.url})
    await hook.got(2)
    await raise_alert(4)

    payloads = await hook.got(3)
    assert [(p["title"], p["count"]) for p in payloads] == [("laptop is overloaded", 1)] * 3
    assert all(f"{size} MiB" in p["text"] for size, p in zip((2, 3, 4), payloads, strict=True))


async def test_a_lost_machine_is_told_once_for_each_loss_and_one_asleep_never(
    night, rig, hook, other_hook
):
    targets = {"web": {"url": hook.url}, "other": {"url": other_hook.url, "events": ["failed"]}}
    await night.start(**targets)
    await vanish(rig, await rig.join("air", sleeps=True), "air")

    for losses in (1, 2):
        await vanish(rig, await rig.join("mini"), "mini")
        async with passing(rig.clock):
            await night.heard(hook, losses)
        assert (await machine(rig, "mini")).lost
        await night.delivered()
        await night.start(**targets)
        rig.clock.advance(3600)
        await night.quiet()

    assert [(told["event"], told["title"], told["items"]) for told in hook.payloads] == 2 * [
        (
            "machine_lost",
            "mini is lost",
            [{"machine": "mini", "detail": "mini has been away for 10m."}],
        )
    ]
    assert not other_hook.requests


async def test_a_schedule_that_keeps_failing_is_told(night, rig, hook):
    await night.start(web={"url": hook.url, "events": ["schedule_paused"]})
    planner = Planner(rig)
    await planner.add()
    for _ in range(3):
        await rig.runner.end(*await planner.run(), "FAILED")

    [told] = await night.heard(hook, 1)
    assert (told["event"], told["title"]) == ("schedule_paused", "Schedule nightly is paused")
    assert told["text"] == "It failed 3 times in a row. `shiftboss show 3` has the last failure."


async def test_a_machines_report_of_crashes_is_told_as_one_short_line(night, rig, hook):
    await night.start(web={"url": hook.url})
    runners = RunnerServiceStub(rig.host.link("scheduler", ROLE_MACHINE, "mini").channel)

    await runners.ReportCrashes(ReportCrashesRequest(detail="It\nfailed" + 9000 * "!"))

    [told] = await night.heard(hook, 1)
    assert (told["event"], told["title"]) == ("machine_crashing", "mini keeps crashing")
    assert told["text"].startswith("It failed!") and len(told["text"]) <= 500
