import click
import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.review_pb2 import (
    ListReviewsResponse,
    RefreshReviewsResponse,
    Review,
    ReviewSummary,
    TaskDiff,
)
from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_ACTION_OPEN_PULL_REQUEST,
    BatchControlTasksResponse,
    BatchCreateTasksResponse,
    ListPausesResponse,
    ListTasksResponse,
    SelectTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE, Changes
from shiftboss.scheduler.v1.workspaces_pb2 import Project, Workspace
from tests.support.batches import tasks_of

SOME = Changes(
    review_state=work_pb2.REVIEW_STATE_UNREVIEWED, file_count=2, added_lines=1200, removed_lines=3
)
NOTHING = Changes(review_state=work_pb2.REVIEW_STATE_NO_CHANGES)
MERGED = Changes(review_state=work_pb2.REVIEW_STATE_MERGED, file_count=1, merge_commit="a" * 40)
OPEN = {"url": "https://example.com/pull/1", "state": work_pb2.PULL_REQUEST_STATE_OPEN}
ARCHIVED = {"archive_time": {"seconds": 1}}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finished(id, changes=SOME, **fields):
    usual = {"agent": "codex", "base": "main", "branch": f"work-{id}", "title": f"Job {id}"}
    return Task(id=id, state=task_pb2.TASK_STATE_SUCCEEDED, changes=changes, **usual | fields)


def listed(*tasks):
    return ListTasksResponse(tasks=tasks, total_size=len(tasks))


def words(text):
    return " ".join(text.split())


def sent_by_run(terminal, *flags):
    terminal.start("run", *flags, "go")
    sent = terminal.answer("CreateTask", Task(id="1")).task
    terminal.result()
    return sent


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--in-place --no-check", {"checkout": CHECKOUT_IN_PLACE, "check": ""}),
        ("--worktree --check-retries 0", {"checkout": CHECKOUT_WORKTREE, "max_check_retries": 0}),
        ("--base a --branch b --check c", {"base": "a", "branch": "b", "check": "c"}),
        ("--pr --detached", {"open_pull_request": True, "detached": True}),
        ("--merge", {"auto_merge": True}),
        ("--parent 4", {"parent_task": "4"}),
    ],
)
def test_each_flag_about_the_checkout_reaches_its_field(terminal, flags, fields):
    sent = sent_by_run(terminal, *flags.split())

    around = {"directory": sent.directory, "submitter_path": sent.submitter_path}
    assert sent == Task(prompt="go", **around, **fields)


@pytest.mark.parametrize(
    "line",
    [
        *("run --in-place --worktree x", "run --check y --no-check x", "run --check= x"),
        *("run --base= x", "run --check-retries 21 x", "run --parent 1,2 x", "run --parent= x"),
        *("merge", "pr", "diff", "archive", "unarchive", "project set --check="),
        *("merge 1 --commit=", "merge 1 2 --commit abcdef0", "merges --cancel 1 --project ."),
    ],
)
def test_wrong_usage_makes_no_call(terminal, line):
    assert terminal.run(*line.split()).exit_code == 2


def test_a_task_is_the_parent_of_what_it_queues_in_its_own_home(terminal, home, monkeypatch):
    monkeypatch.setenv("SHIFTBOSS_TASK_ID", "7")
    monkeypatch.setenv("SHIFTBOSS_RUN_ID", "7-1-abcdef")
    assert sent_by_run(terminal).parent_task == ""

    (home.folder("spool") / "7-1-abcdef").mkdir()

    assert sent_by_run(terminal).parent_task == "7"
    assert sent_by_run(terminal, "--parent", "none").parent_task == ""


def test_a_files_defaults_give_way_to_a_task_that_cannot_have_them(terminal):
    text = """
        defaults = { base = "dev", check = "make", pr = true }
        task = [
            { prompt = "a" }, { prompt = "b", in_place = true }, { prompt = "c", agent = "shell" },
            { prompt = "d", merge = true },
        ]
    """
    terminal.start("run", "--from", "-", input=text)

    sent = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert [(t.base, t.check, t.open_pull_request) for t in sent] == [
        ("dev", "make", True),
        ("", "make", False),
        ("dev", "", True),
        ("dev", "make", False),
    ]
    assert terminal.result().exit_code == 0


def test_edit_names_the_new_base(terminal):
    terminal.start("edit", "3", "--base", "dev")
    terminal.answer("GetTask", Task(id="3", checkout=CHECKOUT_IN_PLACE))

    sent = terminal.answer("UpdateTask", Task(id="3", checkout=CHECKOUT_WORKTREE, base="dev"))

    assert sent.update_mask.paths == ["base"]
    assert "Its base is dev." in terminal.result().stderr


