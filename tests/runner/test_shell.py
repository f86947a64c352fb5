import asyncio
import os
import re
import shlex
import stat
import sys

import psutil
import pytest

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_SUCCEEDED,
)
from shiftboss_common.text.units import MIB
from shiftboss_runner.launch import keepers
from tests.runner.processes import alive, until
from tests.support.checks import eventually, refused, require_program


async def test_a_task_ends_as_its_command_did(stack):
    endings = {
        "true": (TASK_STATE_SUCCEEDED, 0, ""),
        "exit 3": (TASK_STATE_FAILED, 3, "The command exited with 3."),
        "no-such-program": (TASK_STATE_FAILED, 127, "The command exited with 127."),
        "kill -KILL $$": (TASK_STATE_FAILED, 137, "The command was killed by SIGKILL."),
        "kill -TERM 0": (TASK_STATE_FAILED, 143, "The command was killed by SIGTERM."),
    }

    tasks = await asyncio.gather(*map(stack.run, endings))

    assert {t.prompt: (t.state, t.exit_code, t.end_reason) for t in tasks} == endings
    assert all(task.HasField("exit_code") for task in tasks)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        pytest.param("echo a; echo b >&2; echo c", "a\nb\nc\n", id="both streams in order"),
        pytest.param(r"printf 'a\0b\377c\342\202'", "a\0b\ufffdc\ufffd", id="NUL, invalid UTF-8"),
        pytest.param(r"printf '\033[31mred\033[0m'", "\x1b[31mred\x1b[0m", id="colour, no newline"),
        pytest.param("cat; echo read nothing", "read nothing\n", id="no input"),
        pytest.param("yes é | head -n 700000 | tr -d '\\n'", "é" * 700_000, id="a long line"),
    ],
)
async def test_output_is_stored_by_the_time_the_task_ends(stack, command, output):
    task = await stack.run(command)

    items = await stack.items(task)
    assert "".join(item.command_output.text for item in items) == output
    assert all(item.complete for item in items)


async def test_coloured_output_is_found_and_makes_a_plain_last_message(stack):
    task = await stack.run(r"printf 'an \033[1mAssertion\033[0m%s\n' Error")

    found = await stack.chat.SearchItems(SearchItemsRequest(query="AssertionError"))
    assert [hit.task for hit in found.hits] == [task.id]
    assert task.last_message == "an AssertionError"


async def test_a_command_of_the_greatest_size_runs(stack):
    start, end = "printf %s '", "' | wc -c"
    filling = MIB - len(start + end)

    task = await stack.run(start + "x" * filling + end)

    assert int(await stack.output(task)) == filling


async def test_commands_get_bash_without_its_start_up_file(stack):
    require_program("bash")
    (stack.user_home / ".bashrc").write_text("echo from bashrc\n")

    task = await stack.run("[[ a == a ]] && echo {1..3}", env={"SSH_CLIENT": "127.0.0.1 1 22"})

    assert await stack.output(task) == "1 2 3\n"


async def test_output_grows_in_one_item_while_the_command_runs(stack):
    task = await stack.submit(rf"printf 'caf\303'; {until('go')}; printf '\251\n'")
    (early,) = await eventually(lambda: stack.items(task))
    (stack.directory / "go").touch()

    (late,) = await stack.items(await stack.ended(task))

    assert (early.command_output.text, early.complete) == ("caf", False)
    assert (late.id, late.command_output.text, late.complete) == (early.id, "café\n", True)


async def test_past_the_limit_the_start_and_the_end_are_kept(unstarted):
    stack = unstarted
    stack.settings["max_output"] = "2KiB"
    await stack.start()
    printed = "".join(f"{number}\n" for number in range(1, 100_001))

    task, exact = await asyncio.gather(stack.run("seq 100000"), stack.run("yes | head -c 2048"))

    start, note, end = await stack.items(task)
    assert (start.command_output.text, end.command_output.text) == (printed[:1024], printed[-1024:])
    assert "left out" in note.note.text and "max_output" in note.note.text
    assert task.last_message.endswith("100000")
    assert [item.command_output.text for item in await stack.items(exact)] == ["y\n" * 1024]


async def test_what_a_command_leaves_behind_is_ended(stack):
    # Elsewhere a variable marks the run's processes.
    variables = {} if sys.platform == "linux" else None
    child = f"Popen(['{stack.bin}/sleep', '600'], start_new_session=True, env={variables})"
    script = shlex.join([sys.executable, "-c", f"from subprocess import *; print({child}.pid)"])

    task = await stack.run(f"sleep 600 & echo $!; {script}")

    assert task.state == TASK_STATE_SUCCEEDED
    assert [alive(pid) for pid in (await stack.output(task)).split()] == [False, False]


async def test_a_cancelled_command_may_clean_up(stack):
    task = await stack.submit(f"trap 'echo cleaned; exit' TERM; echo $$ >pid; {until('never')}")
    await stack.written("pid")

    task = await stack.cancel(task)

    assert task.state == TASK_STATE_CANCELLED
    assert task.last_message.endswith("cleaned")


async def test_a_cancelled_command_that_ignores_sigterm_is_killed(stack):
    task = await stack.submit("trap '' TERM; sleep 600 & echo $$ $! >pids; wait")
    pids = (await stack.written("pids")).split()

    task = await stack.cancel(task)

    assert task.state == TASK_STATE_CANCELLED
    assert not any(map(alive, pids))


async def test_a_missing_directory_is_refused_or_fails_the_task(unstarted):
    stack = unstarted
    stack.settings["max_running"] = 1
    await stack.start()
    doomed = stack.directory / "doomed"
    with refused("INVALID_ARGUMENT", "does not exist"):
        await stack.submit("true", directory=str(doomed))
    doomed.mkdir()
    await stack.submit(until("go"))
    task = await stack.submit("true", directory=str(doomed))
    doomed.rmdir()
    (stack.directory / "go").touch()

    assert (await stack.ended(task)).end_reason.startswith(f"{doomed} does not exist")


async def test_many_runs_keep_apart_and_leave_nothing_behind(stack):
    def pipes():
        return {fd for fd in range(1024) if _is_pipe(fd)}

    before, tasks_before = pipes(), asyncio.all_tasks()
    jobs = [("echo", "shell"), ("say", "scripted")] * 6

    tasks = await asyncio.gather(
        *(stack.run(f"{verb} {at}", agent) for at, (verb, agent) in enumerate(jobs))
    )

    assert [task.last_message for task in tasks] == [str(at) for at in range(len(jobs))]
    await eventually(lambda: not stack.spools)
    assert pipes() <= before
    assert stack.runner.task_roots() == {}
    newer = asyncio.all_tasks() - tasks_before
    assert not [task for task in newer if re.search("/(shiftboss_runner|acp)/", repr(task))]


def _is_pipe(descriptor):
    try:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    except OSError:
        return False


async def test_a_keeper_is_the_root_of_its_task(stack):
    task = await stack.submit(f"echo $$ >pid; {until('never')}")
    shell = psutil.Process(int(await stack.written("pid")))

    assert stack.runner.task_roots() == {task.id: shell.ppid()}
    assert stack.directory in stack.runner.disk_paths()


async def test_a_run_ends_where_named_pipes_wake_nobody(stack, monkeypatch):
    loop, add_reader = asyncio.get_running_loop(), asyncio.get_running_loop().add_reader
    monkeypatch.setattr(keepers, "_POLLS", True)
    monkeypatch.setattr(loop, "add_reader", lambda fd, *rest: _is_pipe(fd) or add_reader(fd, *rest))

    assert (await stack.run("echo polled")).last_message == "polled"
