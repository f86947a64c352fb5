import contextlib
import json
import sqlite3

import pytest

from shiftboss.chat.v1 import item_pb2
from shiftboss_chat.histories.formats.opencode import OpenCodeDatabaseFormat
from tests.chat.formats.made_up import DATA_URI, NOON, NOON_MS, PIXELS, opencode, text, tool, turn
from tests.chat.formats.replay import read_database, read_document

IMAGE = {"type": "file", "mime": "image/png", "filename": "a.png", "url": DATA_URI}
EDIT = {"filePath": "a.py", "oldString": "y", "newString": "z"}
TWO_TURNS = [turn("user", "a"), turn("assistant", "A", "A2"), turn("user", "b")]
SCHEMA = """
CREATE TABLE session (id, parent_id, directory, title, revert, time_created, time_updated);
CREATE TABLE message (id, session_id, time_created, time_updated, data);
CREATE TABLE part (id, message_id, session_id, time_updated, data);
"""


def replying(*parts, **fields):
    return opencode(turn("assistant", *parts, **fields))


CASES = {
    "context": (
        opencode(
            turn("user", text("x") | {"synthetic": True}, text("y") | {"ignored": True}, "go")
        ),
        ["user: go"],
    ),
    "a prompt from the command line": (
        opencode(turn("user", r'"say \"hi\""'), turn("user", '"a" or "b"')),
        ['user: say "hi"', 'user: "a" or "b"'],
    ),
    "bookkeeping": (
        replying({"type": "step-start"}, {"type": "reasoning", "text": "hm"}, {"type": "patch"}),
        ["reasoning: hm"],
    ),
    "images": (
        replying(IMAGE, tool("read", {}, output="ok", attachments=[IMAGE])),
        ["artifact: a.png", "tool: read\nok", "artifact: a.png"],
    ),
    "an edit": (
        replying(tool("edit", EDIT, metadata={"diff": "Index: a\n@@ -7 +7 @@\n-y\n+z\n"})),
        ["tool: edit a.py\na.py\n@@ -7 +7 @@\n-y\n+z"],
    ),
    "a failed edit": (
        replying(tool("edit", EDIT, "error", error="No match")),
        ["tool: edit a.py\na.py\ny\nz\nNo match"],
    ),
    "to-dos": (replying(tool("todowrite", {"todos": [{"content": "Test"}]})), ["todos: Test"]),
    "an answered question": (
        replying(
            tool(
                "question",
                {"questions": [{"question": "Red?"}]},
                metadata={"answers": [["Blue", "Green"]]},
            )
        ),
        ["approval: Red?\nBlue, Green"],
    ),
    "an error": (
        replying(error={"name": "APIError", "data": {"message": "Quota"}}),
        ["error: Quota"],
    ),
    "an interruption": (
        replying(error={"name": "MessageAbortedError"}),
        ["note: The turn was interrupted."],
    ),
    "a compaction": (
        opencode(
            turn("user", "a", {"type": "compaction"}, summary={"title": "x"}),
            turn("assistant", "So far", summary=True),
        ),
        ["user: a", "note: The conversation was compacted.", "note: So far"],
    ),
    "a reverted message": (
        opencode(*TWO_TURNS, revert={"messageID": "msg_02"}),
        ["user: a", "assistant: A", "assistant: A2", "~user: b"],
    ),
    "a reverted part": (
        opencode(*TWO_TURNS, revert={"messageID": "msg_01", "partID": "prt_0101"}),
        ["user: a", "assistant: A", "~assistant: A2", "~user: b"],
    ),
}


@pytest.fixture
def db():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SCHEMA)
        yield db


def store(db, export):
    """Insert rows in reverse, so that the reader must order them by time and id."""
    info, session = export["info"], export["info"]["id"]
    row = (info.get("parentID"), info["directory"], info["title"], json.dumps(info.get("revert")))
    db.execute(
        "INSERT INTO session VALUES (?,?,?,?,?,?,1)", (session, *row, info["time"]["created"])
    )
    for each in reversed(export["messages"]):
        message = each["info"]
        row = (
            message["id"],
            session,
            message["time"]["created"],
            json.dumps(message | {"id": None}),
        )
        db.execute("INSERT INTO message VALUES (?,?,?,1,?)", row)
        for part in reversed(each["parts"]):
            row = (part["id"], message["id"], session, json.dumps(part | {"id": None}))
            db.execute("INSERT INTO part VALUES (?,?,?,1,?)", row)