def test_review_shows_a_viewer_all_that_bears_on_the_decision(terminal):
    checked = {"check_result": {"passed": True, "attempt_count": 2}, "pull_request": OPEN}
    overlaps = [{"task": id, "paths": ["a.py"], "file_count": 1} for id in "56"]
    reviews = [
        {"task": finished("3", NOTHING, last_message="Which \x1b[2Jparser?")},
        {"task": finished("4", **checked, last_message="line\n" * 20), "overlaps": overlaps},
    ]
    terminal.start("review", "3", "4")
    terminal.fail("RefreshReviews", "PERMISSION_DENIED")
    for review in reviews:
        terminal.answer("GetReview", Review(**review))

    result = terminal.result()

    asked, done = map(words, result.stdout.strip().split("\n\n"))
    assert asked.endswith("It changed nothing. Last message Which parser?")
    for fact in ("2 files +1,200 -3", "passed at try 2", OPEN["url"], "a.py with tasks 5 and 6"):
        assert fact in done
    assert "14 more lines" in done


def test_review_gives_a_viewer_the_summary_and_one_line_a_task_in_groups(terminal):
    asks = {
        "kind": "FLAG_KIND_NO_CHANGE",
        "summary": "changed nothing",
        "evidence": [{"text": "Which?"}],
    }
    reviews = [
        {"task": finished("3", NOTHING), "group": "REVIEW_GROUP_NEEDS_A_LOOK", "flags": [asks]},
        {"task": finished("4"), "group": "REVIEW_GROUP_READY", "ready": True},
    ]
    stuck = [{"task": "5", "title": "\x1b[2JPort", "cause": "usage limit", "reason": "until 9"}]
    summary = ReviewSummary(landed_count=2, landed_tasks=["1", "2"], usage={"cost_usd": 1.5})
    summary.MergeFrom(
        ReviewSummary(ready_count=1, needs_a_look_count=1, stuck_count=1, stuck_tasks=stuck)
    )
    terminal.start("review")
    terminal.fail("RefreshReviews", "PERMISSION_DENIED")
    terminal.answer("ListReviews", ListReviewsResponse(reviews=reviews))
    terminal.fail("StartReview", "PERMISSION_DENIED")
    terminal.answer("GetReviewSummary", summary)

    result = terminal.result()

    assert list(map(words, filter(None, result.stdout.splitlines()))) == [
        "So far: 2 landed (1, 2), and agents used $1.50.",
        "Now: 1 ready, 1 needs a look, 1 stuck.",
        "Stuck: usage limit (5).",
        "ID READY (1) AGENT CHANGES",
        "4 Job 4 codex 2 files +1,200 -3",
        "ID NEEDS A LOOK (1) AGENT CHANGES WHY",
        "3 Job 3 codex no changes changed nothing: Which?",
        "ID STUCK (1) AGENT WHY",
        "5 Port until 9",
    ]
    assert "shiftboss merge --ready" in result.stderr


def test_review_lists_what_is_known_when_it_cannot_look_again(terminal):
    terminal.start("review")
    terminal.answer("RefreshReviews", RefreshReviewsResponse(problems=[*"abcde"]))
    reviews = [{"task": finished("3"), "group": "REVIEW_GROUP_READY"}]
    terminal.answer("ListReviews", ListReviewsResponse(reviews=reviews))
    terminal.answer("StartReview", ReviewSummary())

    result = terminal.result()

    assert (result.exit_code, result.stderr.count("out of date")) == (0, 3)
    assert "2 more problems" in result.stderr and "Job 3" in result.stdout


HOSTILE = "diff --git a/x b/x\n@@ -1 +1 @@\n--- gone\r\n+é \x1b[31m\x1b]0;title\x07\u202e\n"


def answer_in_two_pages(terminal):
    terminal.answer("GetDiff", TaskDiff(patch=HOSTILE[:37], next_page_token="more"))
    assert terminal.answer("GetDiff", TaskDiff(patch=HOSTILE[37:])).page_token == "more"
    terminal.answer("GetTask", finished("3"))


def test_a_pipe_gets_the_patch_byte_for_byte(terminal):
    terminal.start("diff", "3")
    answer_in_two_pages(terminal)
    assert terminal.result().stdout_bytes == HOSTILE.encode()


def test_a_terminal_gets_colours_and_no_control_character_of_the_patchs(terminal, monkeypatch):
    paged = []
    monkeypatch.setattr(click.testing._NamedTextIOWrapper, "isatty", lambda _: True)
    monkeypatch.setattr(click, "echo_via_pager", paged.extend)
    terminal.start("diff", "3", env={"NO_COLOR": None, "TERM": "xterm", "LESS": None})
    answer_in_two_pages(terminal)
    terminal.result()

    assert paged[2:] == [
        click.style("--- gone<U+000D>", fg="red") + "\n",
        click.style("+é <U+001B>[31m<U+001B>]0;title<U+0007><U+202E>", fg="green") + "\n",
    ]


