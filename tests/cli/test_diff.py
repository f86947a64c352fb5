"""How `shiftboss diff` lists and shows a patch."""

import json

import click.testing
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


EDIT = "diff --git a/x b/x\n@@ -1,2 +1,2 @@\n same\n-total = a + b\n+total = a - b\t# 合計です\n"


def shown(terminal, monkeypatch, *flags, **env):
    paged = []
    monkeypatch.setattr(click.testing._NamedTextIOWrapper, "isatty", lambda _: True)
    monkeypatch.setattr(click, "echo_via_pager", paged.extend)
    terminal.start("diff", "3", *flags, env={"NO_COLOR": None, "TERM": "xterm", "LESS": None} | env)
    terminal.answer("GetDiff", TaskDiff(patch=EDIT))
    terminal.answer("GetTask", Task(id="3"))
    terminal.result()
    return paged[2:]


def test_a_terminal_gets_the_changed_words_marked(terminal, monkeypatch):
    removed = shown(terminal, monkeypatch)[1]
    assert click.style("+", fg="red", reverse=True) in removed
    assert click.unstyle(removed) == "-total = a + b\n"


def test_side_by_side_wraps_long_lines_and_cuts_nothing_off(terminal, monkeypatch):
    assert shown(terminal, monkeypatch, "--side-by-side", COLUMNS="29", NO_COLOR="1") == [
        " same         |  same\n",
        "-total = a +  | +total = a - \n",
        " b            |  b    # 合計\n",
        "              |  です\n",
    ]
