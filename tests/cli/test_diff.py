"""`shiftboss diff --stat`, on a patch that git wrote."""

import json

import pytest

from shiftboss.scheduler.v1.review_pb2 import TaskDiff
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from tests.support.repositories import git, make_repository, write


@pytest.fixture
def patch(tmp_path):
    files = {"edited": "a\nb\n", "gone": "x\n", "old": "same\n" * 9, "script": "true\n"}
    repo = make_repository(tmp_path / "project", files)
    write(repo, {"edited": "a\nc\nd\n", "image": "\0", "né\x1b.txt": "new\n"})
    (repo / "gone").unlink()
    (repo / "old").rename(repo / "moved")
    (repo / "script").chmod(0o755)
    git(repo, "add", "-A")
    return git(repo, "diff", "--cached", "--find-renames") + "\n"


def answer_in_two_pages(terminal, patch):
    changes, half = Changes(file_count=6, added_lines=3, removed_lines=2), len(patch) // 2
    first = TaskDiff(patch=patch[:half], changes=changes, next_page_token="more")
    terminal.answer("GetDiff", first)
    terminal.answer("GetDiff", TaskDiff(patch=patch[half:]))
    terminal.answer("GetTask", Task(id="3"))


def test_stat_lists_each_file_and_the_total(terminal, patch):
    terminal.start("diff", "3", "--stat")
    answer_in_two_pages(terminal, patch)

    assert [" ".join(line.split()) for line in terminal.result().stdout.splitlines()] == [
        "ADDED REMOVED FILE",
        "+2 -1 edited",
        "+0 -1 gone (deleted)",
        "+0 -0 image (new, binary)",
        "+0 -0 moved (renamed from old)",
        "+1 -0 né<U+001B>.txt (new)",
        "+0 -0 script (mode 755)",
        "6 files +3 -2",
    ]


def test_stat_as_json_has_the_totals_without_the_patch(terminal):
    terminal.start("diff", "3", "--stat", "--json")
    terminal.answer("GetDiff", TaskDiff(patch="diff --git", changes=Changes(file_count=6)))

    printed = json.loads(terminal.result().stdout)
    assert (printed["patch"], printed["changes"]["fileCount"]) == ("", 6)