def read_as_files(storage, export):
    def write(folder, value):
        (storage / folder).mkdir(parents=True, exist_ok=True)
        (storage / folder / f"{value['id']}.json").write_text(json.dumps(value))

    for each in export["messages"]:
        write("message/ses_1", each["info"])
        for part in each["parts"]:
            write(f"part/{each['info']['id']}", part)
    return read_document(export["info"], storage / "session/global/ses_1.json")


@pytest.mark.parametrize(("export", "expected"), CASES.values(), ids=CASES)
def test_parts_become_the_same_items_from_every_store(db, tmp_path, export, expected):
    store(db, export)
    replay = read_document(export)

    assert (replay.only.lines, replay.unknown) == (expected, [])
    assert replay.only == read_database(db).only == read_as_files(tmp_path, export).only
    assert replay.only.items[0].create_time.ToJsonString() == NOON
    assert PIXELS not in str(replay.only.items)


@pytest.mark.parametrize(("given", "title"), [("Cart", "Cart"), (f"New session - {NOON}", "a")])
def test_a_placeholder_is_no_title(given, title):
    assert read_document(opencode(*TWO_TURNS, title=given)).only.about.title == title


@pytest.mark.parametrize(("total", "written"), [(None, 14), (114, 14), (110, 10)])
def test_tokens_are_counted_once(total, written):
    tokens = {"input": 40, "cache": {"read": 60}, "output": 10, "reasoning": 4, "total": total}
    export = replying("x", {"type": "step-finish", "tokens": tokens}, tokens=tokens, modelID="big")

    told = read_document(export).only

    assert (told.tokens, told.about.model) == ((100, written), "big")


def test_a_command_that_exits_with_an_error_has_failed():
    export = replying(tool("bash", {"command": "make"}, output="no", metadata={"exit": 2}))

    call = read_document(export).only.items[0].tool

    assert (call.command, call.directory, call.exit_code) == ("make", "/shop", 2)
    assert call.status == item_pb2.TOOL_STATUS_FAILED


def test_a_subagent_is_linked_both_ways():
    parent = read_document(
        replying(tool("task", {"prompt": "a"}, metadata={"sessionId": "ses_2"}))
    ).only
    child = read_document(opencode(*TWO_TURNS, id="ses_2", parentID="ses_1")).only

    assert parent.items[0].tool.subagent_conversation_id == child.about.id == "opencode-ses_2"
    assert child.about.parent_conversation_id == parent.about.id
    assert child.items[0].origin == item_pb2.ORIGIN_TASK


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE part SET time_updated = 2 WHERE id = 'prt_0100'",
        "UPDATE message SET time_updated = 2 WHERE id = 'msg_01'",
        "DELETE FROM part WHERE id = 'prt_0100'",
        "UPDATE session SET revert = '{}' WHERE id = 'ses_1'",
    ],
)
def test_only_the_version_of_a_session_that_changed_moves(db, change):
    store(db, opencode(*TWO_TURNS))
    store(db, opencode(id="ses_2"))
    before = OpenCodeDatabaseFormat().versions(db)

    db.execute(change)

    after = OpenCodeDatabaseFormat().versions(db)
    assert [own_id for own_id in after if after[own_id] != before[own_id]] == ["ses_1"]


@pytest.mark.parametrize("data", ["{", "[]", None, b"\xff", 7])
def test_a_broken_row_loses_only_itself(db, data):
    store(db, opencode(*TWO_TURNS))
    db.execute("UPDATE part SET data = ? WHERE id = 'prt_0100'", (data,))

    replay = read_database(db)

    assert replay.only.lines == ["user: a", "assistant: A2", "user: b"]
    assert replay.skipped == ["The data of the part prt_0100 is not a JSON object."]


def test_no_other_table_is_read(db):
    store(db, opencode(*TWO_TURNS))
    tables = set()

    def note(action, table, *_):
        if action == sqlite3.SQLITE_READ:
            tables.add(table)
        return sqlite3.SQLITE_OK

    db.set_authorizer(note)
    read_database(db)

    assert tables == {"session", "message", "part"}


def test_another_programs_database_is_not_recognised(db):
    db.execute("DROP TABLE part")

    assert not OpenCodeDatabaseFormat().recognises(db)


def test_a_message_that_is_older_than_its_session_is_a_forks_copy():
    replies = [turn("assistant", "x", tokens={"input": sent}) for sent in (100, 7)]

    told = read_document(opencode(*replies, time={"created": NOON_MS + 1})).only

    assert (len(told.lines), told.tokens) == (2, (7, 0))
