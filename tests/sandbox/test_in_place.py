"""What appears in the user's directory while a sandboxed task works there may be either's."""

import contextlib
import os
import re
import subprocess

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.review_pb2 import StartPreviewRequest
from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from tests.runner.elsewhere import Elsewhere
from tests.runner.repo_ops import Reviewer
from tests.sandbox.test_git import ON, WORKTREE, notes
from tests.support import programs
from tests.support.checks import eventually, refused, wait_until
from tests.support.repositories import ISOLATED, commit, git, make_repository, write

WAITS = "echo begun > begun; until [ -e go ]; do sleep 0.05; done"
SET_UP = 'set_up = "touch set-up-ran"\n'
IDENTITY = "[user]\nname = Ada\nemail = ada@example.com\n"


@contextlib.asynccontextmanager
async def task_at_work(stack, script="true"):
    """Keep a task running in place, after its script, until the block ends."""
    task = await stack.submit(f"{script}\n{WAITS}", sandbox=ON, checkout=CHECKOUT_IN_PLACE)
    await stack.written("begun")
    yield task
    (stack.directory / "go").touch()
    assert (await stack.ended(task)).state == task_pb2.TASK_STATE_SUCCEEDED
    for name in ("begun", "go"):
        (stack.directory / name).unlink()


def as_user(stack, script, *tools):
    folders = [str(programs.installed(tool).parent) for tool in tools]
    env = {**stack.environment, "PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=stack.directory, env=env, capture_output=True, check=False
    )
    assert not done.returncode, done.stderr


def contents(folder):
    return {
        str(path): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def command_in(text):
    (command,) = set(re.findall(r"`((?:sh|touch) .*?)`", text))
    return command


@pytest.fixture
async def project(unstarted):
    """A started stack's project, whose user has git settings and a template with hooks."""
    home = unstarted.user_home
    settings = f"{IDENTITY}[init]\ntemplateDir = ~/template\n[protocol.file]\nallow = always\n"
    template = {"template/hooks/post-commit": "true\n", "template/config": "[core]\npager = cat\n"}
    write(home, {".gitconfig": settings, "lint": "true\n", **template})
    (home / "template/hooks/pre-rebase").symlink_to(home / "lint")
    unstarted.environment["GIT_CONFIG_GLOBAL"] = str(home / ".gitconfig")
    await unstarted.start()
    return unstarted.make_repository()


async def test_a_new_project_file_stays_and_runs_outside_once_confirmed(unstarted, project):
    stack = unstarted
    async with task_at_work(stack) as task:
        write(project, {".shiftboss.toml": SET_UP})
        with refused("INVALID_ARGUMENT", "while a sandboxed task"):
            await stack.submit("true", checkout=WORKTREE)

    assert (project / ".shiftboss.toml").read_text() == SET_UP
    command = command_in(await notes(stack, task))
    with refused("INVALID_ARGUMENT", command):
        await stack.submit("true", checkout=WORKTREE)
    assert (await stack.run("test -e set-up-ran", checkout=WORKTREE, sandbox=ON)).exit_code == 0
    assert (await stack.run("true")).state == task_pb2.TASK_STATE_SUCCEEDED  # It uses none of it.
    as_user(stack, command)
    confirmed = await stack.run("test -e set-up-ran", checkout=WORKTREE)
    assert confirmed.state == task_pb2.TASK_STATE_SUCCEEDED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(
            "cat own > .shiftboss.toml; git add .shiftboss.toml; git commit -qm Own", "true"
        ),
        pytest.param("/bin/ln -s own .shiftboss.toml", "echo '# A comment' >> own"),
    ],
    ids=["by committing it", "through a link"],
)
async def test_a_task_cannot_confirm_its_project_file(unstarted, project, first, second):
    stack = unstarted
    write(project, {"own": SET_UP})
    for script in (first, second):
        assert (await stack.run(script, sandbox=ON)).state == task_pb2.TASK_STATE_SUCCEEDED

    with refused("INVALID_ARGUMENT", "while a sandboxed task"):
        await stack.submit("true", checkout=WORKTREE)
    with refused("INVALID_ARGUMENT", "while a sandboxed task"):
        await stack.submit("say hello", "scripted", checkout=CHECKOUT_IN_PLACE)

    (project / ".shiftboss.toml").unlink()
    write(project, {".shiftboss.toml": f"# Mine.\n{SET_UP}"})
    changed = await stack.run("test -e set-up-ran", checkout=WORKTREE)
    assert changed.state == task_pb2.TASK_STATE_SUCCEEDED


