import json
import re

import pytest
from acp import schema
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.chat.v1.item_pb2 import TOOL_STATUS_COMPLETED, ToolCall
from shiftboss_chat.store.item_writes import MAX_ITEM_BYTES
from shiftboss_common.git import patches
from shiftboss_common.text.masking import MASK, Masker
from shiftboss_common.text.units import MIB
from shiftboss_runner.agents.tool_calls import ToolCallState

KEY = "qdummy-4f9a7c1e2b"


def gathered(*reports):
    call = ToolCallState(Masker([KEY]))
    for report in reports:
        call.take(schema.ToolCallUpdate.model_validate({"toolCallId": "c", **report}))
    return call.body()


def content(text):
    return [{"type": "content", "content": {"type": "text", "text": text}}]


def printed(data):
    return {"_meta": {"terminal_output": {"terminal_id": "c", "data": data}}}


DONE = {"status": "completed"}
EXITED = {**DONE, "_meta": {"terminal_exit": {"terminal_id": "c", "exit_code": 0}}}
TERMINAL = [{"type": "terminal", "terminalId": "c"}]
LS = {"title": "ls", "kind": "execute"}


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        pytest.param(
            [
                {**LS, "content": TERMINAL, "rawInput": {"command": "ls", "cwd": "/project"}},
                printed("a\n"),
                printed("b\n"),
                EXITED,
            ],
            {"directory": "/project", "exit_code": 0},
            id="codex, streamed",
        ),
        pytest.param(
            [
                {**LS, "content": TERMINAL, "rawInput": {"command": "ls"}},
                {**EXITED, "rawOutput": {"formatted_output": "a\nb\n", "exit_code": 0}},
            ],
            {"exit_code": 0},
            id="codex, all at the end",
        ),
        pytest.param(
            [{**LS, "content": []}, {**DONE, "content": content("a\nb\n")}], {}, id="gemini"
        ),
        pytest.param(
            [
                {**LS, "title": "Terminal", "rawInput": {}, "content": TERMINAL},
                {**LS, "rawInput": {"command": "ls", "description": "List"}},
                printed("a\nb\n"),
                {**EXITED, "rawOutput": "a\nb\n", "content": TERMINAL},
            ],
            {"exit_code": 0},
            id="claude",
        ),
    ],
)
def test_a_command_and_its_result_make_one_body(reports, expected):
    common = {"title": "ls", "name": "execute", "command": "ls", "output": "a\nb\n"}

    assert gathered(*reports) == ToolCall(status=TOOL_STATUS_COMPLETED, **common, **expected)


def test_other_tools_keep_their_input_and_the_text_of_their_result():
    result = {"result": {"content": [{"type": "text", "text": "found"}, {"type": "image"}]}}

    call = gathered({"rawInput": {"query": "é"}}, {"rawOutput": result})
    helper = gathered({"rawInput": {"subagent_type": "general", "prompt": "Look around"}})

    assert (call.input_json, call.output) == ('{"query": "é"}', "found")
    assert (helper.prompt, helper.input_json) == ("Look around", "")


def test_a_huge_call_keeps_its_starts_and_ends_and_fits_an_item():
    huge = "start" + "é" * MIB + "end"
    edit = {"type": "diff", "path": "/file", "newText": huge}

    call = gathered(
        {"title": huge, "rawInput": {"text": '"' * MIB}, "content": [edit] * 3},
        printed(huge),
        printed(huge),
    )

    assert call.ByteSize() < MAX_ITEM_BYTES
    assert re.fullmatch(r"starté+\n\[.+ left out\]\né+end", call.output)
    assert "left out" in json.loads(call.input_json)


def applied(patch, old):
    new, at = [], 0
    for line in patch.split("\n") if patch else []:
        if header := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(header[1]) - (not header[2])
            new, at = new + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[at:]


LINES = st.lists(st.sampled_from(["a", "b", "", "-- c", "@@"]), max_size=20)


@given(LINES, LINES, st.sampled_from([0, 1000]))
def test_a_patch_turns_the_old_text_into_the_new(old, new, most_pairs):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(patches, "_MOST_LINE_PAIRS", most_pairs)
        patch = patches.patch(*("".join(f"{line}\n" for line in text) for text in (old, new)))

    assert applied(patch, old) == new


@pytest.mark.parametrize("cut", range(4, len(KEY)))
def test_a_secret_that_is_split_between_reports_is_never_stored(cut):
    start = printed(f"key {KEY[:cut]}")

    assert gathered(start).output == "key "
    assert gathered(start, printed(f"{KEY[cut:]} and"), EXITED).output == f"key {MASK} and"
    assert gathered({"content": content(f"key {KEY[:cut]}")}).output == f"key {MASK}"


def test_secrets_are_masked_before_a_long_output_is_cut():
    output = gathered({"content": content(f"{KEY} " * 200_000), **DONE}).output

    assert "left out" in output and not re.search("dum|e2b", output)
