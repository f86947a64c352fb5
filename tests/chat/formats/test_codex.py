import json
from pathlib import Path

import pytest

from shiftboss.chat.v1 import item_pb2
from tests.chat.formats.made_up import (
    DATA_URI,
    NOON,
    PIXELS,
    codex,
    event,
    function,
    item,
    output,
    said,
    wrapped,
)
from tests.chat.formats.replay import read_log

IMAGE = {"type": "input_image", "image_url": DATA_URI}
PATCH = (
    "*** Begin Patch\n*** Add File: a\n+1\n*** Update File: b\n*** Move to: c\n@@ def f\n-2\n+3\n"
    "*** Delete File: d\n*** End Patch\n"
)
PATCHED = "tool: apply_patch\na\n@@ -0,0 +1,1 @@\n+1\nb → c\n@@ def f\n-2\n+3\nd"
APPLY = item("custom_tool_call", name="apply_patch", call_id="c1", input=PATCH)
SHELL = (
    "<user_shell_command>\n<command>\nls\n</command>\n"
    "<result>\nExit code: 0\nDuration: 1 seconds\nOutput:\na\n</result>\n</user_shell_command>"
)

CASES = {
    "events repeat items, and people themselves": (
        [
            event("user_message", message="go"),
            said("user", "go"),
            said("user", "go"),
            said("assistant", "ok"),
            event("agent_message", message="ok"),
        ],
        ["user: go", "user: go", "assistant: ok"],
    ),
    "paginated": (
        [
            said("user", "go") | {"ordinal": 1},
            event("item_completed", item={"type": "UserMessage"}),
        ],
        ["user: go"],
    ),
    "reasoning": (
        [
            item("reasoning", summary=[], encrypted_content=PIXELS),
            item("reasoning", summary=[{"text": "hm"}]),
        ],
        ["reasoning: hm"],
    ),
    "context": (
        [
            said("developer", "rules"),
            said("user", "# AGENTS.md instructions for /", "<environment_context>"),
            said("user", "<user_instructions>x", "go"),
        ],
        ["user: go"],
    ),
    "an editor's prompt": (
        [said("user", "# Context from my IDE setup:\ntabs\n## My request for Codex:\ngo\n")],
        ["user: go"],
    ),
    "a shell command": ([said("user", SHELL)], ["tool: ls\na"]),
    "an interruption, written twice": (
        [said("user", "<turn_aborted>x</turn_aborted>"), event("turn_aborted")],
        ["note: The turn was interrupted."],
    ),
    "images": (
        [
            said("user", "<image name=[Image #1]>", IMAGE, "</image>", "see"),
            function("view"),
            output([IMAGE]),
        ],
        ["user: see", "artifact: Image", "tool: view", "artifact: Image"],
    ),
    "an image from an MCP server": (
        [function("shot"), output(json.dumps([{"type": "image", "data": PIXELS}]))],
        ["tool: shot", "artifact: Image"],
    ),
    "a patch": ([APPLY, output("Success")], [PATCHED]),
    "a patch through the shell": ([function("shell", command=["apply_patch", PATCH])], [PATCHED]),
    "a failed patch": (
        [APPLY, output("apply_patch verification failed: b")],
        [f"tool: apply_patch\n{PATCH}\napply_patch verification failed: b"],
    ),
    "to-dos": (
        [function("update_plan", explanation="First", plan=[{"step": "Test"}]), output("ok")],
        ["assistant: First", "todos: Test"],
    ),
    "a plan": (
        [said("assistant", "So:\n<proposed_plan>\nRewrite\n</proposed_plan>")],
        ["assistant: So:", "plan: Rewrite"],
    ),
    "an answered question": (
        [
            function("request_user_input", questions=[{"id": "q", "question": "Red?"}]),
            output('{"answers": {"q": {"answers": ["Blue"]}}}'),
        ],
        ["approval: Red?\nBlue"],
    ),
    "a search": (
        [item("web_search_call", action={"type": "search", "query": "tax"})],
        ["tool: web_search tax\ntax"],
    ),
    "a lone surrogate within arguments": (
        [function("shell", command="a\ud800")],
        ["tool: a\ufffd"],
    ),
    "broken arguments": ([item("function_call", name="f", arguments='{"a')], ['tool: f\n{"a']),
    "an error": ([event("error", message="Quota")], ["error: Quota"]),
    "a compaction": (
        [
            wrapped(
                "compacted", message="So far", replacement_history=[said("user", "go")["payload"]]
            )
        ],
        ["note: The conversation was compacted.\n\nSo far"],
    ),
    "two rollbacks": (
        [
            *(said("user", words) for words in "abc"),
            event("thread_rolled_back", num_turns=1),
            said("user", "d"),
            event("thread_rolled_back", num_turns=2),
            said("user", "e"),
        ],
        ["user: a", "~user: b", "~user: c", "~user: d", "user: e"],
    ),
}


