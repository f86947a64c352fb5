"""Following through the real commands, with a server that is killed."""

import json
import os
import shutil
from pathlib import Path

import pytest

from shiftboss_scheduler.forges.contract import Verdict
from tests.e2e.test_issues import Project, github  # noqa: F401 - A fixture.
from tests.following.followers import answering
from tests.support.checks import wait_until
from tests.support.repositories import git

pytestmark = pytest.mark.slow


def test_a_kill_at_any_step_makes_no_second_message_push_or_answer(boss, github, tmp_path):  # noqa: F811
    project = Project(boss, github)
    repo, pushes, go = project.repo, tmp_path / "pushes", tmp_path / "go"
    boss("run", "--follow", "-a", "scripted", "edit code first")
    [pull] = wait_until(repo.pulls)
    wait_until(lambda: "no CI" in boss("show", 1).stdout)
    os.mkfifo(go)
    hook = repo.path / "hooks" / "post-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\necho push >>{pushes}\nread line <{go}\n")
    hook.chmod(0o755)
    script = f"wait go\nrun rm go\nedit code second\n{answering('One.', 'Two.')}"

    def crash():
        boss.crash("scheduler")
        project.until_serving()

    with project.killed_at("^GET .*/pulls/[0-9]+/comments", carried_out=True):
        repo.review(pull.number, Verdict.COMMENTED, "", [("code", 1, "Why?"), ("code", 1, script)])
    worktree = boss.wait_for(1, state="TASK_STATE_RUNNING", runCount=2)["worktree"]
    crash()
    Path(worktree, "go").touch()
    wait_until(pushes.exists)
    crash()
    with project.killed_at("^POST .*/replies", carried_out=True):
        go.write_text("\n")
    wait_until(lambda: "1 of 5 rounds used" in boss("show", 1).stdout)

    one, two = (answer.body for answer in repo.answers(pull.number))
    assert "> One." in one and "> Two." in two
    assert pushes.read_text() == "push\n" and boss.task(1)["runCount"] == 2
    assert git(repo.path, "show", f"{pull.branch}:code") == "second"


def test_a_projects_setting_follows_and_a_held_fix_notifies(boss, github, tmp_path):  # noqa: F811
    project, notices = Project(boss, github), tmp_path / "notices"
    command = json.dumps([shutil.which("sh"), "-c", f"cat >>{notices}"])
    with (boss.home / "config.toml").open("a") as config:
        config.write(f'\n[notifications.log]\ncommand = {command}\nevents = ["needs_input"]\n')
    boss("restart")
    assert "now follows new pull requests" in boss("project", "set", "--follow").stderr
    boss("run", "-a", "scripted", "edit code first")
    boss("wait", 1)

    assert "until `shiftboss unfollow 1`" in boss("pr", 1).stderr
    project.repo.review(1, Verdict.CHANGES_REQUESTED, "edit .gitlab-ci.yml nothing")

    wait_until(lambda: notices.exists() and "has a fix that was not pushed" in notices.read_text())
    assert "NEEDS A LOOK (1)" in boss("review").stdout
    shown = " ".join(boss("show", 1).stdout.split())
    assert "changes requested by writer" in shown and "`shiftboss pr 1` pushes it" in shown
    assert "has stopped following" in boss("unfollow", 1).stderr
    boss("pr", 1)
    wait_until(lambda: not boss.task(1)["following"].get("roundState", "").endswith("DELIVERED"))
    assert not boss.task(1)["follow"] and not project.repo.answers(1)
