import pytest

from shiftboss.chat.v1 import item_pb2
from tests.chat.formats.made_up import NOON, PIXELS, assistant, claude, result, text, use, user
from tests.chat.formats.replay import read_log

ABSORBED = {
    "type": "queue-operation",
    "operation": "remove",
    "reason": "absorbed_mid_turn",
    "content": "also",
}
QUEUED = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "also"}}
IMAGE = {"type": "image", "source": {"media_type": "image/png", "data": PIXELS}}
EDIT = use("Edit", file_path="/shop/a.py", old_string="x\ny", new_string="x\nz")
HUNK = {"oldStart": 7, "oldLines": 1, "newStart": 7, "newLines": 1, "lines": ["-y", "+z"]}
SLASH = "<command-name>/review</command-name>\n<command-args>the cart</command-args>"
TWO_TURNS = [user("a"), assistant("A"), user("b"), assistant("B")]
SIDE = {"isSidechain": True}

CASES = {
    "thinking, but not when it is empty": (
        [assistant([{"type": "thinking", "thinking": t} for t in ("", "hm")] + [text("so")])],
        ["reasoning: hm", "assistant: so"],
    ),
    "meta": ([user("rules", isMeta=True), user("hi")], ["user: hi"]),
    "context round a prompt": (
        [
            user(
                [
                    text("<ide_selection>x</ide_selection>"),
                    text("<system-reminder>r</system-reminder>\nhi"),
                ]
            )
        ],
        ["user: hi"],
    ),
    "a tag that was typed": (
        [user("is <system-reminder> it?")],
        ["user: is <system-reminder> it?"],
    ),
    "a slash command": (
        [
            user(SLASH),
            user("<local-command-stdout>done</local-command-stdout>"),
            user("<local-command-caveat>no</local-command-caveat>"),
        ],
        ["note: /review the cart", "note: done"],
    ),
    "a shell command": (
        [
            user("<bash-input>ls</bash-input>"),
            user("<bash-stdout>a</bash-stdout><bash-stderr>b</bash-stderr>"),
        ],
        ["tool: ls\na\nb"],
    ),
    "an interruption": (
        [user("[Request interrupted by user]")],
        ["note: The turn was interrupted."],
    ),
    "a notification": (
        [
            user(
                "<task-notification><task-id>7</task-id><summary>Built</summary></task-notification>"
            )
        ],
        ["note: Built"],
    ),
    "a prompt in mid-turn": (
        [
            {"type": "queue-operation", "content": "also"},
            {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "also"}},
        ],
        ["user: also"],
    ),
    "a prompt in mid-turn, in the queue's records and as an attachment": (
        [use("Read"), ABSORBED, result("x"), QUEUED, assistant("ok"), QUEUED, ABSORBED],
        ["tool: Read\nx", "user: also", "assistant: ok", "user: also"],
    ),
    "a prompt in mid-turn, only in the queue's records": (
        [user("a"), ABSORBED | {"operation": "enqueue", "reason": None}, ABSORBED, assistant("ok")],
        ["user: a", "user: also", "assistant: ok"],
    ),
    "a prompt in mid-turn that ends the log": ([user("a"), ABSORBED], ["user: a", "user: also"]),
    "a queued prompt that was taken back": (
        [user("a"), ABSORBED | {"reason": "cleared_on_cancel"}, assistant("ok")],
        ["user: a", "assistant: ok"],
    ),
    "a compaction": (
        [
            user("a"),
            {"type": "system", "subtype": "compact_boundary", "parentUuid": None},
            user("So far", isCompactSummary=True),
            user("b"),
        ],
        ["user: a", "note: The conversation was compacted.", "note: So far", "user: b"],
    ),
    "API errors": (
        [
            assistant("Overloaded", isApiErrorMessage=True),
            {
                "type": "system",
                "subtype": "api_error",
                "error": {"error": {"message": "Slow down"}},
            },
        ],
        ["error: Overloaded", "error: Slow down"],
    ),
    "images": (
        [user([text("see"), IMAGE]), use("Read", file_path="/a.png"), result([IMAGE])],
        ["user: see", "artifact: Image", "tool: Read a.png\n/a.png", "artifact: Image"],
    ),
    "base64 in an input": ([use("Upload", label="a", data=PIXELS)], ["tool: Upload\na"]),
    "results in any order": (
        [
            use("Bash", command="a"),
            use("Bash", "c2", command="b"),
            result("B", "c2"),
            result("A", parentUuid="u0"),
        ],
        ["tool: a\nA", "tool: b\nB"],
    ),
    "a result with no call": ([result("stray")], ["tool: stray"]),
    "a reminder after a result": (
        [use("Bash", command="a"), result("A\n\n<system-reminder>r</system-reminder>\n")],
        ["tool: a\nA"],
    ),
    "an edit": ([EDIT, result("ok")], ["tool: Edit a.py\n/shop/a.py\n@@ -1,2 +1,2 @@\n x\n-y\n+z"]),
    "an edit with real line numbers": (
        [EDIT, result("ok", toolUseResult={"filePath": "/shop/a.py", "structuredPatch": [HUNK]})],
        ["tool: Edit a.py\n/shop/a.py\n@@ -7,1 +7,1 @@\n-y\n+z"],
    ),
    "a failed edit": (
        [EDIT, result("<tool_use_error>No match</tool_use_error>", error=True)],
        ["tool: Edit a.py\n/shop/a.py\nx\ny\nx\nz\nNo match"],
    ),
    "a write": (
        [use("Write", file_path="b", content="1\n")],
        ["tool: Write b\nb\n@@ -0,0 +1 @@\n+1"],
    ),
    "to-dos": ([use("TodoWrite", todos=[{"content": "Test"}]), result("ok")], ["todos: Test"]),
    "a refused plan": (
        [use("ExitPlanMode", plan="Rewrite"), result("Too much", error=True)],
        ["plan: Rewrite", "note: Too much"],
    ),
    "an answered question": (
        [
            use("AskUserQuestion", questions=[{"question": "Red?"}]),
            result("ok", toolUseResult={"answers": {"Red?": "Blue"}}),
        ],
        ["approval: Red?\nBlue"],
    ),
    "a rewind": (
        [*TWO_TURNS, user("c", parentUuid="u1"), assistant("C")],
        ["user: a", "assistant: A", "~user: b", "~assistant: B", "user: c", "assistant: C"],
    ),
    "a rewind to the start": (
        [*TWO_TURNS[:2], user("c", parentUuid=None)],
        ["~user: a", "~assistant: A", "user: c"],
    ),
    "a prompt after parallel calls": (
        [
            user("a"),
            *(use("Bash", f"c{n}", command="x") for n in range(20)),
            user("b", parentUuid="u1"),
        ],
        ["user: a", *["tool: x"] * 20, "user: b"],
    ),
    "a parent that is missing": ([user("a"), user("b", parentUuid="gone")], ["user: a", "user: b"]),
    "a record that is written again": (
        [*TWO_TURNS, user("b", uuid="u2", parentUuid="u1")],
        ["user: a", "assistant: A", "user: b", "assistant: B"],
    ),
    "content of the wrong type": ([user(7), user([7, text("hi")])], ["user: hi"]),
}


