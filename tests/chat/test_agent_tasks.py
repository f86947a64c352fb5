"""Scheduler events about agents: their approval requests, and their conversations' ids."""

import pytest

from shiftboss.chat.v1 import item_pb2
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_ANSWERED as ANSWERED
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_ASKED as ASKED
from shiftboss_chat.recording.approvals import item_for
from tests.chat.test_follower import Scheduler, caught_up, serve
from tests.support.checks import eventually


def request(id, state="PENDING", title="make test", **fields):
    return approval_pb2.Approval(id=id, title=title, state=f"APPROVAL_STATE_{state}", **fields)


def tell(scheduler, kind, approval, **fields):
    scheduler.happen(kind, **fields)
    scheduler.events[-1].approval.CopyFrom(approval)


async def requests_in(chat, id="task-1"):
    return [
        (item.approval.title, item_pb2.ApprovalState.Name(item.approval.state), item.complete)
        for item in await chat.items(id)
        if item.HasField("approval")
    ]


@pytest.mark.parametrize("outcome", ["APPROVED", "DENIED", "WITHDRAWN"])
async def test_a_request_is_one_item_that_is_findable_until_it_is_answered(host, chat, outcome):
    scheduler = Scheduler()
    await serve(host, scheduler)
    tell(scheduler, ASKED, request("a" * 500))
    await caught_up(chat, scheduler)
    assert await requests_in(chat) == [("make test", "APPROVAL_STATE_PENDING", False)]
    assert (await chat.search("make test")).total == 1

    tell(scheduler, ANSWERED, request("a" * 500, outcome))
    tell(scheduler, ANSWERED, request("b", "APPROVED", "never waited"))
    await caught_up(chat, scheduler)

    assert await requests_in(chat) == [
        ("make test", f"APPROVAL_STATE_{outcome}", True),
        ("never waited", "APPROVAL_STATE_APPROVED", True),
    ]
    assert (await chat.search("make test")).total == 0


async def test_catching_up_opens_and_closes_requests(host, chat):
    scheduler = Scheduler()
    await serve(host, scheduler)
    tell(scheduler, ASKED, request("a", title="answered meanwhile"))
    tell(scheduler, ASKED, request("b"), id="2", pending_approval=request("b"))
    await caught_up(chat, scheduler)
    await chat.stop()
    scheduler.happen(ASKED, pending_approval=request("c", title="asked meanwhile"))
    scheduler.forgotten = len(scheduler.events)
    await chat.start()
    await eventually(lambda: scheduler.watches[-1].after_revision == scheduler.forgotten)

    assert await requests_in(chat) == [
        ("answered meanwhile", "APPROVAL_STATE_UNSPECIFIED", True),
        ("asked meanwhile", "APPROVAL_STATE_PENDING", False),
    ]
    assert await requests_in(chat, "task-2") == [("make test", "APPROVAL_STATE_PENDING", False)]


@pytest.mark.parametrize(
    ("title", "command", "shown"),
    [
        pytest.param("Edit a.py", "", "Edit a.py", id="no command"),
        pytest.param("Run make", "make\n", "Run make", id="the title holds it"),
        pytest.param("cd a ma…", "cd a\nmake all", "cd a\nmake all", id="the title is its start"),
        pytest.param("Clean up", "rm -r a", "Clean up\nrm -r a", id="the title only describes it"),
    ],
)
def test_a_request_s_title_shows_its_whole_command_once(title, command, shown):
    assert item_for(request("a", title=title, command=command)).approval.title == shown
