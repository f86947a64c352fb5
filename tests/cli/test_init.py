"""`init` on real repositories, with no server."""

import os
import pty
import shutil
import signal
import subprocess
import tomllib

import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_common.processes import signals
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import Instance
from tests.support.repositories import add_hook, git, make_repository, write

TO_TOP = 'cd "$(git rev-parse --show-toplevel)" && '


@pytest.fixture
def boss(tmp_path):
    boss = Instance(tmp_path)
    (boss.bin / "make").symlink_to(shutil.which("make"))
    return boss


def written(boss):
    return tomllib.loads((boss.work / ".shiftboss.toml").read_text())


def assert_no_trace(boss):
    assert git(boss.work, "worktree", "list").count("\n") == 0
    assert git(boss.work, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert [*boss.home.glob("worktrees/*/*"), *boss.home.glob("scratch/*")] == []
    assert boss.processes() == []


def test_it_writes_the_first_proposal_that_passes_on_the_commit_with_the_local_files(boss):
    makefile = "test:\n\t@echo It broke; false\ncheck:\n\tcat .env && touch built\n"
    make_repository(boss.work, {"Makefile": makefile, ".gitignore": ".env*\n"})
    write(boss.work, {".env": "A=1", ".env.production": "A=2", "Makefile": "check:\n\tfalse\n"})

    done = boss("init", "--yes")

    assert written(boss) == {"check": f"{TO_TOP}make check", "copy": [".env"]}
    assert "It exited with 2" in done.stderr and "    It broke" in done.stderr
    assert git(boss.work, "status", "--porcelain").split() == [
        "M",
        "Makefile",
        "??",
        ".shiftboss.toml",
    ]
    assert_no_trace(boss)


def test_it_keeps_what_the_file_has_and_tears_down_what_it_set_up(boss, tmp_path):
    make_repository(boss.work, {"Makefile": "test:\n\tcat made\n"})
    own = f'# Ours.\r\nset_up = "touch made"  # Quick.\r\nteardown = "echo x >>{tmp_path}/torn"'
    (boss.work / ".shiftboss.toml").write_bytes(own.encode())

    report = boss.json("init", "--yes")

    assert (report["changed"], report["written"]) == (["check"], True)
    assert [attempt["problem"] for attempt in report["attempts"]] == ["", ""]
    assert (boss.work / ".shiftboss.toml").read_bytes().startswith(f"{own}\r\n".encode())
    assert written(boss) == report["settings"]
    assert (tmp_path / "torn").read_text() == "x\n"


@pytest.mark.parametrize(
    ("flags", "answers", "is_written"),
    [
        pytest.param(["--yes"], b"y\n", False, id="--yes is no answer"),
        pytest.param([], b"y\n\n", False, id="no by default", marks=pytest.mark.slow),
        pytest.param([], b"y\ny\n", True, id="wanted"),
    ],
)
def test_a_check_that_fails_on_the_base_is_written_only_if_the_user_wants_it(
    boss, flags, answers, is_written
):
    make_repository(boss.work)
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(answers)
        commands = ("--set-up", "true", "--check", "false")
        done = boss("init", *commands, *flags, stdin=stdin, status=int(not is_written))

    assert "does not pass on main" in done.stderr
    assert written(boss) == {"set_up": "true"} | ({"check": "false"} if is_written else {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--check", "echo new >README"], "changed README"),
        (["--check", "sleep 600", "--timeout", "1s"], "did not end in time"),
        (["--set-up", "echo No network; false", "--check", "true"], "    No network"),
    ],
)
def test_nothing_is_written_if_nothing_passes(boss, flags, said):
    make_repository(boss.work)

    assert said in boss("init", "--yes", *flags, status=1).stderr

    assert git(boss.work, "status", "--porcelain") == ""
    assert_no_trace(boss)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGHUP, marks=pytest.mark.slow)]
)
def test_an_interrupt_leaves_nothing_behind(boss, tmp_path, number):
    make_repository(boss.work)
    check = f"setsid sleep 600 & touch {tmp_path}/began; sleep 600"
    with boss.background("init", "--yes", "--check", check, stderr=subprocess.PIPE) as init:
        wait_until((tmp_path / "began").exists)
        signals.send(init, number)
        _, said = init.communicate(timeout=PATIENCE_SECONDS)

    assert init.returncode == 1 and said.endswith("Aborted!\n")
    assert git(boss.work, "status", "--porcelain") == ""
    assert_no_trace(boss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (None, "is not in a git repository"),
        ({}, "has no commit"),
        ({"README": ""}, "committed to main is no project of"),
        ({"package.json": "{,}"}, "package.json is not valid JSON"),
        ({".shiftboss.toml": "check = 1"}, ".shiftboss.toml, line 1: check must be"),
        ({".shiftboss.toml": 'base = "next"'}, "has no branch next"),
    ],
)
def test_it_refuses_with_the_cause(boss, files, cause):
    if files is not None:
        make_repository(boss.work, files)

    assert cause in boss.refusal("init", "--yes")


