"""A task's diff, from real git."""

import asyncio
import random
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.rpc import requests
from shiftboss_runner.repo_ops import diffs
from shiftboss_runner.repos.worktrees import git_folder
from tests.support.checks import eventually, refused
from tests.support.repositories import commit, git, write


async def pages_of(reviewer, task, first=None):
    pages = [first or await reviewer.diff(task)]
    while pages[-1].next_page_token:
        pages.append(await reviewer.diff(task, pages[-1].next_page_token))
    return [page.patch for page in pages]


async def test_a_running_tasks_diff_has_all_its_work_and_touches_nothing(stack, reviewer):
    files = {"gone": "g\n", ".gitignore": "ignored\n", ".shiftboss.toml": 'copy = [".env"]'}
    repo = stack.make_repository(files)
    write(repo, {".env": "SECRET\n"})
    command = (
        "echo 1 >committed; git add committed; git commit -qm Own; echo 2 >staged; git add staged;"
        f" echo 3 >'née là'; echo 4 >ignored; rm gone; touch '{repo}/ready'; sleep 600"
    )
    task = await stack.submit(command, checkout=work_pb2.CHECKOUT_WORKTREE)
    await eventually((repo / "ready").exists)
    tree = Path((await stack.running(task)).worktree)
    commit(repo, {"later": "on the base\n"})
    index = (git_folder(tree) / "index").read_bytes()

    diff = await reviewer.diff(task)

    lines = [line for line in diff.patch.split("\n") if line[:1] in "+-" and len(line) == 2]
    assert lines == ["+1", "-g", "+3", "+2"] and "+++ b/née là" in diff.patch
    assert (diff.changes.file_count, diff.changes.added_lines) == (4, 3)
    assert (git_folder(tree) / "index").read_bytes() == index
    assert git(tree, "log", "-1", "--format=%s") == "Own"


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
async def test_pages_join_up_to_the_diff_as_it_was_at_the_first(stack, reviewer, monkeypatch, seed):
    monkeypatch.setattr(diffs, "PAGE_BYTES", 300)
    chance, pieces = random.Random(seed), [b"a", b"\n", "é".encode(), "🙂".encode(), b"\xff"]
    data = b"".join(chance.choices(pieces, k=1500)) + b"\n"
    stack.make_repository()
    task = await reviewer.done("true")
    (file := Path(task.worktree, "mixed")).write_bytes(data)

    first = await reviewer.diff(task)
    file.write_text("changed meanwhile\n")
    pages = await pages_of(reviewer, task, first)

    added = "".join(f"+{line}\n" for line in data.decode(errors="replace").split("\n")[:-1])
    assert "".join(pages).endswith(f" @@\n{added}")
    assert max(len(page.encode()) for page in pages) <= 300


async def test_a_made_up_cursor_reads_nothing(stack, reviewer, monkeypatch):
    monkeypatch.setattr(diffs, "PAGE_BYTES", 100)
    stack.make_repository()
    task, other = await reviewer.done("seq 100 >a"), await reviewer.done("true")
    token = (await reviewer.diff(task)).next_page_token
    real, machine = requests.read_page_token(token, [str, str], task.id)
    name = real.split()[0]

    made_up = ["HEAD", "--output=x 0", f"{name} -1", f"{name} {'9' * 30}", f"{'0' * 32} 0"]
    for whose, cursor in [(other, real), *((task, cursor) for cursor in made_up)]:
        with refused("FAILED_PRECONDITION", "ask for it again"):
            await reviewer.diff(whose, requests.write_page_token([cursor, machine], whose.id))


@pytest.mark.slow
async def test_diffs_larger_than_a_message_arrive_whole_side_by_side(stack, reviewer):
    stack.make_repository()
    task = await reviewer.done("seq 800000 >big")

    patches = await asyncio.gather(*(pages_of(reviewer, task) for _ in range(6)))

    added = "".join(f"+{n}\n" for n in range(1, 800_001))
    assert all("".join(pages).endswith(added) for pages in patches)