@pytest.mark.parametrize(("records", "expected"), CASES.values(), ids=CASES)
def test_records_become_items(records, expected):
    replay = read_log(claude(*records))

    assert replay.only.lines == expected
    assert replay.unknown == []
    assert PIXELS not in str(replay.only.items)


@pytest.mark.parametrize(
    ("records", "title"),
    [
        ([user("x", isMeta=True), user(" fix\nit "), user("later")], "fix it"),
        ([user("w" * 200)], "w" * 79 + "…"),
        ([user(SLASH)], "/review the cart"),
        ([user(SLASH), user("hi")], "hi"),
        ([{"type": "summary", "summary": "Cart"}, user("hi")], "Cart"),
        ([user("hi"), {"type": "ai-title", "aiTitle": "Cart"}], "Cart"),
        (
            [
                user("hi"),
                {"type": "custom-title", "customTitle": "Mine"},
                {"type": "ai-title", "aiTitle": "Cart"},
            ],
            "Mine",
        ),
    ],
)
def test_the_best_title_wins(records, title):
    assert read_log(claude(*records)).only.about.title == title


def test_a_reply_of_several_lines_is_counted_once():
    def line(reply, written):
        usage = {"input_tokens": 1, "cache_read_input_tokens": 99, "output_tokens": written}
        return assistant("x", {"id": reply, "model": "big", "usage": usage})

    failure = assistant("API Error: 500", {"model": "<synthetic>"})
    told = read_log(claude(line("m1", 2), line("m1", 30), line("m2", 5), failure)).only

    assert told.tokens == (200, 35)
    assert (told.about.id, told.about.agent, told.about.agent_conversation_id) == (
        "claude-s1",
        "claude",
        "s1",
    )
    assert (told.about.model, told.about.directory) == ("big", "/shop")


