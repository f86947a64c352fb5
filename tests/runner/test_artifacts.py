"""The files that an agent returns, from its messages to the chat service."""

import errno
import random
from pathlib import Path

import pytest

from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.item_pb2 import CONTENT_STATE_STORED, CONTENT_STATE_TOO_LARGE, Item
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES, PIECE_BYTES, file_name
from shiftboss_runner.agents import screenshots
from shiftboss_runner.agents.returned_files import ReturnedFile, file_in
from shiftboss_runner.output import contents
from shiftboss_runner.output.feed import Feed
from shiftboss_runner.output.spool import Spool
from tests.support.artifacts import image, resource, returns, says

SECRET = "correct-horse-battery"


async def test_files_in_messages_and_results_are_kept_once_and_masked(stack):
    (named := stack.directory / "named.png").write_bytes(b"never read")
    link = {"type": "resource_link", "name": "Named", "uri": named.as_uri()}
    mcp_result = {"result": {"content": [image(b"raw"), resource("a.bin", "", b"blob")]}}
    script = [
        says(image(b"said")),
        says(link),
        says(resource("notes.md", "text/markdown", f"key: {SECRET}")),
        says(image(f"<svg>{SECRET}</svg>".encode(), "image/svg+xml")),
        returns(image(b"draft"), status="in_progress"),
        *[returns(image(b"final"), link, rawOutput={"result": "ZmluYWw="})] * 2,
        returns(id="codex", rawOutput=mcp_result),
        returns(image(b"unfinished"), id="open", status="in_progress"),
    ]

    task = await stack.run("\n".join(script), "scripted", secrets=[SECRET])

    async def content(item):
        if item.artifact.content_state != CONTENT_STATE_STORED:
            return item.artifact.title or item.tool.title + item.tool.output
        request = chat_pb2.ReadArtifactRequest(conversation_id=task.conversation_id, id=item.id)
        return b"".join([piece.data async for piece in stack.chat.ReadArtifact(request)])

    assert [await content(item) for item in await stack.items(task)] == [
        *(b"said", "Named", b"key: [masked]", b"<svg>[masked]</svg>"),
        *("Look", b"final", "Look", b"raw", b"blob", "Look", b"unfinished"),
    ]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (image(b"x", "Image/PNG; q=1"), ("image", "", "image/png", b"x")),
        ({"type": "image", "data": "A"}, ("image", "", "", None)),
        ({"type": "image", "data": "é", "mimeType": 3}, ("image", "", "", None)),
        ({"type": "image", "data": "", "uri": "/a.png"}, ("/a.png", "/a.png", "", None)),
        (resource("a", "", ""), ("file:///a", "file:///a", "text/plain", b"")),
        ({"name": "n", "uri": "data:image/gif;base64,eA=="}, ("n", "", "image/gif", b"x")),
        ({"type": "t", "name": "data:,a%20b", "uri": "data:,a%20b"}, ("t", "", "", b"a b")),
    ],
)
def test_a_block_is_read(block, expected):
    assert file_in(block) == ReturnedFile(*expected)


@pytest.mark.parametrize(
    ("title", "mime_type", "name"),
    [
        ("image", "image/webp", "7-image.webp"),
        ("file:///tmp/my%20Cat.JPG", "image/jpeg", "7-my_Cat.JPG"),
        ("page.html", "image/png", "7-page.html.png"),
        ("report", "application/pdf", "7-report.pdf"),
        ("../../.envrc", "", "7-envrc"),
        ("a\\b\x1b[2J\u202e$(x).txt", "text/plain", "7-a_b_2J_x_.txt"),
        ("..", "", "7-file"),
        ("𠀀" * 999, "", "7-" + "𠀀" * 50),
    ],
)
def test_a_file_is_saved_under_a_harmless_name(title, mime_type, name):
    assert file_name(Item(seq=7, artifact={"title": title, "mime_type": mime_type})) == name


def test_a_call_takes_the_screenshot_that_it_names_once_and_no_link_is_followed(tmp_path):
    spool = Spool(tmp_path, Assignment(run="r"))
    (copies := screenshots.folder(spool)).mkdir()
    for name in ("shot-1", "shot-2"):
        (copies / f"{name}.png").write_text(name)
    (tmp_path / "private").write_text("private")
    (copies / "shot-3.png").symlink_to(tmp_path / "private")

    outputs = ["other", "is shot-1.", "is shot-1.", "is shot-3.", "is shot-2."]
    taken = [screenshots.take_copy(spool, output) for output in outputs]

    assert [file and file.content for file in taken] == [None, b"shot-1", None, None, b"shot-2"]


def spooled(folder, files):
    spool = Spool(folder, Assignment(run="r"))
    for id, content in files.items():
        spool.contents.add(item := Item(id=id), content)
        spool.add_items([ItemWrite(item=item)])
    return spool


def uploaded(spool, crash_after=None):
    """Return each artifact with the content that had been sent when its item was first sent."""
    feed, sent, items, count = Feed(spool), {}, {}, 0
    while found := feed.next_batch():
        batch, feed.cursor = found
        assert batch.ByteSize() < 3 * PIECE_BYTES
        for piece in batch.pieces:
            sent.setdefault(piece.item_id, {})[piece.number] = piece.data
        for item in (write.item for write in batch.writes if write.item.id != "prompt"):
            items.setdefault(item.id, b"".join(sent.get(item.id, {}).values()))
        if (count := count + 1) == crash_after:
            feed = Feed(Spool(spool.folder, spool.assignment))
    return items


@pytest.mark.parametrize("crash_after", range(7))
def test_content_goes_before_its_item_and_then_leaves_the_spool(tmp_path, crash_after):
    sizes = {"a": 9, "b": 2 * PIECE_BYTES + 1, "c": PIECE_BYTES, "d": 1}
    files = {id: random.Random(size).randbytes(size) for id, size in sizes.items()}
    spool = spooled(tmp_path, files)

    assert spool.items.size < 200
    assert uploaded(spool, crash_after) == files
    assert not list(tmp_path.glob("contents/*"))


def test_a_file_over_the_limit_keeps_only_its_size(tmp_path):
    spool = spooled(tmp_path, {"a": bytes(MAX_ARTIFACT_BYTES + 1)})

    [artifact] = (write.item.artifact for write in spool.items.all())
    assert artifact.content_state == CONTENT_STATE_TOO_LARGE
    assert (artifact.size_bytes, uploaded(spool)) == (MAX_ARTIFACT_BYTES + 1, {"a": b""})


def test_a_spool_that_waits_for_chat_keeps_only_the_latest_content(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_CONVERSATION_BYTES", 4)

    spool = spooled(tmp_path, {"a": b"aa", "b": b"bb", "c": b"cc"})

    assert uploaded(spool) == {"a": b"", "b": b"bb", "c": b"cc"}


def test_a_full_disk_loses_the_content_and_not_the_run(tmp_path, monkeypatch):
    def fill(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)

    assert uploaded(spooled(tmp_path, {"a": b"aa"})) == {"a": b""}
