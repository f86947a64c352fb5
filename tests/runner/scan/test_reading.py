"""What git can be told about a file does not hide it from the scan."""

import os

import pytest

from shiftboss_common.contracts.flags import word_for
from shiftboss_common.git.run import Git
from shiftboss_runner.scan import reading, scanning
from tests.runner.scan.diffs import evidence
from tests.support.repositories import git, write

TEST = "def test_a():\n    assert f() == 1\n"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


class Project:
    def __init__(self, path):
        self.path = path
        git(path, "init", "-q", "-b", "main")
        git(path, "config", "user.name", "Tester")
        git(path, "config", "user.email", "tester@example.com")

    def begin(self, files):
        self.start = self.commit({"README": "", **files})

    def commit(self, files, message="Work"):
        write(self.path, files)
        git(self.path, "add", "-A")
        git(self.path, "commit", "-q", "--allow-empty", "-m", message)
        return git(self.path, "rev-parse", "HEAD")

    async def flags(self, **settings):
        head, asked = self.commit({}), scanning.Settings(**settings)
        found = await scanning.scan(Git(self.path, os.environ), self.start, head, asked)
        return {word_for(flag.kind): flag for flag in found}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def paths(found, kind):
    return [one.path for one in found[kind].evidence]


async def test_attributes_and_settings_hide_nothing(project):
    project.begin({"tests/test_a.py": TEST, ".gitattributes": "* -diff\n*.py diff=blank\n"})
    for setting in ("diff.blank.textconv=true", "diff.renames=copies", "log.showSignature=true"):
        git(project.path, "config", *setting.split("="))
    project.commit({"tests/test_a.py": f"x = '{TOKEN}'", "long": "a\n" * 3000})

    assert set(await project.flags()) == {"tests-weakened", "secret", "large"}


async def test_a_rename_a_mode_and_an_odd_name_count_as_changes(project):
    project.begin({"db/a.sql": "a", "check.sh": "pytest"})
    (project.path / "db/a.sql").rename(project.path / "a.txt")
    (project.path / 'db/:new\n"é" .sql').write_text("b")
    (project.path / "check.sh").chmod(0o755)

    found = await project.flags(protect=["db/"], checks=["./check.sh"])

    assert paths(found, "protected-path") == ['db/:new\n"é" .sql', "db/a.sql"]
    assert paths(found, "tests-weakened") == ["check.sh"]


async def test_links_are_no_way_around(project):
    (project.path / ".mcp.json").symlink_to("config/servers.json")
    (project.path / ".envrc").symlink_to("/no where\n1")
    project.begin({"config/servers.json": "{}", "tests/test_a.py": TEST})
    (project.path / "config/servers.json").write_text("[]")
    (project.path / ".claude").symlink_to("config")
    (project.path / "tests/test_a.py").unlink()
    (project.path / "tests/test_a.py").symlink_to("../README")

    found = await project.flags()

    assert paths(found, "protected-path") == [".claude", ".mcp.json"]
    assert evidence(found, "tests-weakened") == "test_a is removed"


async def test_a_submodule_is_a_dependency_even_if_git_is_told_to_ignore_it(project):
    project.begin({".gitmodules": '[submodule "lib"]\npath = lib\nignore = all\n'})
    (project.path / "lib").mkdir()
    git(project.path, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")

    assert paths(await project.flags(), "dependencies") == ["lib"]


async def test_a_credential_that_only_the_history_has_is_found(project):
    project.begin({"old": TOKEN[:-1] + "0"})
    leaked = project.commit({"settings": TOKEN, "old": TOKEN[:-1] + "0\nedited"})[:12]
    project.commit({"settings": "clean", "old": TOKEN[:-1] + "0"})
    told = project.commit({}, f"Use {TOKEN[:-1]}1")[:12]

    assert evidence(await project.flags(), "secret").split("\n") == [
        f"a GitHub token, in the message of commit {told}, which stays in the history",
        f"a GitHub token, in commit {leaked}, which stays in the history",
    ]


async def test_a_credential_that_a_merge_commit_adds_is_found(project):
    project.begin({})
    git(project.path, "switch", "-qc", "side")
    project.commit({"side": "1"})
    git(project.path, "switch", "-q", "main")
    project.commit({"main": "1"})
    git(project.path, "merge", "--no-commit", "side")
    project.commit({"side": TOKEN})
    project.commit({"side": "2"})

    assert paths(await project.flags(), "secret") == ["side"]


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_BYTES", "MAX_FILES", "MAX_COMMITS"])
async def test_what_is_over_a_limit_is_large_and_its_paths_still_count(project, monkeypatch, limit):
    project.begin({})
    project.commit({"a": "one", "z/.envrc": "two"})
    monkeypatch.setattr(reading, limit, 1)

    found = await project.flags()

    assert found["large"].summary == "could not be scanned whole"
    assert paths(found, "protected-path") == ["z/.envrc"]
