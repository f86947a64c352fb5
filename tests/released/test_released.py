"""Each release's home opens intact, and its backup restores. Never change a released fixture."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.released import answers

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/answers.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_whole(boss, text, *, restored=False):
    """Compare the responses with the recorded ones. No runner is up, so no task changes state."""
    recorded = json.loads(text)
    boss.serve("server")
    with boss.http() as http:
        for path, expected in recorded["answers"].items():
            answer = http.get(f"/v1/{path}").raise_for_status().json()
            assert answers.without_additions(answer, expected) == expected, path
        if restored:
            assert len(http.post("/v1/queue:release", json={}).json()["tokens"]) == 1
        statuses = {
            name: http.get("/v1/tasks", headers={"Authorization": f"Bearer {token}"}).status_code
            for name, token in recorded["tokens"].items()
        }
    assert statuses == {"good": 200, "revoked": 401}
    assert [path.read_text() for path in boss.home.glob("worktrees/*/*/notes.txt")] == ["a heron"]


def test_there_is_a_release():
    assert RELEASES


@each_release
def test_its_home_opens_whole(boss, release):
    subprocess.run(["tar", "-xzf", release / "home.tar.gz"], cwd=boss.home, check=True)

    assert_whole(boss, (release / "answers.json").read_text())


@each_release
def test_its_backup_restores_whole(boss, release):
    shutil.rmtree(boss.home)

    boss("restore", release / "backup.tar.gz")

    text = (release / "answers.json").read_text()
    moved = text.replace(f'"worktree": "{answers.HOME}', f'"worktree": "{boss.home}')
    assert_whole(boss, moved, restored=True)
