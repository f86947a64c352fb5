import json

import grpc
from click import testing
from google.protobuf.empty_pb2 import Empty

from shiftboss.chat.v1.chat_pb2 import (
    Conversation,
    ListConversationsResponse,
    ListItemsResponse,
    ReadItemResponse,
)
from shiftboss.chat.v1.item_pb2 import Item

STORED = Conversation(id="task-1", title="a <b>\n# c\x1b[2J", agent="codex", item_count=1200)


def test_list_goes_over_pages_up_to_its_limit(terminal):
    terminal.start("conversation", "list", "-a", "codex", "--limit", "2", color=True)
    page = ListConversationsResponse(conversations=[STORED], next_page_token="more")
    terminal.answer("ListConversations", page)
    request = terminal.answer("ListConversations", page)
    assert (request.agent, request.page_token, request.page_size) == ("codex", "more", 1)
    result = terminal.result()
    assert result.stdout.count("1,200") == 2 and "\x1b" not in result.stdout
    assert "--limit" in result.stderr


def test_list_leaves_room_for_the_title_on_a_narrow_terminal(terminal, monkeypatch):
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: True, raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    about = {"title": "Mend the checkout page", "directory": "/home/someone/projects/shop"}
    ids = ["opencode-ses_0123456789abCdEfGhIjKlMnOp", "codex-01234567-89ab-7def-8123-456789abcdef"]
    alike = ["gemini-01234567-89ab-1", "gemini-01234567-89ab-2"]
    terminal.start("conversation", "list")
    page = ListConversationsResponse(conversations=[{"id": id, **about} for id in ids + alike])
    terminal.answer("ListConversations", page)

    rows = terminal.result().stdout.splitlines()[1:]
    starts = ["opencode-ses_0123456789ab", "codex-01234567-89ab"]
    assert [row.split()[0] for row in rows] == starts + alike
    assert all(len(row) <= 80 and row.endswith(" shop       " + about["title"]) for row in rows)


def test_delete_deletes_nothing_unless_every_id_names_one_conversation(terminal):
    terminal.start("conversation", "delete", "1", "codex")
    terminal.answer("GetConversation", STORED)
    terminal.fail("GetConversation", "NOT_FOUND")
    both = ListConversationsResponse(conversations=[{"id": "codex-a"}, {"id": "codex-b"}])
    terminal.answer("ListConversations", both)
    assert "codex-a and codex-b; give more" in terminal.result().stderr

    terminal.start("conversation", "delete", "task-1")
    # There must be no prefix search, which could find task-12.
    terminal.fail("GetConversation", "NOT_FOUND", "No such.")
    assert terminal.result().stderr == "Error: No such.\n"

    terminal.start("conversation", "delete", "1")
    terminal.answer("GetConversation", STORED)
    assert terminal.answer("DeleteConversation", Empty()).id == "task-1"
    assert terminal.result().stderr == "Deleted task-1.\n"


def test_delete_says_what_stays_of_a_task(terminal):
    terminal.start("conversation", "delete", "1")
    terminal.answer("GetConversation", Conversation(id="task-1", task="1"))
    terminal.answer("DeleteConversation", Empty())

    assert "Task 1 stays in the scheduler, with its title, prompt" in terminal.result().stderr


def test_markdown_keeps_text_inside_its_fence_and_marks_what_was_undone(terminal):
    said = Item(seq=1, undone=True, assistant={"text": "a\n````\n# out\x1b[2J\n"})
    ran = Item(seq=2, tool={"title": "[x](y)", "command": "ls", "exit_code": 2})
    terminal.start("export", "1", color=True)
    terminal.answer("GetConversation", STORED)
    terminal.answer("ListItems", ListItemsResponse(items=[said, ran]))

    text = terminal.result().stdout
    assert text.startswith("# a \\<b\\> \\# c\n") and "## 1. Assistant (undone), " in text
    assert "\n`````text\na\n````\n# out\n`````\n" in text
    assert text.endswith("### \\[x\\](y)\n\n```sh\nls\n```\n\nIt exited with 2.\n")


def test_json_lines_have_even_the_largest_item_whole(terminal, tmp_path):
    cut = Item(id="big", truncated=True, note={"text": "世"})
    terminal.start("export", "1", "-o", str(tmp_path / "out.jsonl"))
    terminal.answer("GetConversation", STORED)
    terminal.answer("ListItems", ListItemsResponse(items=[Item(id="a", undone=True), cut]))
    terminal.answer("GetItem", cut)
    _, call = terminal.stream("ReadItem")
    for piece in ('{"id": "big", "note": {"te', 'xt": "世界"}}'):
        call.send_response(ReadItemResponse(json=piece))
    call.terminate((), grpc.StatusCode.OK, "")

    assert terminal.result().stdout == ""
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())
    assert (first["undone"], second["note"], second["truncated"]) == (True, {"text": "世界"}, False)


def test_an_export_that_fails_leaves_the_file_as_it_was(terminal, tmp_path):
    (tmp_path / "out.md").write_text("before")
    terminal.start("export", "1", "-o", str(tmp_path / "out.md"))
    terminal.answer("GetConversation", STORED)
    terminal.answer("ListItems", ListItemsResponse(cursor_reset=True))
    assert "imported afresh" in terminal.result().stderr
    assert (tmp_path / "out.md").read_text() == "before"
