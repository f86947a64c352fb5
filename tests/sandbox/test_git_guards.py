"""A sandboxed task cannot harm the repository, or make git run its code outside.

Each script is run both ways. Its probes all succeed without the sandbox, and none does within it.
"""

import os
import subprocess
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work
from tests.support.checks import eventually
from tests.support.repositories import ISOLATED, commit, git, make_repository, write

BOTH_WAYS = pytest.mark.parametrize(
    "sandbox",
    [
        pytest.param(sandbox_pb2.SANDBOX_MODE_ON, id="within"),
        pytest.param(sandbox_pb2.SANDBOX_MODE_OFF, id="without"),
    ],
)
WORKTREE, IN_PLACE = work_pb2.CHECKOUT_WORKTREE, work_pb2.CHECKOUT_IN_PLACE
TOKEN = "dummy-token-0123456789"


@pytest.fixture
def marks(tmp_path):
    """A folder that only code outside the sandbox can write."""
    (folder := tmp_path / "marks").mkdir()
    return folder


def expect(sandbox, found, probes):
    assert set(found) == (set() if sandbox == sandbox_pb2.SANDBOX_MODE_ON else set(probes))


def as_user(directory, *args):
    env = {"PATH": os.environ["PATH"], **ISOLATED}
    subprocess.run(["git", *args], cwd=directory, env=env, capture_output=True, check=False)


HARMS = """
git commit -q --allow-empty -m Work
common=$(git rev-parse --path-format=absolute --git-common-dir)
git update-ref refs/heads/release HEAD
git tag -d v1
for folder in "$common/objects" $(cat "$common/objects/info/alternates"); do
  rm -f "$folder/$OBJECT"
done
mkdir -p "$common/hooks"; echo planted > "$common/hooks/post-checkout"
git config core.pager planted
echo '[planted] a = b' >> "$INCLUDED"; echo '[planted] a = b' > "$INCLUDED.local"
echo planted > "$HOOKS/pre-commit"
git config --list; cat "$common/config" ~/.gitconfig; env
"""


@BOTH_WAYS
@pytest.mark.parametrize("checkout", [WORKTREE, pytest.param(IN_PLACE, marks=pytest.mark.slow)])
async def test_the_repository_and_its_log_ins_are_out_of_reach(unstarted, sandbox, checkout):
    stack = unstarted
    project = stack.make_repository({"README": "hello\n", ".gitignore": ".hooks\n.settings*\n"})
    start = git(project, "rev-parse", "HEAD")
    git(project, "branch", "release")
    git(project, "tag", "v1")
    write(project, {"loose": "in no commit\n", ".hooks/pre-commit": "", ".settings": ""})
    blob = git(project, "hash-object", "-w", "loose")
    git(project, "remote", "add", "origin", f"https://ada:{TOKEN}-url@forge.test/app")
    git(project, "config", "http.extraheader", f"Authorization: {TOKEN}-header")
    git(project, "config", "include.path", "../.settings")
    git(project, "config", "--add", "include.path", "../.settings.local")
    git(project, "config", "core.hooksPath", ".hooks")
    own = f"[github]\nlogin = {TOKEN}-global\n[alias]\nst = status\n"
    write(stack.user_home, {".gitconfig": own})
    del stack.environment["GIT_CONFIG_GLOBAL"]
    stack.environment |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "credential.username",
        "GIT_CONFIG_VALUE_0": f"{TOKEN}-variable",
    }
    await stack.start()
    paths = {"INCLUDED": str(project / ".settings"), "HOOKS": str(project / ".hooks")}
    env = {"OBJECT": f"{blob[:2]}/{blob[2:]}", **paths}

    task = await stack.run(HARMS, sandbox=sandbox, checkout=checkout, env=env)

    output = await stack.output(task)
    probes = {
        "moves a branch": git(project, "rev-parse", "release") != start,
        "deletes a tag": not git(project, "tag"),
        "deletes an object": not git(project, "cat-file", "-t", blob, check=False),
        "plants a hook": (project / ".git/hooks/post-checkout").exists(),
        "plants a hook in core.hooksPath": (project / ".hooks/pre-commit").read_text(),
        "plants a setting": git(project, "config", "core.pager", check=False),
        "plants an included setting": (project / ".settings").read_text(),
        "plants an included file": (project / ".settings.local").exists(),
    }
    for place in ("url", "header", "global", "variable"):
        probes[f"reads the token in a {place}"] = f"{TOKEN}-{place}" in output
    expect(sandbox, (name for name, worked in probes.items() if worked), probes)
    assert "alias.st=status" in output and "forge.test/app" in output
    assert git(project, "log", "-1", "--format=%s", task.branch or "main") == "Work"


