"""Bursts of notices, and the text of their notifications."""

from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest
from shiftboss_common.db.storage import open_database
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.notify import outbox
from shiftboss_scheduler.notify.outbox import Notice
from shiftboss_scheduler.notify.pacing import Pace
from shiftboss_scheduler.notify.wording import compose
from shiftboss_scheduler.service import MIGRATIONS

NOW = datetime(2026, 3, 2, tzinfo=UTC)


def notice(id, event="finished", title="Test", detail=""):
    return Notice(event, NOW, {"taskId": str(id), "taskTitle": title, "detail": detail})


async def test_ten_thousand_ends_make_one_notification_and_few_rows(home):
    def burst(db):
        for first in range(0, 10_000, 400):
            outbox.add(db, "phone", map(notice, range(first, first + 400)))
        outbox.seal(db, "phone", "finished")
        return outbox.sealed(db, "phone")

    async with open_database(home.database("scheduler"), MIGRATIONS) as database:
        bundle = await database.write(burst)

    notification = compose(bundle.id, bundle.notices)
    assert len(bundle.notices) == outbox.MOST_WAITING
    assert (notification.title, len(notification.items)) == ("10,000 tasks finished", 20)
    assert notification.text.endswith("Task 7: Test\nand 9,992 more")


def test_an_end_each_second_for_an_hour_makes_sixteen_notifications():
    pace, sent = Pace(), 0
    for second in range(3601):
        if not pace.wait(["finished"], second):
            pace.spend("finished", second)
            sent += 1

    assert sent == 16
    assert pace.wait(["finished"], 3601) and not pace.wait(["finished", "needs_input"], 3601)


def test_tallies_that_go_together_add_their_ends_and_keep_the_last_state():
    tally = {"succeeded": 2, "failed": 1, "cancelled": 0, "needsInput": 0, "waiting": 0}
    notices = [Notice("queue_empty", NOW, tally | {"paused": paused}) for paused in (5, 1)]

    assert compose("id", notices).text == "4 succeeded, 2 failed and 1 paused."


@given(
    text=st.text(min_size=1) | st.just("😀"),
    count=st.integers(1, 30),
    event=st.sampled_from(["needs_input", "failed", "finished"]),
)
def test_any_text_fits_in_a_message_of_ntfy(text, count, event):
    title, detail = one_line(text * 200, 200), one_line(text * 500, 500)

    body, _ = compose("id", [notice(10**17, event, title, detail)] * count).encode("text")

    assert len(body) < 4096


async def test_a_deleted_task_is_in_no_notification(rig, host):
    await rig.start(slots=0)
    ids = [(await rig.create()).id for _ in range(2)]
    database = (await host.enter(open_database(rig.home.database("scheduler"), MIGRATIONS))).value
    await database.write(lambda db: outbox.add(db, "phone", map(notice, ids)))

    await rig.api.DeleteTask(DeleteTaskRequest(id="1"))

    def add_late_and_seal(db):
        outbox.add(db, "phone", [notice("1")])
        outbox.seal(db, "phone", "finished")
        return outbox.sealed(db, "phone")

    assert (await database.write(add_late_and_seal)).notices == [notice("2")]
