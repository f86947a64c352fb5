"""The merge queue through the real commands: only what was shown lands, and only if it passes."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import merge_pb2, task_pb2
from shiftboss_cli.mcp.reading import ReadTools
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.processes import signals
from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.repositories import commit, files_at, git, make_repository

# The check runs every script, and a script fails if it calls a function that lib lacks.
CHECK = 'for f in *.sh; do sh -e "$f" || exit 1; done'
PROJECT = {
    ".shiftboss.toml": f"check = {json.dumps(CHECK)}\n",
    "lib": "greet() { true; }\n",
    "main.sh": ". ./lib; greet\n",
    "notes.txt": "first\n",
}


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def repository(fleet, tmp_path):
    return fleet.enter(tmp_path / "app", PROJECT)


def done(fleet, *script, **fields):
    return fleet.succeeded(fleet.queue(*script, **fields)).id


def ended(fleet, id):
    return fleet.until(id, lambda task: task.state in ENDED)


def new_files(repository):
    return files_at(repository, "main") - PROJECT.keys()


def test_tasks_that_pass_alone_and_fail_together_leave_the_base_green(fleet, repository):
    renaming = fleet.queue("edit lib hail() { true; }", "edit main.sh . ./lib; hail")
    calling, other = fleet.queue("edit new.sh . ./lib; greet"), fleet.queue("edit other.txt x")
    for id in (renaming, calling, other):
        fleet.succeeded(id)

    said = fleet.boss("merge", renaming, calling, other, status=1).stderr

    assert new_files(repository) == {"other.txt"} and "hail" in (repository / "lib").read_text()
    assert re.findall("Error: (.*?) \\(", said) == [f"The check fails on main with task {calling}"]
    assert re.search(r"\| .*greet.* not found", said)
    assert f"The check fails on main with task {calling}" in fleet.boss("merges").stdout
    tools = ReadTools(fleet.client)
    assert "Merge refused" in tools.read_task(calling)
    assert "a check that the merge queue runs" in tools.read_task(
        fleet.task(calling).merge.check_task
    )


@pytest.mark.slow
def test_a_task_whose_check_failed_lands_only_without_the_check(fleet, repository):
    id = ended(fleet, fleet.queue("edit bad.sh false", max_check_retries=0)).id
    follower = fleet.queue("edit next.txt x", after=[id], check="")

    fleet.boss("merge", id, status=1)
    assert not new_files(repository)

    assert "It had not succeeded" in fleet.boss("merge", id, "--no-check").stderr
    assert new_files(repository) == {"bad.sh"}
    fleet.succeeded(follower)  # Once merged, the failed task blocks it no more.


def test_predecessors_are_shown_and_a_rejected_one_stays_out(fleet, repository):
    boss, rejected = fleet.boss, fleet.queue("edit a.txt a\\n")
    kept = fleet.queue("edit b.txt b\\n", "edit c.txt c\\n", after=[rejected], title="Middle")
    last = done(fleet, "edit d.txt d\\n", after=[kept])
    boss("archive", rejected)

    for shown in (boss("review", last).stdout, boss("diff", last).stderr):
        assert re.search(rf"Brings along:? +task {kept} \(2 files \+2 -0\)", shown)
        assert re.search(rf"Leaves out:? +task {rejected}, which is archived", shown)
    said = boss("merge", last).stderr

    assert f"brings along 1 task:\n  {kept}: Middle (2 files +2 -0)" in said
    assert f"task {rejected}, which is archived" in said
    assert new_files(repository) == {"b.txt", "c.txt", "d.txt"}
    assert git(repository, "log", "--oneline", "main", "--", "a.txt") == ""


def test_a_commit_that_the_base_dropped_does_not_come_back(fleet, repository):
    commit(repository, {"key.pem": "secret\n"})
    id = done(fleet, "edit work.txt x")
    git(repository, "reset", "--hard", "HEAD~")

    fleet.boss("merge", id)

    assert new_files(repository) == {"work.txt"}
    assert git(repository, "log", "--oneline", "main", "--", "key.pem") == ""


def test_a_half_done_merge_neither_succeeds_nor_lands(fleet, repository):
    git(repository, "switch", "-c", "other")
    commit(repository, {"notes.txt": "theirs\n"})
    git(repository, "switch", "main")
    script = "edit notes.txt mine\\n", "run git commit -qam Mine; git merge other"

    task = ended(fleet, fleet.queue(*script))

    assert task.failure_code == task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT
    assert "unresolved in notes.txt" in fleet.boss("merge", task.id, "--yes", status=1).stderr
    assert (repository / "notes.txt").read_text() == "first\n"


def test_files_that_appear_after_the_review_need_consent(fleet, repository):
    boss, id = fleet.boss, done(fleet, "edit work.txt x")
    reviewed = boss.json("diff", id)["commit"]
    Path(fleet.task(id).worktree, "late.env").write_text("secret\n")

    boss("merge", id, "--commit", reviewed, status=1)
    said = boss("merge", id, status=1).stderr
    assert "after it ended:\n  late.env\n" in said and not new_files(repository)

    boss(*re.search(r"`shiftboss (merge .*?)`", said)[1].split())
    assert new_files(repository) == {"work.txt", "late.env"}


@pytest.mark.parametrize("count", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_conflicts_that_are_sent_back_take_one_turn_each_and_no_git(fleet, repository, count):
    words = ("one", "two", "three", "four", "five")[:count]
    resolve = "later run for w in $(cat notes.txt); do case $w in is-*) echo $w;; esac; done > both"
    resolve += "; cat both > notes.txt; rm both"
    ids = [fleet.queue(f"edit notes.txt is-{word}\\n", resolve) for word in words]
    for id in ids:
        fleet.succeeded(id)

    said = fleet.boss("merge", *ids, "--send-back").stderr

    assert "Error" not in said and said.count("Sent back") == count - 1
    assert sorted((repository / "notes.txt").read_text().split()) == sorted(
        f"is-{w}" for w in words
    )
    assert [fleet.task(id).run_count for id in ids] == [1, *[2] * (count - 1)]


def test_a_merge_that_was_reset_away_can_be_made_again(fleet, repository):
    before, id = git(repository, "rev-parse", "main"), done(fleet, "edit work.txt x")
    fleet.boss("merge", id)
    fleet.torn_down(id)
    git(repository, "reset", "--hard", before)

    assert f"Task {id} is merged" in fleet.boss("merge", id).stderr
    assert new_files(repository) == {"work.txt"}


@pytest.mark.parametrize(
    "operation", ["am", *(pytest.param(o, marks=pytest.mark.slow) for o in ("rebase", "bisect"))]
)
def test_a_merge_leaves_a_checkout_alone_while_git_is_busy_there(
    fleet, repository, tmp_path, operation
):
    id = done(fleet, "edit work.txt x")
    for text in "abc":
        tip = commit(repository, {"notes.txt": f"{text}\n"})
    (tmp_path / "patch").write_text(
        git(repository, "format-patch", "-1", "--stdout", "HEAD~") + "\n"
    )
    begin, end = {
        "am": (("am", tmp_path / "patch"), ("am", "--abort")),
        "rebase": (("rebase", "--exec", "false", "HEAD~2"), ("rebase", "--abort")),
        "bisect": (("bisect", "start", "HEAD", "HEAD~3"), ("bisect", "reset")),
    }[operation]
    git(repository, *begin, check=False)

    said = fleet.boss("merge", id, status=1).stderr

    assert f"git {operation}" in said and "fatal" not in said
    assert git(repository, "rev-parse", "main") == tip
    git(repository, *end)
    fleet.boss("merge", id)


@pytest.mark.parametrize("flags", [[], pytest.param(["--squash"], marks=pytest.mark.slow)])
def test_history_has_the_agents_account_and_is_signed(fleet, repository, tmp_path, flags):
    if not (keygen := shutil.which("ssh-keygen")):
        pytest.skip("needs ssh-keygen")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    (tmp_path / "signers").write_text(f"ada@example.com {(tmp_path / 'key.pub').read_text()}")
    id = done(fleet, "edit work.txt x", "say The parser takes empty lists.", title="Fix the parser")
    before = commit(repository, {"mine.txt": "x\n"})
    for name, value in {
        "commit.gpgsign": "true",
        "gpg.format": "ssh",
        "gpg.ssh.program": keygen,
        "gpg.ssh.allowedSignersFile": tmp_path / "signers",
        "user.signingkey": tmp_path / "key",
    }.items():
        git(repository, "config", name, value)

    fleet.boss("merge", id, *flags)

    messages = git(repository, "log", "--format=%B", f"{before}..main")
    assert "The parser takes empty lists." in messages and "uncommitted" not in messages
    assert re.search(rf"^Shiftboss-Task: {id}$", messages, re.MULTILINE)
    assert set(git(repository, "log", "--format=%G?", f"{before}..main").split()) == {"G"}


def test_a_task_lands_by_itself_and_is_reverted(fleet, repository):
    boss = fleet.boss
    id = boss.shell("touch work.txt", "--merge")

    assert f"Task {id} is merged into main" in boss("wait", id).stderr
    assert new_files(repository) == {"work.txt"}

    assert f"Task {id} is reverted on main" in boss("revert", id).stderr
    assert not new_files(repository)


@pytest.mark.slow
def test_the_queue_outlasts_ctrl_c_and_a_waiting_merge_outlasts_a_restart(boss, tmp_path):
    fleet, gate = Fleet(boss), tmp_path / "go"
    check = f"until [ -e {gate} ]; do sleep 0.1; done"
    repository = make_repository(tmp_path / "app", {".shiftboss.toml": f'check = "{check}"'})
    boss.work = repository
    id = done(fleet, "edit work.txt x", check="")

    def merging():
        process = boss.background("merge", id, stderr=subprocess.PIPE)
        wait_until(lambda: "shiftboss logs -f" in process.stderr.readline())
        return process

    signals.send(first := merging(), signal.SIGINT)
    assert "The merge queue goes on" in first.stderr.read() and first.wait() == 130
    assert fleet.task(id).merge.state == merge_pb2.MERGE_STATE_CHECKING
    assert "the merge queue's check" in boss("ps").stdout

    second = merging()
    boss("restart")
    gate.touch()

    assert second.wait(PATIENCE_SECONDS) == 0, second.stderr.read()
    assert (repository / "work.txt").exists()
