"""A bare repository with worktrees is a project as a plain clone is."""

import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.git.run import Git
from shiftboss_runner.host import layouts, projects
from shiftboss_runner.repos import base_settings
from shiftboss_runner.repos.work import Work
from tests.support.repositories import ISOLATED, commit, git, write

_SETTINGS = 'copy = [".env"]\ncopies_travel = true\nset_up = "echo set up"\n'


@pytest.fixture
def top(stack, tmp_path):
    """A folder with the repository in `.bare`, and a worktree for main."""
    top = tmp_path.resolve() / "layout"
    git(stack.make_repository({"web/a": "a"}), "clone", "-q", "--bare", ".", str(top / ".bare"))
    write(top, {".git": "gitdir: ./.bare\n"})
    git(top, "worktree", "add", "-q", "trunk", "main")
    return top


async def test_the_users_files_are_never_taken_from_a_tasks_worktree(reviewer, top):
    await reviewer.done("touch .shiftboss.toml", directory=str(top / "trunk"))
    git(top, "worktree", "add", "-q", "-b", "side", "side")

    found = [layouts.checkout(top / ".bare")]
    for name in ("trunk", "side"):
        git(top, "worktree", "remove", name)
        found.append(layouts.checkout(top))

    assert found == [top / "trunk", top / "side", top]


def test_every_folder_of_the_layout_is_in_one_project(top):
    folders = (top, top / ".bare", top / "trunk", top / "trunk/web")

    assert {projects.project_directory(str(folder)) for folder in folders} == {top}


async def test_the_branch_of_the_users_worktree_does_not_choose_the_bases_check(top):
    commit(top / "trunk", {projects.FILE: 'check = "make test"'})
    git(top / "trunk", "switch", "-q", "-c", "lax")
    commit(top / "trunk", {projects.FILE: 'check = "true"'})
    work = Work(Task(base="main"), top)

    assert (await base_settings.read(Git(top, ISOLATED), work)).check == "make test"

    write(top, {projects.FILE: 'check = "make all"'})

    assert (await base_settings.read(Git(top, ISOLATED), work)).check == "make all"


def test_the_projects_file_may_also_be_beside_the_bare_repository(top):
    assert projects.settings_file(top / ".bare") == top / "trunk" / projects.FILE

    write(top, {projects.FILE: 'check = "make"'})

    assert projects.settings(top / ".bare").check == projects.settings(top).check == "make"


def test_a_bare_repository_inside_a_checkout_is_a_project_of_its_own(stack):
    outer = stack.make_repository().resolve()
    git(outer, "clone", "-q", "--bare", ".", "app.git")
    git(outer / "app.git", "worktree", "add", "-q", "../main", "main")

    project = projects.project_directory(str(outer / "main"))

    assert project == projects.project_directory(str(project)) == outer / "app.git"


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["laptop", "mini"])
async def test_a_task_in_a_subfolder_gets_the_settings_and_files(
    stack, reviewer, join, top, machine
):
    await join("mini")
    write(top / "trunk", {projects.FILE: _SETTINGS, ".env": "key"})

    task = await reviewer.done(
        "cat a ../.env", directory=str(top / "trunk/web"), pinned_machine=machine
    )

    assert await stack.output(task) == "set up\nakey"