def test_pull_requests_are_opened_from_the_bottom_of_a_chain(terminal):
    terminal.start("pr", "4", "3")
    terminal.answer("GetTask", finished("4", after=["3", "1"]))
    terminal.answer("GetTask", finished("3"))
    asked = terminal.answer("SelectTasks", SelectTasksResponse(ids=["3", "4"]))
    assert (asked.action, asked.ids) == (TASK_ACTION_OPEN_PULL_REQUEST, ["4", "3"])

    for id in "34":
        opened = finished(id, pull_request={"url": f"https://example.com/{id}"})
        assert terminal.answer("OpenPullRequest", opened).id == id

    assert terminal.result().stdout == "https://example.com/3\nhttps://example.com/4\n"


def test_archive_says_where_the_work_stays(terminal):
    terminal.start("archive", "--all")
    terminal.answer("SelectTasks", SelectTasksResponse(ids=["3"]))
    terminal.answer("ListTasks", listed(finished("3")))
    answer = BatchControlTasksResponse(outcomes=[{"task": finished("3", **ARCHIVED)}])

    sent = terminal.answer("BatchControlTasks", answer)

    assert (sent.ids, sent.WhichOneof("verb")) == (["3"], "archive")
    assert terminal.result().stderr == "Task 3 is archived; its work stays on work-3.\n"


def test_ps_says_what_became_of_the_work_and_what_it_leaves_out(terminal):
    stuck = finished("3", MERGED, **ARCHIVED, teardown={"problem": "It is busy."})
    terminal.start("ps", "--all")
    asked = terminal.answer("ListTasks", listed(finished("1"), finished("2", NOTHING), stuck))
    terminal.answer("ListTasks", ListTasksResponse(total_size=8))

    result = terminal.result()

    assert [words(row).partition("Job ")[2] for row in result.stdout.splitlines()[1:]] == [
        "1 2 files +1,200 -3",
        "2 no changes",
        "3 merged; archived, but its teardown failed: It is busy.",
    ]
    assert not asked.show_archived and "5 archived; `shiftboss ps --archived`" in result.stderr


def test_ps_lists_the_archive_alone(terminal):
    terminal.start("ps", "--archived")
    asked = terminal.answer("ListTasks", listed(finished("1"), finished("2", **ARCHIVED)))
    [row] = terminal.result().stdout.splitlines()[1:]
    assert asked.show_archived and words(row).endswith("Job 2 2 files +1,200 -3; archived")


def test_show_has_a_failed_check_and_a_failed_teardown(terminal):
    failed = {"check": "make", "check_result": {"attempt_count": 4, "output": "1 failed"}}
    terminal.start("show", "3")
    terminal.answer("GetTask", finished("3", **failed, **ARCHIVED, teardown={"problem": "Busy"}))
    terminal.answer("ListPauses", ListPausesResponse())

    shown = words(terminal.result().stdout)

    assert "Check make failed 4 times Check output 1 failed" in shown
    assert "Teardown failed: Busy. `shiftboss archive 3` tries again now." in shown
    assert "Base main Branch work-3 Changes 2 files +1,200 -3, unreviewed" in shown


def test_a_check_set_to_none_goes_back_to_the_file(terminal):
    terminal.start("project", "set", "--check", "none", "--base", "dev")
    terminal.answer("OpenProject", Project(id="3", check="true"))

    sent = terminal.answer("UpdateProject", Project(id="3", base="dev", file_check="make"))

    assert (sent.project, {*sent.update_mask.paths}) == (
        Project(id="3", base="dev"),
        {"base", "check"},
    )
    said = terminal.result().stderr
    assert "dev (set by hand)" in said and "make (from .shiftboss.toml)" in said


def test_a_cap_on_unreviewed_tasks_leaves_the_other_limit_alone(terminal):
    terminal.start("workspace", "set", "night", "--max-unreviewed", "5")
    terminal.answer("GetWorkspace", Workspace(id="night", max_running=2))

    sent = terminal.answer(
        "UpdateWorkspace", Workspace(id="night", max_running=2, max_unreviewed=5)
    )

    assert (sent.workspace.max_unreviewed, sent.update_mask.paths) == (5, ["max_unreviewed"])
    assert terminal.result().stderr.endswith("at 5 unreviewed tasks.\n")


def test_a_list_does_not_give_the_nearest_predecessors_for_all(terminal):
    reviews = [
        {"task": finished(id), "group": "REVIEW_GROUP_READY", "predecessors": before}
        for id, before in (("3", {"tasks": [*"12"]}), ("4", {"tasks": [*"23"], "truncated": True}))
    ]
    terminal.start("review")
    terminal.answer("RefreshReviews", RefreshReviewsResponse())
    terminal.answer("ListReviews", ListReviewsResponse(reviews=reviews))
    terminal.answer("StartReview", ReviewSummary())

    *_, whole, cut = terminal.result().stdout.strip().splitlines()

    assert whole.endswith("after tasks 1 and 2") and cut.endswith("after more than 2 tasks")
