"""The digest of a workspace."""

import re

from shiftboss.scheduler.v1 import board_pb2, board_pb2_grpc, scheduler_pb2
from shiftboss.scheduler.v1.column_pb2 import COLUMN_LATER, COLUMN_NEXT
from shiftboss_scheduler.orchestration import digest
from tests.scheduler.orchestrators import without_marks


async def test_the_digest_says_what_runs_waits_and_is_blocked_and_why(rig, chief):
    board = board_pb2_grpc.BoardServiceStub(rig.host.link("scheduler").channel)
    await rig.runner.end((await rig.create(title="Done")).id, last_message="Fine.")
    await rig.create(title="Runs")
    await rig.create(title="Follows", after=["2"])
    for title in ("Stuck", "Dreaded"):
        await rig.create(title=title, needs=["gpu"])
    await board.UpdateCard(board_pb2.UpdateCardRequest(card={"task": "4", "blockers": ["No key"]}))
    for column in (COLUMN_NEXT, COLUMN_LATER) * 3:
        await board.UpdateCard(board_pb2.UpdateCardRequest(card={"task": "5", "column": column}))

    found = dict(re.findall("## (.*) .1.\n(.*)", without_marks(await chief.digest())))
    assert found.pop("Blocked").startswith('- Task 4 "Stuck" waits: "it is blocked by \\"No key')
    assert found.pop("Put off").startswith('- Task 5 "Dreaded" waits: "its card is in later')
    assert re.fullmatch('- Task 3 "Follows" waits: ".*task 2.*"', found.pop("Waiting"))
    assert found == {
        "Running": '- Task 2 "Runs" runs with shell.',
        "Put off again and again": '- Task 5 "Dreaded" is in later: deferred 3 times, blocked 0 times.',  # noqa: E501
        "Finished": '- Task 1 "Done" finished. It said last: "Fine."',
    }
    await rig.cancel("5")
    assert '"Dreaded" is in later (cancelled): deferred 3' in without_marks(await chief.digest())


async def test_the_digest_is_bounded_and_a_long_queue_crowds_nothing_out(rig, chief):
    for more in ({"needs": ["gpu"]}, {"column": COLUMN_LATER}, {}):
        defaults = {"prompt": "true", "agent": "shell", "directory": "/a", "title": '"' * 200}
        await rig.api.BatchCreateTasks(
            scheduler_pb2.BatchCreateTasksRequest(defaults=defaults | more, entries=[{}] * 300)
        )
    await rig.runner.end("601", "FAILED", reason="No luck. " * 200)

    text = await chief.digest()
    assert digest.MAX_CHARACTERS - 1000 < len(text) <= digest.MAX_CHARACTERS
    assert re.findall("## (.*)", text) == [
        *("Failed (1)", "Running (2)", "Waiting (597)", "Put off (300)")
    ]
    assert "No luck" in text
    assert text.count("\n- Task") + sum(map(int, re.findall(r"And (\d+) more", text))) == 900
