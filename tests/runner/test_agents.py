import asyncio
import json
import shlex

import pytest

from shiftboss.chat.v1 import item_pb2
from shiftboss.scheduler.v1.task_pb2 import (
    FAILURE_CODE_ERROR,
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_SUCCEEDED,
    WAIT_CODE_LOG_IN,
    Usage,
)
from shiftboss_common.text.units import KIB, MIB
from shiftboss_runner.agents import dialogue, driver, pipes
from tests.runner.processes import alive
from tests.support import scripted_agent
from tests.support.checks import eventually, refused


def update(name, **fields):
    return "update " + json.dumps({"sessionUpdate": name, **fields})


def chunk(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


async def play(stack, *lines, agent="scripted", **fields):
    return await stack.run("\n".join(lines), agent, **fields)


def install(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\nexec {shlex.join(scripted_agent.command())}\n")
    (folder / name).chmod(0o755)


async def test_a_turn_becomes_items_in_order(stack):
    (stack.directory / "poem").write_text("one\ntwo\n")

    task = await play(
        stack,
        "think let| me see",
        "todos >read|write",
        "say I will| look.",
        "run cat poem; exit 3",
        r"edit poem one\n2\n",
        "todos +read|>write",
        "usage 120 30 900",
        "say All| do|ne.",
    )

    thought, todos, said, call, edit, last = items = await stack.items(task)
    assert all(item.complete for item in items)
    assert (thought.reasoning.text, said.assistant.text) == ("let me see", "I will look.")
    assert [(todo.text, todo.status) for todo in todos.todos.entries] == [
        ("read", item_pb2.TODO_STATUS_COMPLETED),
        ("write", item_pb2.TODO_STATUS_IN_PROGRESS),
    ]
    assert (call.tool.command, call.tool.output) == ("cat poem; exit 3", "one\ntwo\n")
    assert (call.tool.status, call.tool.exit_code) == (item_pb2.TOOL_STATUS_FAILED, 3)
    assert [diff.patch for diff in edit.tool.diffs] == ["@@ -1,2 +1,2 @@\n one\n-two\n+2"]
    assert last.assistant.text == task.last_message == "All done."
    assert task.state == TASK_STATE_SUCCEEDED
    assert not task.HasField("exit_code")
    assert task.usage == Usage(input_tokens=120, output_tokens=30, context_tokens=900)
    assert (stack.user_home / ".scripted-agent" / task.agent_conversation_id).is_file()


async def test_a_message_and_a_call_grow_in_place_while_the_agent_works(stack):
    def printed(data):
        meta = {"terminal_output": {"terminal_id": "c", "data": data}}
        return update("tool_call_update", toolCallId="c", _meta=meta)

    async def shows(*expected):
        items = await stack.items(task)
        return (
            tuple(item.assistant.text or item.tool.output for item in items) == expected and items
        )

    begin = update("tool_call", toolCallId="c", title="make", kind="execute", status="in_progress")
    end = update("tool_call_update", toolCallId="c", status="completed")
    script = [begin, printed("a"), chunk("Hel"), "wait go", printed("b"), end, chunk("lo")]
    task = await stack.submit("\n".join(script), "scripted")
    early = await eventually(lambda: shows("a", "Hel"))
    (stack.directory / "go").touch()
    await stack.ended(task)

    assert [item.complete for item in early] == [False, False]
    assert [item.complete for item in await shows("ab", "Hello")] == [True, True]


async def test_permission_is_granted_and_the_call_stays_one_item(stack):
    task = await play(stack, "ask echo allowed >proof")

    (call,) = await stack.items(task)
    assert call.tool.status == item_pb2.TOOL_STATUS_COMPLETED
    assert await stack.written("proof") == "allowed"


async def test_each_built_in_agent_is_found_and_put_in_its_full_mode(stack, tmp_path):
    install(stack.bin, "gemini")
    install(stack.bin, "opencode")
    install(stack.home.path / "adapters/node_modules/.bin", "claude-agent-acp")
    install(tmp_path / "submitter", "codex-acp")
    modes = {
        "claude": "bypassPermissions",
        "codex": "agent-full-access",
        "gemini": "yolo",
        "opencode": "build",
        "": "bypassPermissions",
    }
    path = f"{tmp_path}/submitter:{stack.bin}"

    for agent, mode in modes.items():
        assert (await play(stack, "mode", agent=agent, submitter_path=path)).last_message == mode


async def test_a_prompt_of_the_greatest_size_comes_back_whole(stack):
    task = await play(stack, "x" * MIB)

    assert "".join(await stack.texts(task, "assistant")) == "x" * MIB


async def test_what_is_not_understood_is_passed_over(stack):
    task = await play(
        stack,
        chunk("be"),
        "raw Loaded cached credentials.",
        "raw [1, 2]",
        "raw " + "[" * 100_000,
        'raw {"jsonrpc": "2.0", "id": [], "result": 1}',
        'raw {"jsonrpc": "2.0", "id": 2, "error": "words"}',
        'raw {"jsonrpc": "2.0", "method": "_auth/status_update"}',
        'raw {"jsonrpc": "2.0", "method": "session/update", "params": null}',
        update("from_the_future"),
        "stderr a warning",
        chunk("fore"),
        update("tool_call", toolCallId="c", title="Odd", kind="levitate", status="completed"),
        update("plan", entries=[]),
    )

    said, call, todos = await stack.items(task)
    assert task.state == TASK_STATE_SUCCEEDED
    assert (said.assistant.text, call.tool.title) == ("before", "Odd")
    assert todos.HasField("todos")


async def test_an_answer_may_say_that_it_has_no_error(stack):
    answer = {"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "end_turn"}, "error": None}

    task = await play(stack, f"raw {json.dumps(answer)}", "crash 1")

    assert task.state == TASK_STATE_SUCCEEDED


async def test_text_that_cannot_be_encoded_is_mended(stack):
    call = update("tool_call", toolCallId="c", title="\udc00", rawInput={"\ud800": "\ud800"})

    task = await play(stack, chunk("a\ud83d b\0 😀"), call)

    said, call = await stack.items(task)
    assert said.assistant.text == "a\ufffd b\0 😀"
    assert (call.tool.title, call.tool.input_json) == ("\ufffd", '{"\ufffd": "\ufffd"}')


async def test_past_the_limit_the_first_and_the_last_items_are_kept(unstarted):
    stack = unstarted
    stack.settings["max_output"] = "4KiB"
    await stack.start()
    lines = [f"line {number} " + "x" * 100 for number in range(200)]
    long_end = "y" * 3 * KIB

    task = await play(stack, *lines)
    other = await stack.submit("\n".join([*lines, long_end, "wait go"]), "scripted")
    await eventually(lambda: stack.items(other))
    (stack.directory / "go").touch()

    items = await stack.items(task)
    (gap,) = (at for at, item in enumerate(items) if "left out" in item.note.text)
    start, end = ([i.assistant.text for i in part] for part in (items[:gap], items[gap + 1 :]))
    assert start and start == lines[: len(start)]
    assert end and end == lines[-len(end) :]
    assert len("".join(start + end)) <= 4 * KIB
    assert all(item.complete for item in items)
    assert (await stack.texts(await stack.ended(other), "assistant"))[-1] == long_end


GAVE_UP = {"codex": {"threadStatus": {"type": "systemError"}}}
ERROR = {"code": -32603, "message": "Internal error", "data": {"message": "No such model."}}
FAILURES = {
    "stop refusal": "refused to go on: partly",
    "stop max_tokens": "reached its limit of tokens: partly",
    "stop bored": "gave an answer that is not of the Agent Client Protocol.",
    update("session_info_update", _meta=GAVE_UP) + "\nsay No route.": "gave up: No route.",
    f"error {json.dumps(ERROR)}": "failed: No such model.",
}


async def test_a_failed_turn_says_why_and_keeps_what_was_said(stack):
    tasks = await asyncio.gather(*(play(stack, "say part|ly", script) for script in FAILURES))

    assert [task.end_reason for task in tasks] == [f"scripted {why}" for why in FAILURES.values()]
    for task in tasks:
        items = await stack.items(task)
        assert (task.state, items[0].assistant.text) == (TASK_STATE_FAILED, "partly")
        assert all(item.complete for item in items)


async def test_an_endless_line_fails_the_task(stack, monkeypatch):
    monkeypatch.setattr(pipes, "_LONGEST_LINE_BYTES", 2 * MIB)
    monkeypatch.setattr(driver, "_EXIT_SECONDS", 0)

    task = await play(stack, "run yes | head -c 4000000")

    assert "sent a line of more than 2" in task.end_reason
    assert (task.failure_code, task.run_count) == (FAILURE_CODE_ERROR, 1)


async def test_an_agent_that_is_not_installed_is_refused_with_the_way_out(unstarted):
    stack = unstarted
    stack.agents = {"mine": {"command": ["no-such-program"]}}
    await stack.start()

    with refused("FAILED_PRECONDITION", "codex is not installed", "shiftboss setup"):
        await stack.submit("hello", "codex")
    with refused("FAILED_PRECONDITION", "no-such-program", "[agents.mine]"):
        await stack.submit("hello", "mine")
    with refused("FAILED_PRECONDITION", "No coding agent is installed"):
        await stack.submit("hello", "")


async def test_a_program_that_is_no_agent_fails_the_task(unstarted, monkeypatch):
    stack = unstarted
    (stack.bin / "garbled").write_bytes(b"\0")
    (stack.bin / "garbled").chmod(0o755)
    stack.agents = {"garbled": {"command": ["garbled"]}, "mute": {"command": ["sleep", "600"]}}
    await stack.start()

    assert "could not start" in (await stack.run("hello", "garbled")).end_reason
    monkeypatch.setattr(dialogue, "OPEN_SECONDS", 0)
    monkeypatch.setattr(driver, "_EXIT_SECONDS", 0)
    assert "speaks the Agent Client Protocol" in (await stack.run("x" * MIB, "mute")).end_reason


async def test_an_agent_that_is_not_logged_in_says_how_to_log_in(unstarted):
    stack = unstarted
    stack.environment["OPENAI_API_KEY"] = "inherited"
    stack.agents["codex"] = {"command": scripted_agent.command("--logged-out")}
    await stack.start()

    async def held():
        now = await stack.get(task)
        return now.wait_code == WAIT_CODE_LOG_IN and now.wait_reason

    with_key = await play(stack, "say hello", agent="codex", env={"OPENAI_API_KEY": "given"})
    task = await stack.submit("say hello", "codex")

    assert (
        "(Authentication required); run `codex login`, or let it bill OPENAI_API_KEY with"
        " pass_api_key = true under [agents.codex]"
    ) in await eventually(held)
    assert with_key.state == TASK_STATE_SUCCEEDED


@pytest.mark.parametrize("last_line", ["wait never", "hang"])
async def test_a_cancelled_agent_leaves_no_process_and_no_open_item(stack, monkeypatch, last_line):
    monkeypatch.setattr(driver, "_CANCEL_SECONDS", 0.2)
    script = ["run sleep 600 >/dev/null 2>&1 & echo $! $PPID >pids", "say working", last_line]
    task = await stack.submit("\n".join(script), "scripted")
    await eventually(lambda: stack.texts(task, "assistant"))

    task = await stack.cancel(task)

    assert (task.state, task.last_message) == (TASK_STATE_CANCELLED, "working")
    assert all(item.complete for item in await stack.items(task))
    assert not any(map(alive, (await stack.written("pids")).split()))


async def test_an_internal_error_gives_its_cause_as_the_tasks_reason(stack, monkeypatch):
    def broken(*_):
        raise AttributeError("'PromptResponse' object has no attribute 'usage'")

    monkeypatch.setattr("shiftboss_runner.agents.meter.Meter.take_turn", broken)

    reason = (await stack.run("say hello", "scripted")).end_reason

    assert "internal error: AttributeError: 'PromptResponse' object has no attribute" in reason
    assert "(test_agents.py:" in reason