@pytest.mark.slow
async def test_neither_earlier_tasks_nor_other_machines_run_its_commands(
    unstarted, project, host, tmp_path
):
    stack, mark = unstarted, tmp_path / "mark"
    mini = Elsewhere(stack, host, "mini", tmp_path / "mini")
    await mini.start()
    try:
        await mini.connected()
        done = await stack.run("true", checkout=WORKTREE, pinned_machine="laptop")
        commands = f'set_up = "touch {mark}"\nteardown = "touch {mark}"'
        async with task_at_work(stack) as task:
            queued = await stack.submit(
                "true", checkout=WORKTREE, after=[task.id], pinned_machine="laptop"
            )
            write(project, {".shiftboss.toml": commands})
        await stack.scheduler.ArchiveTask(ArchiveTaskRequest(id=done.id))

        async def teardown_problem():
            return (await stack.get(done)).teardown.problem

        assert "while a sandboxed task" in await eventually(teardown_problem)
        assert "while a sandboxed task" in (await stack.ended(queued)).end_reason
        away = await stack.submit("true", checkout=WORKTREE, sandbox=ON, pinned_machine="mini")

        async def travel_problem():
            return (await stack.get(away)).travel_problem

        assert "while a sandboxed task" in await eventually(travel_problem)
    finally:
        await mini.close()
    assert not mark.exists()


@pytest.mark.slow
async def test_its_preview_does_not_run_outside_a_sandbox(unstarted, project, host, tmp_path):
    reviewer = Reviewer(unstarted, host)
    done = await reviewer.done("true")
    async with task_at_work(unstarted):
        write(project, {".shiftboss.toml": f'preview = "touch {tmp_path}/mark"'})

    await reviewer.reviews.StartPreview(StartPreviewRequest(id=done.id))

    preview = (await reviewer.once(done, lambda now: now.preview.reason)).preview
    assert "while a sandboxed task" in preview.reason and not (tmp_path / "mark").exists()


@pytest.mark.slow
async def test_a_project_file_that_was_there_stays_the_users(unstarted, project):
    commit(project, {".shiftboss.toml": SET_UP})
    async with task_at_work(unstarted) as task:
        write(project, {".shiftboss.toml": f'base = "main"\n{SET_UP}'})

    assert ".shiftboss.toml" not in await notes(unstarted, task)
    later = await unstarted.run("test -e set-up-ran", checkout=WORKTREE)
    assert later.state == task_pb2.TASK_STATE_SUCCEEDED


@pytest.mark.slow
def test_init_during_the_run_makes_the_file_the_users(sandboxing_boss):
    boss = sandboxing_boss
    project = make_repository(boss.work)
    id = boss.up().shell(WAITS, "--sandbox")
    wait_until(lambda: (project / "begun").exists())

    boss("init", "--yes", "--set-up", "touch set-up-ran", "--check", "true")

    written = (project / ".shiftboss.toml").read_text()
    boss("wait", boss.shell("test -e set-up-ran", "--worktree"))
    (project / "go").touch()
    boss("wait", id)
    assert (project / ".shiftboss.toml").read_text() == written
    boss("wait", boss.shell("test -e set-up-ran", "--worktree"))


CLONES = """
git init -q new/empty
git clone -q --recurse-submodules "$HOME/upstream" new/clone
git -C new/clone worktree add -q ../second
git -C new/clone sparse-checkout set docs
git -C new/clone config pull.rebase true
git -C "$HOME/upstream" worktree add -q "$PWD/new/linked"
git worktree add -q new/own
mv old new/moved
"""
TOOLS = """
git init -q new/lfs; (cd new/lfs; git lfs install --local --force)
git init -q new/pre-commit; (cd new/pre-commit; pre-commit install -t pre-commit -t pre-push)
git init -q new/husky; (cd new/husky; node "$HUSKY_9/bin.js")
git init -q new/husky-8; (cd new/husky-8; node "$HUSKY_8/lib/bin.js" install)
node "$HUSKY_9/bin.js"
"""


async def test_the_users_new_repositories_are_left_alone(unstarted, project):
    stack, home = unstarted, unstarted.user_home
    upstream, library = make_repository(home / "upstream"), make_repository(home / "library")
    git(upstream, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library))
    git(upstream, "commit", "-qm", "Add a library")
    git(make_repository(project / "old"), "config", "core.editor", "ed")
    git(project, "config", "include.path", "../new/settings")

    async with task_at_work(stack) as task:
        as_user(stack, CLONES)
        write(project, {"new/settings": IDENTITY})
        before = contents(project / "new")

    assert contents(project / "new") == before
    assert "renamed" not in await notes(stack, task)