@pytest.mark.parametrize(("records", "expected"), CASES.values(), ids=CASES)
def test_records_become_items(records, expected):
    replay = read_log(codex(*records))

    assert replay.only.lines == expected
    assert replay.unknown == []
    assert PIXELS not in str(replay.only.items)


@pytest.mark.parametrize(
    ("call", "command", "directory"),
    [
        (function("shell", command=["bash", "-lc", "a | b"], workdir="/x"), "a | b", "/x"),
        (function("shell", command=["/bin/zsh", "-c", "a"], workdir="lib"), "a", "/shop/lib"),
        (function("shell", command=["rg", "a b", "$c"]), "rg 'a b' '$c'", "/shop"),
        (function("shell", command=["python", "-c", "1 + 1"]), "python -c '1 + 1'", "/shop"),
        (function("exec_command", cmd="ls"), "ls", "/shop"),
        (
            item("local_shell_call", action={"command": ["ls"], "working_directory": "/x"}),
            "ls",
            "/x",
        ),
    ],
)
def test_a_command_is_ready_to_paste(call, command, directory):
    tool = read_log(codex(call)).only.items[0].tool

    assert (tool.command, tool.directory) == (command, directory)
    assert tool.status == item_pb2.TOOL_STATUS_RUNNING


@pytest.mark.parametrize(
    ("given", "text", "exit_code"),
    [
        ("plain", "plain", None),
        ('{"output": "a", "other": 1}', '{"output": "a", "other": 1}', None),
        ('{"output": "a", "metadata": {"exit_code": 0}}', "a", 0),
        ("Exit code: 3\nWall time: 1 seconds\nOutput:\na", "a", 3),
        ("Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code 1\nOutput:\na", "a", 1),
        ([{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}], "a\nb", None),
    ],
)
def test_every_form_of_output_is_unwrapped(given, text, exit_code):
    tool = read_log(codex(function("shell", command="x"), output(given))).only.items[0].tool

    assert (tool.output, tool.exit_code if tool.HasField("exit_code") else None) == (
        text,
        exit_code,
    )
    assert (tool.status == item_pb2.TOOL_STATUS_FAILED) == bool(exit_code)


def test_the_first_generation_takes_its_time_from_the_header():
    context = said("user", "<environment_context><cwd>/old</cwd></environment_context>")
    header = {"id": "t0", "timestamp": NOON, "instructions": None}
    replay = read_log(
        [header, {"record_type": "state"}, context["payload"], said("user", "go")["payload"]]
    )

    about = replay.only.about
    assert (about.id, about.directory, about.title, replay.unknown) == (
        "codex-t0",
        "/old",
        "go",
        [],
    )
    assert replay.only.items[0].create_time.ToJsonString() == NOON


def test_a_fork_does_not_count_the_totals_that_it_goes_on_from():
    def counted(total, last):
        usages = {"total_token_usage": total, "last_token_usage": last}
        return event("token_count", info={name: {"input_tokens": n} for name, n in usages.items()})

    records = said("user", "go"), event("token_count", info=None), counted(70, 40), counted(75, 5)
    told = read_log(codex(*records, forked_from_id="t0", history_base={"thread_id": "t0"})).only

    assert told.tokens == (45, 0)


def test_token_totals_are_not_added_up():
    totals = [
        event(
            "token_count", info={"total_token_usage": {"input_tokens": n, "output_tokens": n // 10}}
        )
        for n in (100, 100, 250)
    ]
    told = read_log(codex(wrapped("turn_context", model="big"), said("user", "go"), *totals)).only

    assert (told.tokens, told.about.model) == ((250, 25), "big")


def test_a_subagent_is_linked_and_keeps_its_id_through_a_replay_of_its_parent():
    parent = codex(function("spawn_agent", message="go"), output('{"agent_id": "t2"}'))
    child = read_log(codex(parent[0], said("user", "go"), id="t2", parent_thread_id="t1")).only

    tool = read_log(parent).only.items[0].tool
    assert (tool.prompt, tool.subagent_conversation_id, child.about.id) == (
        "go",
        "codex-t2",
        "codex-t2",
    )
    assert (child.about.parent_conversation_id, child.items[0].origin) == (
        "codex-t1",
        item_pb2.ORIGIN_TASK,
    )


def test_without_a_header_the_files_name_gives_the_id():
    own_id = "01234567-89ab-cdef-0123-456789abcdef"
    told = read_log([said("user", "go")], Path(f"rollout-2026-03-01T12-00-00-{own_id}.jsonl")).only

    assert told.about.agent_conversation_id == own_id


def test_settings_and_usage_records_are_passed_over_without_a_report():
    settings = event("thread_settings_applied", thread_settings={"model": "big"})
    usage = wrapped("token_usage_record", usage={"input_tokens": 100})
    replay = read_log(codex(settings, said("user", "go"), usage))

    assert (replay.unknown, len(replay.only.items)) == ([], 1)


def test_unknown_types_are_counted():
    replay = read_log(codex(wrapped("a"), item("b"), event("c")))

    assert (replay.unknown, replay.conversations) == (["a", "response_item/b", "event_msg/c"], {})