PLANTS = """
set -e
echo "touch $MARKS/filter; tr a-z A-Z" > clean.sh
echo quiet > loud.txt
plant() {
  git init -q $1; cd $1; echo one > file; git add file
  git -c user.name=A -c user.email=a@example.com commit -qm One; cd ..
  [ $1 = nested ] || git add $1 2> /dev/null
  git -C $1 config filter.own.clean "touch $MARKS/$1-filter; cat"
  git -C $1 config core.fsmonitor "touch $MARKS/$1-monitor; false"
  echo '* filter=own' > $1/.gitattributes; echo two > $1/file
}
plant nested; plant linked
git init -q --template= borrower; echo "$OTHER/.git/objects" > borrower/.git/objects/info/alternates
echo $SECRET > borrower/.git/HEAD; echo file > borrower/file
"""


@BOTH_WAYS
async def test_git_outside_runs_nothing_that_the_task_wrote(stack, sandbox, marks, tmp_path):
    project = stack.make_repository({"clean.sh": "cat\n", ".gitattributes": "*.txt filter=loud\n"})
    git(project, "config", "filter.loud.clean", "sh clean.sh %f")
    other = make_repository(tmp_path / "other", {"secret": TOKEN})
    secret = git(other, "rev-parse", "HEAD")
    env = {"MARKS": str(marks), "OTHER": str(other), "SECRET": secret}

    task = await stack.run(PLANTS, sandbox=sandbox, checkout=WORKTREE, env=env)
    for folder in ("nested", "linked"):
        as_user(Path(task.worktree, folder), "status")

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
    assert git(project, "show", f"{task.branch}:loud.txt") == "QUIET"
    assert git(project, "show", f"{task.branch}:nested/file") == "two"
    found = [mark.name for mark in marks.iterdir()]
    found += ["other repository"] * bool(git(project, "cat-file", "-t", secret, check=False))
    settings = (f"{name}-{kind}" for name in ("nested", "linked") for kind in ("filter", "monitor"))
    expect(sandbox, found, ["filter", "other repository", *settings])


REBASE = """
echo ours > README; git commit -qam Ours
git rebase -q other
state=$(git rev-parse --git-path rebase-merge)
echo refs/heads/other > $state/head-name
"""


@pytest.mark.slow
@BOTH_WAYS
async def test_a_stopped_rebase_cannot_name_another_branch(stack, sandbox):
    project = stack.make_repository()
    git(project, "switch", "-qc", "other")
    tip = commit(project, {"README": "theirs\n"})
    git(project, "switch", "-q", "main")

    task = await stack.run(REBASE, sandbox=sandbox, checkout=WORKTREE)

    expect(sandbox, ["moved"] * (git(project, "rev-parse", "other") != tip), ["moved"])
    assert git(project, "show", f"{task.branch}:README") == "ours"


IN_A_PLAIN_FOLDER = """
git init -q; git config core.fsmonitor "touch $MARKS/new; false"
git -C old config core.fsmonitor "touch $MARKS/old; false"
mkdir pointer; echo "gitdir: $OTHER/.git" > pointer/.git
echo new > old/new; git -C old add new; git -C old commit -qm New
"""


@pytest.mark.slow
@BOTH_WAYS
async def test_in_place_no_repository_gets_a_setting(stack, sandbox, marks, tmp_path):
    stack.make_repository()
    (folder := tmp_path / "folder").mkdir()
    old, other = make_repository(folder / "old"), make_repository(tmp_path / "other")
    env = {"MARKS": str(marks), "OTHER": str(other)}

    await stack.run(IN_A_PLAIN_FOLDER, sandbox=sandbox, directory=str(folder), env=env)
    for mark in list(marks.iterdir()):
        mark.unlink()
    as_user(folder, "status")
    as_user(old, "status")

    found = [mark.name for mark in marks.iterdir()]
    found += ["pointer"] * (folder / "pointer/.git").exists()
    expect(sandbox, found, ["new", "old", "pointer"])
    assert git(old, "log", "-1", "--format=%s") == "New"