@pytest.mark.slow
def test_a_mixed_project_gets_the_parts_that_pass_and_is_told_of_the_rest(boss):
    make_repository(boss.work, {"Makefile": "test:\n\ttrue\n", "api/go.mod": ""})

    said = boss("init", "--yes", status=1).stderr

    assert "go: command not found" in said
    assert "No proposal for Go in api passed, so the check leaves that out" in said
    assert written(boss) == {"check": f"{TO_TOP}make test"}


def test_an_untracked_project_file_is_not_called_a_change_that_tasks_lack(terminal, tmp_path):
    def warning():
        terminal.start("run", "go")
        place = {"directory": str(repo / "src"), "base": "main", "checkout": CHECKOUT_WORKTREE}
        terminal.answer("CreateTask", Task(id="1", **place))
        return terminal.result().stderr

    repo = make_repository(tmp_path / "app", {"src/a": ""})
    write(repo, {".shiftboss.toml": ""})
    assert "uncommitted" not in warning()
    write(repo, {"new": ""})
    assert "has 1 uncommitted change" in warning()


@pytest.mark.slow
def test_a_trial_has_ports_and_leaves_the_hooks_as_they_were(boss, tmp_path):
    ports = f"echo $SHIFTBOSS_PORT >>{tmp_path}/ports"
    make_repository(boss.work, {".shiftboss.toml": f"teardown = '{ports}'"})
    add_hook(boss.work, "pre-commit", "echo Mine")
    hook = boss.work / ".git/hooks/pre-commit"

    boss("init", "--yes", "--set-up", f"{ports}; echo $PWD/linter >{hook}", "--check", ports)

    assert hook.read_text() == "#!/bin/sh\necho Mine\n"
    [port, *others] = (tmp_path / "ports").read_text().split()
    assert others == [port, port]


@pytest.mark.slow
def test_nothing_runs_in_a_dry_run_or_with_nobody_to_ask(boss, tmp_path):
    make_repository(boss.work, {"Makefile": f"test:\n\ttouch {tmp_path}/ran\n"})

    assert tomllib.loads(boss("init", "--dry-run").stdout) == {"check": f"{TO_TOP}make test"}
    assert "add --yes" in boss("init", status=1).stderr

    assert not (tmp_path / "ran").exists() and not (boss.work / ".shiftboss.toml").exists()
    assert_no_trace(boss)


def test_run_points_to_it_once_for_each_project_without_a_check(terminal, tmp_path):
    def is_suggested(directory, **fields):
        terminal.start("run", "go")
        task = Task(id="1", directory=str(directory), **{"agent": "codex", "check": ""} | fields)
        terminal.answer("CreateTask", task)
        assert terminal.result().stdout == "1\n"
        return "`shiftboss init`" in terminal.result().stderr

    one, other = (make_repository(tmp_path / name, {"src/a": ""}) for name in ("one", "other"))

    assert not is_suggested(tmp_path)
    assert not is_suggested(one, agent="shell")
    assert not is_suggested(one, check="make test")
    assert is_suggested(one)
    assert not is_suggested(one / "src")
    assert is_suggested(other)
