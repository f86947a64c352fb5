"""A conversation that cannot be saved at once is not lost."""

import errno
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.disks import retry_while_disk_full
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox.agents import state, untrusted
from shiftboss_runner.sandbox.spec import Request
from tests.sandbox.test_agents import OURS, write

CONVERSATION = f"sessions/2026/01/02/rollout-1-{OURS}.jsonl"


@pytest.fixture
def problems():
    return []


@pytest.fixture
def users(tmp_path):
    return write(tmp_path / "user/.codex/config.toml", "").parent


@pytest.fixture
def lend(tmp_path, home, users, problems):
    def lend(run):
        work, variables = tmp_path / "work", {"HOME": str(users.parent)}
        return state.lend(
            Request(Task(), tmp_path / run, work, work, tmp_path / "private", variables, ""),
            Profile("mine", ["codex-acp"]),
            ["codex-acp"],
            str(work),
            home=home,
            conversation_id=OURS,
            on_problem=problems.append,
            with_space=retry_while_disk_full,
        )

    return lend


def work_while_writes_fail(inside, monkeypatch, number, times):
    def replace(*arguments, **options):
        if next(failures, None) is not None:
            raise OSError(number, "It failed")
        real(*arguments, **options)

    real, failures = untrusted.replace, iter(range(times))
    monkeypatch.setattr(untrusted, "replace", replace)
    write(inside / CONVERSATION, "said\n")


def is_saved(folder):
    return (folder / CONVERSATION).is_file() and (folder / CONVERSATION).read_text() == "said\n"


async def test_a_full_disk_is_waited_out(lend, users, problems, tmp_path, monkeypatch):
    async with lend("first"):
        work_while_writes_fail(state.inside(tmp_path / "first"), monkeypatch, errno.ENOSPC, 3)

    assert is_saved(users) and not problems


async def test_what_cannot_be_saved_is_kept_for_the_next_run(
    lend, users, problems, home, tmp_path, monkeypatch
):
    async with lend("first"):
        work_while_writes_fail(state.inside(tmp_path / "first"), monkeypatch, errno.EIO, 1)
    (kept,) = Path(home.path, "unsaved").iterdir()
    assert f"It is kept in {kept}," in problems.pop()
    assert is_saved(kept / "state") and not is_saved(users)

    async with lend("second"):
        assert is_saved(users) and is_saved(state.inside(tmp_path / "second"))

    assert not kept.exists() and not problems
