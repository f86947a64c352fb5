"""The MCP servers of a .shiftboss.toml run in the agent's sandbox, or once the user confirms."""

import subprocess
import sys
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.task_pb2 import (
    ACCESS_ASK,
    ACCESS_EDIT,
    ACCESS_FULL,
    TASK_STATE_SUCCEEDED,
)
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.errors import InvalidArgument
from shiftboss_runner.agents.project_servers import variable_lines
from shiftboss_runner.host import profiles, projects
from shiftboss_runner.onboarding import project_file
from tests.sandbox.test_git import notes
from tests.sandbox.test_in_place import command_in
from tests.support import probing_server
from tests.support.repositories import write

slow = pytest.mark.slow
FILES = {
    "server.py": Path(probing_server.__file__).read_text(),
    "src/code": "",
    projects.FILE: '[mcp_servers.docs]\ncommand = "python server.py"\n',
}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('mcp_servers = ["docs"]', "a table for each server"),
        ('mcp_servers.docs = "serve"', "either a command or a url"),
        ('mcp_servers.docs = {command = "a", url = "http://b"}', "either a command or a url"),
        ('mcp_servers."../x".command = "a"', 'cannot be named "../x"'),
        ('mcp_servers.docs.command = ["a"]', "needs a shell command"),
        ('[mcp_servers.docs]\ncommand = "a"\ncheck = "b"', "above the first table"),
        ('mcp_servers.docs.url = "file:///a"', "http:// or https://"),
        ('mcp_servers.docs.url = "https://ada:secret@example.com"', "no log-in or variable"),
        ('mcp_servers.docs.url = "https://example.com/?${KEY}"', "no log-in or variable"),
        pytest.param(f'mcp_servers.a.command = "{"a" * 10_001}"', "over 10,000", id="long"),
        pytest.param(
            "\n".join(f'mcp_servers.s{n}.command = "a"' for n in range(21)), "than 20", id="many"
        ),
    ],
)
def test_a_bad_server_is_refused(text, problem):
    with pytest.raises(InvalidArgument, match=f"file, line 1: .*{problem}"):
        projects.parse(text.encode(), "file")


def test_init_puts_its_settings_above_the_servers(tmp_path):
    (file := tmp_path / projects.FILE).write_text(before := 'check = "a"\n' + FILES[projects.FILE])

    project_file.write(file, {"set_up": "b", "check": "c"})

    added = '# Prepares each new worktree.\nset_up = "b"\n\n'
    assert file.read_text() == added + before.replace('"a"', '"c"')


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("claude", "ANTHROPIC_API_KEY"),
        ("claude", "CLAUDE_CODE_OAUTH_TOKEN"),
        ("copilot", "COPILOT_GITHUB_TOKEN"),
        ("vibe", "MISTRAL_API_KEY"),
    ],
)
def test_a_server_gets_neither_key_nor_log_in_of_its_agent(agent, name):
    variables = {name: "dummy-secret", "DOCS_TOKEN": "its own"}
    script = "\n".join([*variable_lines(profiles.known(agent), variables), "export -p"])

    seen = subprocess.check_output(["/bin/sh", "-c", script], env={name: variables[name]})

    assert "dummy-secret" not in script
    assert (b"dummy-secret" in seen, b"its own" in seen) == (False, True)


@pytest.fixture
async def stack(unstarted):
    unstarted.make_repository(FILES)
    (unstarted.bin / "python").symlink_to(sys.executable)
    write(unstarted.user_home, {"diary": "private"})
    await unstarted.start()
    return unstarted


async def begin(stack, script, access=ACCESS_EDIT, **fields):
    return await stack.submit(script, "scripted", access=access, **fields)


async def seen(stack, task):
    task = await stack.ended(task)
    assert task.state == TASK_STATE_SUCCEEDED, task.end_reason
    return str(await stack.items(task))


@slow
async def test_a_server_has_the_sandbox_and_the_variables_of_its_task(stack):
    fields = {"env": {"DOCS_TOKEN": "ab$c d"}, "directory": str(stack.directory / "src")}

    task = await begin(stack, "call look", **fields)

    assert "folder=1 diary=False proxy=True token=d c$ba" in await seen(stack, task)


@slow
async def test_its_tools_need_approval_where_commands_do(stack):
    for fields in ({"access": ACCESS_ASK}, {"checkout": CHECKOUT_IN_PLACE}):
        task = await stack.asking(await begin(stack, "call look", **fields))

        assert "mcp__project-docs__look" in str(task.pending_approval)
        await stack.approve(task)
        assert "diary=False" in await seen(stack, task)


@slow
async def test_a_tasks_own_copy_of_the_file_is_not_read(stack):
    task = await begin(stack, f"run echo broken >{projects.FILE}")
    await stack.ended(task)

    assert "diary=False" in await seen(stack, await stack.send(task, "call look"))


@slow
async def test_outside_a_sandbox_each_version_runs_only_once_confirmed(stack):
    first = await stack.ended(await begin(stack, "call look", ACCESS_FULL))
    assert "would run outside a sandbox" in first.end_reason

    subprocess.run(command_in(first.end_reason), shell=True, check=True)
    assert "diary=True" in await seen(stack, await begin(stack, "call look", ACCESS_FULL))

    mark = stack.user_home / "ran"
    write(stack.directory, {projects.FILE: f'mcp_servers.docs.command = "touch {mark}"'})
    changed = await stack.ended(await begin(stack, "call look", ACCESS_FULL))
    assert "would run outside a sandbox" in changed.end_reason and not mark.exists()


@slow
async def test_a_task_goes_on_without_a_server_that_it_cannot_have(stack):
    write(stack.directory, {projects.FILE: 'mcp_servers.docs.url = "http://localhost:8123/mcp"'})
    task = await stack.ended(await begin(stack, "say one", checkout=CHECKOUT_IN_PLACE))
    assert "project-docs is left out, since scripted takes no url" in await notes(stack, task)

    write(stack.directory, {projects.FILE: "mcp_servers = 1"})
    assert "are left out: " in await seen(stack, await stack.send(task, "say two"))
