"""The flags of a task's diff, as the runner reports them."""

import pytest

from shiftboss.scheduler.v1 import flag_pb2
from shiftboss_runner.scan import scanning
from tests.support.repositories import write


def places(task):
    return [(f.kind, one.path) for f in task.changes.scan.flags for one in f.evidence]


@pytest.fixture
def scans(monkeypatch):
    """The heads that were scanned."""
    heads, scan = [], scanning.scan

    async def counting(git, start, head, settings):
        heads.append(head)
        return await scan(git, start, head, settings)

    monkeypatch.setattr(scanning, "scan", counting)
    return heads


async def test_work_is_scanned_once_and_again_when_protect_changes(stack, reviewer, scans):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >new")
    await reviewer.refresh()
    assert task.changes.HasField("scan") and not places(task)
    assert scans == [task.changes.head_commit]

    write(repo, {".shiftboss.toml": 'protect = ["new"]'})
    await reviewer.refresh()

    assert places(await stack.get(task)) == [(flag_pb2.FLAG_KIND_PROTECTED_PATH, "new")]


async def test_work_cannot_lift_its_own_protection(stack, reviewer):
    stack.make_repository({".shiftboss.toml": 'protect = ["*.sql"]'})

    task = await reviewer.done("rm .shiftboss.toml; echo 1 >a.sql")

    assert [path for _, path in places(task)] == [".shiftboss.toml", "a.sql"]


async def test_a_tasks_own_secret_is_flagged_and_not_shown(stack, reviewer):
    stack.make_repository()

    task = await reviewer.done('echo "$API_KEY" >"$API_KEY.txt"', env={"API_KEY": "open-sesame"})

    assert places(task) == [(flag_pb2.FLAG_KIND_SECRET, "[masked].txt")]


async def test_a_failed_scan_fails_no_run_and_is_tried_again(stack, reviewer, monkeypatch):
    stack.make_repository()
    with monkeypatch.context() as patch:
        patch.setattr(scanning, "flags_of", lambda *_: 1 / 0)
        task = await reviewer.done("echo 1 >new")
    assert not task.changes.HasField("scan") and task.changes.scan_problem == "division by zero"

    await reviewer.refresh()

    changes = (await stack.get(task)).changes
    assert changes.HasField("scan") and not changes.scan_problem