@pytest.mark.parametrize("call", [use("Bash", command="make"), EDIT])
def test_an_item_keeps_the_time_at_which_it_began(call):
    later = result("ok", timestamp="2026-03-01T13:00:00Z")
    told = read_log(claude(user("a"), call | {"timestamp": "soon"}, later)).only

    assert [item.create_time.ToJsonString() for item in told.items] == [NOON, NOON]


def test_a_command_has_its_directory_and_its_exit_code():
    call = use("Bash", command="make", description="Build") | {"cwd": "/shop/lib"}
    told = read_log(claude(user("a"), call, result("Exit code 2\nno", error=True))).only

    tool = told.items[1].tool
    assert (tool.title, tool.command, tool.directory, tool.exit_code) == (
        "Build",
        "make",
        "/shop/lib",
        2,
    )
    assert (tool.status, told.about.directory) == (item_pb2.TOOL_STATUS_FAILED, "/shop")


def test_subagents_in_the_parents_file_are_told_apart_and_linked():
    told = read_log(
        claude(
            use("Task", prompt="left"),
            use("Task", "c2", prompt="right"),
            user("right", parentUuid=None, **SIDE),
            user("left", parentUuid=None, **SIDE),
            assistant("R", parentUuid="u2", **SIDE),
            assistant("L", parentUuid="u3", **SIDE),
            result("L", parentUuid="u1"),
        )
    ).conversations

    left, right = (told[item.tool.subagent_conversation_id] for item in told["claude-s1"].items)
    assert (left.lines, right.lines) == (
        ["user: left", "assistant: L"],
        ["user: right", "assistant: R"],
    )
    assert left.about.parent_conversation_id == "claude-s1"
    assert left.items[0].origin == item_pb2.ORIGIN_TASK


def test_a_subagent_in_its_own_file_is_linked_by_its_id():
    parent = read_log(
        claude(use("Agent", prompt="go"), result("", toolUseResult={"agentId": "a9"}))
    )
    child = read_log(claude(user("go", agentId="a9", **SIDE))).only

    assert parent.only.items[0].tool.subagent_conversation_id == child.about.id == "claude-a9"
    assert child.about.parent_conversation_id == "claude-s1"


@pytest.mark.parametrize(
    ("saved_in", "found"), [("s1/tool-results", True), ("x/tool-results", False)]
)
def test_a_saved_output_is_read_only_from_the_sessions_folder(tmp_path, saved_in, found):
    (tmp_path / saved_in).mkdir(parents=True)
    (tmp_path / saved_in / "c1.txt").write_text("all of it")
    stub = f"<persisted-output>Saved to: {tmp_path / saved_in}/c1.txt</persisted-output>"

    told = read_log(claude(use("Bash", command="a"), result(stub)), tmp_path / "s1.jsonl").only

    assert told.items[0].tool.output == ("all of it" if found else stub)


def test_unknown_types_are_counted():
    replay = read_log(
        claude(user("a"), {"type": "novel"}, assistant([{"type": "song"}]), user("b"))
    )

    assert (replay.unknown, replay.only.lines) == (["novel", "block/song"], ["user: a", "user: b"])


@pytest.mark.parametrize(
    ("opening", "mark"),
    [
        pytest.param([], {"forkedFrom": {"sessionId": "s0"}}, id="marked"),
        pytest.param([{"type": "queue-operation"}], {"timestamp": "2026-01-01T00:00Z"}, id="old"),
    ],
)
def test_a_reply_that_is_plainly_a_forks_copy_is_not_counted(opening, mark):
    copied = assistant("a", {"id": "m1", "usage": {"input_tokens": 100}}, **mark)
    own = assistant("b", {"id": "m2", "usage": {"input_tokens": 7}})

    told = read_log(claude(*opening, copied, own)).only

    assert (told.lines, told.tokens) == (["assistant: a", "assistant: b"], (7, 0))
