import base64
import json

import pytest

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_common.contracts.item_text import Role, readable_parts, readable_text

IMAGE = base64.b64encode(bytes(range(256))).decode()
QUESTION = {"title": "Ask", "questions": [{"text": "Which?", "answer": "This"}]}


@pytest.mark.parametrize(
    "kind", ["user", "assistant", "reasoning", "command_output", "plan", "note", "error"]
)
def test_text_is_read_without_its_control_sequences(kind):
    item = Item(id="hidden", run="hidden", **{kind: {"text": "1 \x1b[31mfailed\x1b[0m\0\r\nnext"}})
    assert readable_text(item) == "1 failed\nnext"


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        pytest.param(
            {
                "title": "List",
                "name": "execute",
                "command": "ls",
                "input_json": '"x"',
                "output": "a",
            },
            "List\nls\na",
            id="command",
        ),
        pytest.param({"title": "ls", "command": "ls"}, "ls", id="named after its command"),
        pytest.param(
            {"title": "Edit", "diffs": [{"path": "a.py", "patch": "-x\n+y"}], "output": "ok"},
            "Edit\na.py\n-x\n+y",
            id="diff",
        ),
        pytest.param({"prompt": "Look", "input_json": '"x"', "output": "a"}, "Look\na", id="agent"),
        pytest.param(
            {"input_json": '{"path": "caf\\u00e9\\n2", "more": [{"limit": 1.50}, null, ""]}'},
            "café\n2\n1.50",
            id="input without its names or escapes",
        ),
        pytest.param(
            {"input_json": json.dumps([IMAGE, f"see data:image/png;base64,{IMAGE}", "a" * 300])},
            "see \n" + "a" * 300,
            id="base64",
        ),
        pytest.param({"input_json": '"\\ud800 \\u001b[1mx"'}, "\ufffd x", id="unsafe escapes"),
        pytest.param({"input_json": "{half"}, "{half", id="broken JSON"),
        pytest.param({"input_json": "[" * 100_000}, "[" * 100_000, id="endless nesting"),
    ],
)
def test_a_tool_call_reads_as_its_title_and_then_what_it_did(tool, expected):
    assert readable_text(Item(tool=tool)) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (item_pb2.APPROVAL_STATE_PENDING, "Ask\nWhich?\nThis"),
        (item_pb2.APPROVAL_STATE_ANSWERED, "Ask\nWhich?\nThis"),
        (item_pb2.APPROVAL_STATE_APPROVED, ""),
        (item_pb2.APPROVAL_STATE_DENIED, ""),
    ],
)
def test_an_approval_is_read_while_pending_or_once_answered(state, expected):
    assert readable_text(Item(approval={"state": state, **QUESTION})) == expected


def test_each_todo_is_a_part_with_its_status():
    entries = [{"text": "a", "status": item_pb2.TODO_STATUS_COMPLETED}, {"text": "b"}]
    parts = readable_parts(Item(todos={"entries": entries}))
    assert parts == [(Role.TODO_DONE, "a"), (Role.TODO_OPEN, "b")]


def test_of_an_artifact_only_the_title_is_read():
    assert readable_text(Item(artifact={"title": "Chart", "uri": "file:///a.png"})) == "Chart"


def test_an_item_of_a_kind_from_a_later_release_has_no_text():
    assert readable_parts(Item(id="a")) == []
