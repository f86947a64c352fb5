"""What is copied in or written by set-up stays out of commits under any name, against real git."""

import subprocess
from pathlib import Path

import pytest

from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.repo_ops import inclusions
from shiftboss_runner.repos.supplied import copies
from tests.runner.test_repos import asked, repo, repos, with_submodule  # noqa: F401 - Fixtures.
from tests.runner.test_saving import set_up
from tests.runner.test_set_up_edits import left_out, saved_for_good
from tests.support.repositories import commit, files_at, git, write

# ruff: noqa: F811

NPMRC, TOKEN = "registry=example\nfund=false\naudit=false\n", "_authToken=SECRET\n"
ENV = "DEBUG=true\nHOST=localhost\nAPI_KEY=SECRET0123456789\n"
SOURCE = "// Adds two numbers.\nexport const add = (a, b) => a + b;\n"
MADE = {
    ".npmrc": NPMRC + TOKEN,
    "made": "word SECRET\n",
    "local.conf": "port=8080\n",
    "mode": "NODE_ENV=development\n",
    "hooks/.gitignore": "*\n",
    "stamp": "",
    "dist/add.js": SOURCE.partition("\n")[2],
}


@pytest.fixture
async def work(repos, repo):
    commit(repo, {".npmrc": NPMRC, "default.conf": "port=8080\n", "add.js": SOURCE})
    write(repo, {".env": ENV, "key.p12": "\0SECRET\0"})
    work = await repos.ensure(asked(repo))
    await copies.copy_in(repos.git(work), work, [".env", "key.p12"])
    await set_up(repos, work, MADE)
    return work


@pytest.fixture
def tree(work):
    return Path(work.task.worktree)


def run(tree, command, *, by_agent=False):
    subprocess.run(command, shell=True, cwd=tree, check=True)
    if by_agent:
        git(tree, "add", "-A")
        git(tree, "commit", "-qm", "All")


@pytest.mark.parametrize("by_agent", [False, True])
async def test_a_copy_under_another_name_is_left_out_and_named(repos, work, tree, by_agent):
    commands = (
        "cp .env same; (cat .env; echo MORE=1) >longer; grep -v DEBUG .env >shorter; cat .env >>a",
        "sed 's/$/\\r/' made >crlf; mv made moved; mv key.p12 binary; echo work >own",
    )
    run(tree, "; ".join(commands), by_agent=by_agent)

    assert await saved_for_good(repos, work) == {"own"}
    names = ["a", "binary", "crlf", "longer", "moved", "same", "shorter"]
    assert await left_out(repos, work) == [".npmrc", *names]
    (await repos.uncommitted(work)).keep()
    assert sorted(path.name for path in Path(f"{tree}.files").iterdir()) == names


@pytest.mark.parametrize("by_agent", [False, True])
async def test_a_renamed_file_is_committed_without_set_ups_edit(repos, work, tree, by_agent):
    run(tree, "sed s/example/other/ .npmrc >edited; mv .npmrc moved", by_agent=by_agent)

    assert await saved_for_good(repos, work) == {".npmrc", "edited", "moved"}
    assert git(tree, "show", "HEAD:moved") == NPMRC.strip()
    assert git(tree, "show", "HEAD:edited") == NPMRC.replace("example", "other").strip()
    assert not await left_out(repos, work)


async def test_work_that_only_resembles_a_copy_is_committed(repos, work, tree):
    own = {
        "empty": "",
        "logs/.gitignore": "*\n!.gitignore\n",
        "example.conf": "port=8080\n",
        ".env.example": ENV.replace("SECRET0123456789", ""),
        "README": "To work on the project, first set this variable:\nNODE_ENV=development\n",
        "sum.js": SOURCE,
    }
    write(tree, own)

    assert await saved_for_good(repos, work) == set(own)


async def test_such_a_copy_is_included_only_by_its_name(repos, work, tree):
    run(tree, "mkdir conf; cp mode conf/mode")
    await repos.save(work)

    with pytest.raises(FailedPrecondition, match="no ignored or left-out file"):
        await inclusions.include(repos, work, ["conf"])
    await inclusions.include(repos, work, ["conf/mode"])

    assert await saved_for_good(repos, work) == {"conf/mode"}


async def test_an_update_keeps_a_tracked_file_that_was_left_out(repos, repo, work, tree):
    run(tree, "cat .env >>a")
    commit(repo, {"other": "x"})

    await repos.update_from_base(work)

    assert Path(f"{tree}.copies/update-1/a").read_text() == f"a\n{ENV}"


@pytest.mark.usefixtures("with_submodule")
async def test_the_agents_commits_in_a_submodule_are_filtered(repos, repo):
    work = await repos.ensure(asked(repo))
    tree = Path(work.task.worktree)
    await set_up(repos, work, {"lib/.env": "word SECRET\n", ".env": ENV})
    run(tree / "lib", "cp ../.env copy; echo work >own", by_agent=True)
    git(tree, "commit", "-qam", "Upgrade the library")
    run(tree / "lib", "cp .env late; echo work >more")
    await repos.save(work)

    assert await saved_for_good(repos, work) == {"lib"}

    links = git(repo, "rev-parse", f"{work.task.branch}:lib", f"{work.task.branch}^:lib").split()
    assert files_at(repo / "lib", links[0]) == {"README", "own", "more"}
    assert "SECRET" not in git(repo / "lib", "log", "--patch", "--all", *links)
    assert await left_out(repos, work) == ["lib/copy", "lib/late"]


async def test_another_set_up_loses_no_edit_of_the_tasks(repos, work, tree):
    run(tree, "echo save-exact=true >>.npmrc; cp .env copy")
    await set_up(repos, work, {"a": f"a\n{ENV}", "add.js": SOURCE + ENV})
    write(tree, {"add.js": f"// New.\n{SOURCE}{ENV}"})

    assert await saved_for_good(repos, work) == {"add.js"}
    assert (await repos.uncommitted(work)).worth_keeping == [".npmrc", "copy"]


@pytest.mark.usefixtures("with_submodule")
async def test_set_ups_edit_in_a_submodule_is_not_committed(repos, repo):
    commit(repo / "lib", {".npmrc": NPMRC, "other": NPMRC})
    git(repo, "commit", "-qam", "Upgrade the library")
    work = await repos.ensure(asked(repo))
    tree = Path(work.task.worktree)
    write(tree, {"lib/README": "An earlier edit.\n"})
    await set_up(repos, work, {"lib/.npmrc": NPMRC + TOKEN, "lib/other": NPMRC + TOKEN})
    write(tree, {"lib/.npmrc": NPMRC.replace("example", "other") + TOKEN})
    run(tree, "cp lib/other copy")

    await repos.save(work)

    link = git(repo, "rev-parse", f"{work.task.branch}:lib")
    assert git(repo / "lib", "show", "--format=", "--name-only", link) == ".npmrc\nREADME"
    assert "SECRET" not in git(repo / "lib", "log", "--patch", link)
    assert await left_out(repos, work) == ["copy", "lib/other"]
    with pytest.raises(FailedPrecondition, match="in the submodule lib"):
        await inclusions.include(repos, work, ["lib/other"])
    run(tree, "echo more >>lib/other")
    commit(repo, {"later": "x"})
    await repos.update_from_base(work)
    assert Path(f"{tree}.copies/update-1/lib/other").read_text().endswith("more\n")