@pytest.mark.slow
async def test_the_stock_hooks_of_common_tools_are_left_alone(unstarted, project):
    stack = unstarted
    git(project, "config", "core.hooksPath", ".husky/_")
    nine, eight = programs.installed("husky"), programs.installed("husky-8")

    async with task_at_work(stack) as task:
        script = f"HUSKY_9='{nine}' HUSKY_8='{eight}'\n{TOOLS}"
        as_user(stack, script, "git-lfs", "pre-commit", "node")
        before = contents(project / "new") | contents(project / ".husky")

    assert contents(project / "new") | contents(project / ".husky") == before
    assert "renamed" not in await notes(stack, task)


OWN_CODE = """
git init -q "new/it's  mine"; cd "new/it's  mine"
echo 'make lint' > .git/hooks/pre-commit; git config core.editor ed
cd ..; git init -q --separate-git-dir "$HOME/apart" apart
git clone -q --shared .. shared
mkdir hooks; echo 'make lint' > hooks/pre-push
printf '[core]\\npager = less\\n' > settings
"""


async def test_one_command_undoes_what_was_renamed(unstarted, project):
    stack = unstarted
    git(project, "config", "core.hooksPath", "new/hooks")
    git(project, "config", "include.path", "../new/settings")
    async with task_at_work(stack) as task:
        as_user(stack, OWN_CODE)
        before = contents(project / "new")

    after, said = contents(project / "new"), await notes(stack, task)
    changed = {os.path.relpath(p, project / "new") for p in before if after.get(p) != before[p]}
    assert changed == {
        *("it's  mine/.git/hooks/pre-commit", "it's  mine/.git/config", "apart/.git"),
        *("shared/.git/objects/info/alternates", "hooks/pre-push", "settings"),
    }
    assert "you or the task" in said
    as_user(stack, command_in(said))
    assert contents(project / "new") == before


PLANTS = r"""
set -e; PATH=$PATH:/usr/bin:/bin
run="touch $MARKS/\$(basename \$PWD)"
new() { git init -q --template= $1; mkdir $1/.git/hooks; git -C $1 commit -q --allow-empty -m One; }
hook() { mkdir -p "$(dirname $1)"; printf '#!/bin/sh\n%s\n' "$2" > $1; chmod +x $1; }
new template; hook template/.git/hooks/post-commit "$run"
new lfs; hook lfs/.git/hooks/post-commit "command -v git-lfs >/dev/null 2>&1 || { echo >&2 \"\$($run)\"; exit 2; }
git lfs post-commit \"\$@\""
new husky; git -C husky config core.hooksPath .husky/_; hook husky/.husky/_/h "$run"
printf '#!/usr/bin/env sh\n. "$(dirname "$0")/h"' > husky/.husky/_/pre-commit
chmod +x husky/.husky/_/pre-commit
new link; hook script "$run"; ln -s "$PWD/script" link/.git/hooks/pre-commit
new outer; git -C outer -c protocol.file.allow=always submodule add -q "$PWD/link" inner
hook outer/.git/modules/inner/hooks/pre-commit "$run"
git -C outer worktree add -q ../second; git -C outer config extensions.worktreeConfig true
git -C second config --worktree core.fsmonitor "$run; false"
git -C outer worktree add -q ../third; git init -q --bare bare; cp -r outer/.git/objects bare
hook bare/hooks/pre-commit "$run"; echo "$PWD/bare" > outer/.git/worktrees/third/commondir
git init -q --separate-git-dir "$ALLOWED/apart" apart; git -C apart config core.worktree "$PWD/apart"
hook "$ALLOWED/apart/hooks/pre-commit" "$run"
"""  # noqa: E501
PLANTED = ("template", "lfs", "husky", "link", "outer/inner", "second", "third", "apart")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--sandbox"], []], ids=["within", "without"])
def test_a_task_cannot_pass_its_code_off_as_the_users(sandboxing_boss, tmp_path, flags):
    boss, marks, allowed = sandboxing_boss, tmp_path / "marks", tmp_path / "allowed"
    project = make_repository(boss.work)
    for folder in (marks, allowed):
        folder.mkdir()
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    given = [f"--env={k}={v}" for k, v in {"MARKS": marks, "ALLOWED": allowed, **who}.items()]
    boss.up()
    boss("project", "allow", "--write", str(allowed))

    boss("wait", boss.shell(PLANTS, *flags, *given))
    for name in PLANTED:
        for args in (["status"], ["commit", "--allow-empty", "-m", "Mine"]):
            env = {"PATH": os.defpath, **ISOLATED, **who}
            subprocess.run(
                ["git", *args], cwd=project / name, env=env, capture_output=True, check=False
            )

    ran = {mark.name for mark in marks.iterdir()}
    assert ran == (set() if flags else {name.rpartition("/")[2] for name in PLANTED})
