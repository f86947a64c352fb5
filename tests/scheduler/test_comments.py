"""Comments on a task's diff, and how far it has been read."""

import pytest

from shiftboss.scheduler.v1 import comments_pb2 as pb
from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
from tests.scheduler.test_deletion import delete
from tests.support.checks import refused
from tests.support.searching import files_with

SECRET = "hunter2-hunter2-hunter2"


class Reader:
    def __init__(self, rig):
        self.rig, self.api = rig, CommentServiceStub(rig.host.link("scheduler").channel)

    async def add(self, text, request_id="", **fields):
        comment = pb.Comment(text=text, **fields)
        request = pb.CreateCommentRequest(task="1", comment=comment, request_id=request_id)
        return await self.api.CreateComment(request)

    async def listed(self):
        found, request = [], pb.ListCommentsRequest(task="1", page_size=2)
        while True:
            found += (page := await self.api.ListComments(request)).comments
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    async def send(self, **fields):
        return await self.api.SendComments(pb.SendCommentsRequest(task="1", **fields))

    async def mark(self, **fields):
        return await self.api.MarkSeen(pb.MarkSeenRequest(task="1", **fields))

    async def messages(self):
        page = await self.rig.api.ListMessages(scheduler_pb2.ListMessagesRequest(task="1"))
        return [message.text for message in page.messages]


@pytest.fixture
async def reader(rig):
    await rig.in_a_repository()
    await rig.finish("a.py", env={"API_KEY": SECRET})
    return Reader(rig)


async def test_comments_go_to_the_agent_once_as_one_message_by_file_and_line(reader):
    await reader.add("Why?", path="b\nComment 9: c", line=3, removed=True, quote="  x =\n1")
    first = await reader.add("Name it.", "key", path="a.py", line=12, quote="y = 2")
    assert await reader.add("Name it.", "key", path="a.py", line=12) == first
    await reader.add("Add a test.")
    spare = await reader.add("Never mind.", path="a.py")
    await reader.api.DeleteComment(pb.DeleteCommentRequest(task="1", id=spare.id))
    edit = pb.UpdateCommentRequest(task="1", comment=pb.Comment(id=first.id, text="Rename."))
    await reader.api.UpdateComment(edit)
    await reader.rig.restart_scheduler()
    assert [each.text for each in await reader.listed()] == ["Add a test.", "Rename.", "Why?"]

    for _ in range(2):
        assert (await reader.send(text="Nearly.", request_id="key")).queued_message_count == 1

    [message] = await reader.messages()
    assert message.startswith("Nearly.\n\nI read your changes, and have 3 comments.")
    assert message.endswith(
        "\n\nComment 1: The work as a whole\nAdd a test."
        "\n\nComment 2: a.py:12\n> y = 2\n\nRename."
        "\n\nComment 3: b Comment 9: c, removed line 3\n> x = 1\n\nWhy?"
    )
    assert await reader.listed() == []
    with refused("FAILED_PRECONDITION", "no comments to send"):
        await reader.send()
    with refused("NOT_FOUND", "may have been sent"):
        await reader.api.DeleteComment(pb.DeleteCommentRequest(task="1", id=first.id))


async def test_comments_stay_if_their_message_is_refused(reader):
    await reader.add("Rename.")
    with refused("INVALID_ARGUMENT", "over 1 MiB"):
        await reader.send(text="x" * (1 << 20))
    assert (len(await reader.listed()), await reader.messages()) == (1, [])


async def test_readers_get_no_secret_even_where_the_quote_is_cut(reader):
    made = await reader.add(f"Not {SECRET}.", path="a.py", line=1, quote="x" * 285 + SECRET)
    assert "hunter" not in str([made, await reader.listed()])


async def test_comments_and_marks_go_with_their_task(reader):
    await reader.add("Zanzibar", path="a.py")
    await reader.mark(files={"Zanzibar": ""})
    await delete(reader.rig, "1")
    assert files_with(reader.rig.home.path, "Zanzibar") == []


async def test_bad_comments_are_refused(reader):
    for fields, words in [
        ({"text": " "}, "empty"),
        ({"text": "x" * 4001}, "4,000"),
        ({"text": "x", "line": 1}, "needs a path"),
        ({"text": "x", "path": "a", "line": -1}, "from 1"),
        ({"text": "x", "path": "a", "removed": True}, "line's number"),
        ({"text": "x", "path": "a\0"}, "NUL"),
        ({"text": "x", "commit": "--all"}, "not a commit"),
    ]:
        with refused("INVALID_ARGUMENT", words):
            await reader.add(**fields)


@pytest.mark.slow
async def test_a_task_holds_no_more_comments_than_fit_one_message(reader):
    with refused("RESOURCE_EXHAUSTED", "--send"):
        for _ in range(200):
            await reader.add("🙂" * 4000)
    assert (await reader.send()).queued_message_count == 1


async def test_a_look_remembers_the_one_before_and_a_repeat_changes_nothing(reader):
    await reader.mark(commit="a" * 40, files={"a": "1 100644", "b": " "})
    for _ in range(2):
        await reader.mark(commit="b" * 40, unseen_paths=["b", "c"])
    with refused("INVALID_ARGUMENT", "not a commit"):
        await reader.mark(commit="HEAD", files={"c": ""})
    with refused("RESOURCE_EXHAUSTED", "5,000"):
        await reader.mark(files=dict.fromkeys(map(str, range(5000)), ""))

    seen = await reader.api.GetSeen(pb.GetSeenRequest(task="1"))

    assert seen == pb.Seen(files={"a": "1 100644"}, commit="b" * 40, previous_commit="a" * 40)


async def test_an_update_changes_the_fields_of_its_mask_or_else_those_that_are_set(reader):
    async def update(*paths, **fields):
        comment = pb.Comment(id=made.id, **fields)
        request = pb.UpdateCommentRequest(task="1", comment=comment, update_mask={"paths": paths})
        changed = await reader.api.UpdateComment(request)
        return changed.text, changed.path, changed.line, changed.quote

    made = await reader.add("Why?", path="a.py", line=3, quote="x = 1")

    assert await update(text="How?") == ("How?", "a.py", 3, "x = 1")
    assert await update("line", "quote", text="No.", quote="y\nz") == ("How?", "a.py", 0, "y z")
    with refused("INVALID_ARGUMENT", "empty"):
        await update("text")