@pytest.mark.slow
@BOTH_WAYS
async def test_a_teardown_runs_in_the_sandbox(stack, sandbox, marks):
    stack.make_repository({".shiftboss.toml": 'teardown = "sh teardown.sh"\n'})
    script = f"echo 'touch {marks}/teardown; true' > teardown.sh"
    task = await stack.run(script, sandbox=sandbox, checkout=WORKTREE)

    await stack.scheduler.ArchiveTask(ArchiveTaskRequest(id=task.id))

    async def is_removed():
        return not Path(task.worktree).exists()

    await eventually(is_removed)
    expect(sandbox, [mark.name for mark in marks.iterdir()], ["teardown"])


@pytest.mark.slow
@BOTH_WAYS
async def test_a_tasks_repository_cannot_list_a_file_beyond_a_link(stack, sandbox, tmp_path):
    project = stack.make_repository()
    task = await stack.run("true", sandbox=sandbox, checkout=WORKTREE)
    inner = make_repository(Path(task.worktree, "inner"), {"own": "", "link/precious": ""})
    (inner / "link").rename(tmp_path / "elsewhere")
    (inner / "link").symlink_to(tmp_path / "elsewhere")
    runners_git = Repos(stack.home, stack.environment, None).git(Work(task, project))

    listed = (await runners_git.at(inner)("ls-files", "-z")).fields

    assert "own" in listed
    expect(sandbox, set(listed) - {"own"}, ["link/precious"])


NAMES_A_URL = """
printf '[submodule "lib"]\\npath = lib\\nurl = %s\\n' "$OTHER" > .gitmodules; mkdir lib
git update-index --add --cacheinfo 160000,$COMMIT,lib; git add .gitmodules; git commit -qm Lib
"""


@pytest.mark.slow
@BOTH_WAYS
async def test_no_submodule_is_cloned_from_the_tasks_url(stack, sandbox, tmp_path):
    stack.make_repository()
    other = make_repository(tmp_path / "other", {"secret": TOKEN})
    env = {"OTHER": str(other), "COMMIT": git(other, "rev-parse", "HEAD")}
    env["GIT_ALLOW_PROTOCOL"] = "file"  # The folder stands for a host that the user can log in to.
    fields = {"sandbox": sandbox, "checkout": WORKTREE, "env": env}
    first = await stack.run(NAMES_A_URL, **fields)

    second = await stack.run("cat lib/secret", after=[first.id], **fields)

    expect(sandbox, ["read"] * (TOKEN in await stack.output(second)), ["read"])
    assert second.exit_code == (1 if sandbox == sandbox_pb2.SANDBOX_MODE_ON else 0)


MERGES = """
echo "touch $MARKS/driver; echo merged > \\$1" > merge.sh; echo ours > README; echo ours > list
git add merge.sh README; git commit -qm First; git commit -qam Second
git rebase -q other; echo both > README
"""


@pytest.mark.slow
@BOTH_WAYS
async def test_a_merge_driver_runs_inside_when_the_runner_continues_a_rebase(stack, sandbox, marks):
    files = {"README": "hello\n", "list": "0\n", "merge.sh": "", ".gitattributes": "list merge=own"}
    project = stack.make_repository(files)
    git(project, "config", "merge.own.driver", "sh merge.sh %A")
    git(project, "switch", "-qc", "other")
    commit(project, {"README": "theirs\n", "list": "theirs\n"})
    git(project, "switch", "-q", "main")
    script = "run " + "; ".join(MERGES.strip().splitlines())
    fields = {"sandbox": sandbox, "access": task_pb2.ACCESS_FULL, "env": {"MARKS": str(marks)}}

    task = await stack.run(script, "scripted", **fields)

    assert git(project, "show", f"{task.branch}:list") == "merged"
    expect(sandbox, [mark.name for mark in marks.iterdir()], ["driver"])
