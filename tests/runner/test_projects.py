import os
import subprocess

import pytest

from shiftboss.scheduler.v1.task_pb2 import WAIT_CODE_NEEDS
from shiftboss_common.errors import InvalidArgument
from shiftboss_runner.host import projects
from tests.support.checks import refused, require_program


def test_a_project_is_the_top_of_the_main_repository(tmp_path):
    program, top = require_program("git"), tmp_path.resolve()

    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        subprocess.run([program, *identity, *arguments], cwd=top, env={"HOME": top}, check=True)

    git("init", "-q", "main")
    git("-C", "main", "commit", "-q", "--allow-empty", "-m", "First")
    git("-C", "main", "worktree", "add", "-q", "../linked")
    git("init", "-q", "--separate-git-dir", "apart.git", "main/module")
    for name in ("main/a/b", "linked/c", "main/module/d", "plain", "main/odd"):
        (top / name).mkdir(parents=True)
    (top / "link").symlink_to("main/a")
    os.mkfifo(top / "main/odd/.git")
    expected = {
        "main": "main",
        "main/a/b": "main",
        "link/b": "main",
        "linked/c": "main",
        "main/odd": "main",
        "main/module/d": "main/module",
        "plain": "plain",
    }

    found = {name: projects.project_directory(str(top / name)) for name in expected}

    assert found == {name: top / project for name, project in expected.items()}


async def test_the_file_gives_a_project_its_needs_or_has_the_task_refused(stack):
    (stack.directory / ".git").mkdir()
    (stack.directory / ".git/HEAD").touch()
    (inside := stack.directory / "src").mkdir()
    file = stack.directory / ".shiftboss.toml"
    file.write_bytes(b'\xef\xbb\xbf# Ours\r\nneeds = ["gpu"]\r\n')

    task = await stack.get(await stack.submit("true", directory=str(inside)))

    assert task.wait_code == WAIT_CODE_NEEDS and ".shiftboss.toml" in task.wait_reason
    file.write_text("need = []")
    with refused("INVALID_ARGUMENT", f"{file}, line 1", 'did you mean "needs"?'):
        await stack.submit("true")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('\n\nneeds = "gpu"', "line 3: needs must be a list"),
        ("needs = [1]", "line 1: needs must be a list"),
        ('#\nneeds = ["a\\u001b[2J b"]', 'line 2: needs cannot hold "a b"'),
        (f"needs = {[f'n{at}' for at in range(21)]}", "more than 20"),
        ("needs = []\n[project]\nx = 1", 'line 2: there is no setting "project"'),
        ('setup = "make"', 'did you mean "set_up"'),
        ("\nset_up = ['make']", "line 2: set_up must be a shell command"),
        ('check = "a\\u0000"', "check must be a shell command"),
        pytest.param(f"teardown = '{'x' * 10_001}'", "put it in a script", id="long command"),
        ('base = "--force"', "base must be the name of a branch"),
        ("max_check_retries = 21", "from 0 to 20"),
        ("max_check_retries = true", "from 0 to 20"),
        ('copy = ".env"', "copy must be a list"),
        ('copy = ["a/../../b"]', 'copy cannot hold "a/../../b"'),
        ('copy = ["/etc/passwd"]', "copy cannot hold"),
        ('copies_travel = "yes"', "must be true or false"),
        ('protect = "db/"', "protect must be a list"),
        ('protect = ["./db"]', "name files of the project, from its top"),
        ('protect = ["*.{sql,db}"]', "braces are not expanded"),
        ("protect = ['db\\schema']", 'separate folders with "/"'),
        (f"protect = {['a'] * 101}", "more than 100 patterns"),
        ('merge_style = "octopus"', 'must be "merge", "squash" or "rebase"'),
        ('copy = ["."]', "copy cannot hold"),
        ("\nneeds = [gpu]", "not valid TOML.*line 2"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="huge"),
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, words):
    file = tmp_path / ".shiftboss.toml"
    content(file) if callable(content) else file.write_text(content)

    with pytest.raises(InvalidArgument, match=f"{file}.*{words}"):
        projects.settings(tmp_path)


def test_every_setting_is_read(tmp_path):
    (tmp_path / ".shiftboss.toml").write_text(
        'needs = ["b", "a", "b"]\nbase = "release/1.x"\ncheck = "c"\nmax_check_retries = 0\n'
        'copy = ["**/.env"]\nset_up = "s"\nteardown = "t"\ncopies_travel = true\n'
        'merge_style = "squash"'
    )

    assert projects.settings(tmp_path) == projects.ProjectFile(
        ["a", "b"], "release/1.x", "c", 0, ["**/.env"], "s", "t", True, "squash"
    )
