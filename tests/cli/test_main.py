import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from shiftboss_cli import commands
from shiftboss_cli.main import cli, main
from tests.support.checks import require_program
from tests.support.instance import PROGRAM, Instance, free_ports

NAMES = cli.list_commands(click.Context(cli))
PATHS = [[], *([name] for name in NAMES)]
PATHS += [
    [name, verb]
    for name in NAMES
    for verb in getattr(cli.get_command(click.Context(cli), name), "commands", ())
]


def test_every_command_file_is_listed():
    files = Path(commands.__file__).parent.glob("[a-z]*.py")

    assert sorted(NAMES) == sorted(file.stem for file in files)


def test_help_leads_with_ten_commands_that_take_a_task_to_its_merge(terminal):
    section = terminal.run("--help").stdout.split("\n\n")[3]
    names = re.findall(r"^  (\w+)", section, re.MULTILINE)

    assert len(names) == 10
    assert {"setup", "up", "run", "review", "merge"} <= set(names)


def test_y_is_short_only_for_yes():
    context = click.Context(cli)
    tops = [cli.get_command(context, name) for name in NAMES]
    every = [one for top in tops for one in (top, *getattr(top, "commands", {}).values())]
    flags = {tuple(option.opts) for one in every for option in one.params}

    assert {names for names in flags if {"-y", "--yes"} & {*names}} == {("-y", "--yes")}


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_help_has_an_example_and_the_json_option(terminal, path):
    result = terminal.run(*path, "--help")

    usage, _, examples = result.stdout.partition("Example:")
    assert result.exit_code == 0
    assert "--json" in usage
    assert " ".join(["shiftboss", *path]) in examples


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_no_summary_is_cut_short(terminal, path):
    lines = terminal.run(*path, "--help", terminal_width=100).stdout.splitlines()

    assert [line for line in lines if re.fullmatch(r"  [a-z]+  .*\.\.\.", line)] == []


@pytest.mark.parametrize("words", [("list", "ls"), ("delete", "remove", "rm")])
def test_every_group_takes_the_same_words_for_listing_and_removing(words):
    context = click.Context(cli)
    groups = [cli.get_command(context, name) for name, *verb in PATHS[1:] if {*verb} & {*words}]

    assert len(groups) > 4
    for group in groups:
        [command] = {group.get_command(context, word) for word in words}
        assert command.name in words


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cancle"], 'There is no command "cancle"; did you mean "cancel"?'),
        (["serve", "runner", "--port", "1"], "leave out --port"),
        (["serve", "chat", "--http-port", "1"], "leave out --http-port"),
    ],
)
def test_wrong_usage_exits_with_2(terminal, arguments, words):
    result = terminal.run(*arguments)

    assert result.exit_code == 2
    assert words in result.stderr


def test_json_may_come_before_or_after_the_command(terminal):
    before = terminal.run("--json", "completion", "zsh").stdout

    assert before == terminal.run("completion", "zsh", "--json").stdout
    assert "compdef" in json.loads(before)["script"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("lo", ["logs", "load", "login", "logout"]),
        ("down --f", ["--force"]),
        ("serve sch", ["scheduler"]),
    ],
)
def test_bash_completes_commands_options_and_choices(tmp_path, typed, offered):
    boss = Instance(tmp_path)
    (boss.bin / "shiftboss").symlink_to(PROGRAM)
    script = f"""
        eval "$(shiftboss completion bash)"
        read -ra registered <<< "$(complete -p shiftboss)"
        COMP_WORDS=(shiftboss {typed}) COMP_CWORD={len(shlex.split(typed))}
        "${{registered[-2]}}" shiftboss
        echo "${{COMPREPLY[@]}}"
    """

    printed = subprocess.check_output([require_program("bash"), "-c", script], env=boss.environment)

    assert printed.decode().split() == offered


QUICK_COMMANDS = """
import contextlib, sys
from shiftboss_cli.main import cli, main

for line in ("--help", "run x", "ps", "show 1", "logs -f 1", "wait", "cancel 1", "find xy", "load",
             "token list", "completion fish", "pause 1", "edit 1 --heavy", "machines",
             "project list", "workspace list", "approve 1", "deny 1", "send 1 x", "messages 1",
             "account", "usage", "settings", "review", "diff 1", "merge 1", "pr 1", "archive 1",
             "unarchive 1", "merges", "revert 1", "rewind 1", "down"):
    with contextlib.suppress(SystemExit):
        cli(line.split())
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_quick_commands_import_no_server_code(tmp_path):
    boss = Instance(tmp_path)
    (boss.home / "token").write_text("token")
    (boss.home / "endpoints.json").write_text(json.dumps({"grpc": f"127.0.0.1:{free_ports(1)[0]}"}))

    done = subprocess.run(
        [sys.executable, "-c", QUICK_COMMANDS],
        env=boss.environment,
        capture_output=True,
        text=True,
        check=True,
    )

    assert done.stderr.count("does not answer") == 30
    libraries = {"sqlmodel", "sqlalchemy", "pydantic", "starlette", "uvicorn", "alembic", "acp"}
    services = {f"shiftboss_{name}" for name in ("load", "scheduler", "chat", "access", "gateway")}
    assert set(done.stdout.splitlines()[-1].split()) & (libraries | services) == set()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_error_that_a_full_disk_does_not_take_is_still_no_traceback(monkeypatch):
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(full, write_through=True))
        monkeypatch.setattr(sys, "argv", ["shiftboss", "nonsense"])

        with pytest.raises(SystemExit) as ended:
            main()

    assert ended.value.code == 1
