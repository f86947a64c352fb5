"""What the commands send to the merge queue, and what they show of it."""

import json

import grpc
import pytest

from shiftboss.scheduler.v1 import merge_pb2, task_pb2
from shiftboss.scheduler.v1.review_pb2 import (
    BatchMergeTasksResponse,
    ListMergesResponse,
    Review,
    TaskDiff,
)
from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchControlTasksResponse,
    ListPausesResponse,
    ListTasksResponse,
    WatchTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from tests.cli.test_review import ARCHIVED, MERGED, SOME, finished, listed, words

COMMIT = "c" * 40
CHECK = Task(
    id="9",
    title="Check main with task 3",
    state=task_pb2.TASK_STATE_RUNNING,
    machine="laptop",
    merge_check={"tasks": ["3"]},
)


def entry(id, state, task=(), **fields):
    return finished(id, merge={"state": f"MERGE_STATE_{state}", **fields}, **dict(task))


def landed(id, **fields):
    return entry(id, "LANDED", {"changes": MERGED, **ARCHIVED, **fields})


def outcome(id, **fields):
    return {"task": finished(id), "queued": True, "commit": COMMIT} | fields


def answer_batch(terminal, *outcomes):
    return terminal.answer("BatchMergeTasks", BatchMergeTasksResponse(outcomes=outcomes))


def start_merge(terminal, ids, *flags):
    terminal.start("merge", *ids, *flags)
    for id in ids:
        terminal.answer("GetTask", finished(id))


def start_watch(terminal, *tasks):
    """Return the watch, and a function that sends a task's change through it."""
    _, watch = terminal.stream("WatchTasks")
    watch.send_response(WatchTasksResponse())
    for task in tasks:
        terminal.answer("GetTask", task)
    return watch, lambda task: watch.send_response(WatchTasksResponse(events=[{"task": task}]))


def test_the_previewed_commits_are_merged_and_the_predecessors_named(terminal):
    start_merge(terminal, "3", "--no-wait", "--squash", "--no-check", "--send-back")
    outcomes = outcome("2", brought_by="3", left_out={"1": "is archived"}), outcome("3")

    preview, real = answer_batch(terminal, *outcomes), answer_batch(terminal, *outcomes)

    assert (preview.validate_only, real.validate_only) == (True, False)
    assert (real.ids, dict(real.commits)) == (["3"], {"2": COMMIT, "3": COMMIT})
    assert real.options == merge_pb2.MergeOptions(
        style=merge_pb2.MERGE_STYLE_SQUASH, no_check=True, send_back=True
    )
    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.splitlines() == [
        "Task 2 leaves out the work of task 1, which is archived.",
        "Task 3 brings along 1 task:",
        "  2: Job 2 (2 files +1,200 -3)",
        "In the merge queue: tasks 2 and 3; `shiftboss merges` shows it.",
    ]


@pytest.mark.parametrize(
    ("flags", "commits"),
    [("", {}), ("--yes", {"3": COMMIT}), ("--commit ABCDEF0", {"3": "abcdef0"})],
)
def test_late_files_are_named_and_need_consent(terminal, flags, commits):
    start_merge(terminal, "3", "--no-wait", *flags.split())
    answer_batch(terminal, outcome("3", late_paths=["new\n\x1b[2J.env"]))

    assert dict(answer_batch(terminal, outcome("3")).commits) == commits
    assert "ended:\n  new <newline> <U+001B>[2J.env\n" in terminal.result().stderr


def test_a_task_that_the_preview_refuses_stops_no_other(terminal):
    start_merge(terminal, "34", "--no-wait")
    answer_batch(terminal, outcome("3", queued=False, problem="Task 3 runs."), outcome("4"))

    assert answer_batch(terminal, outcome("4")).ids == ["4"]

    result = terminal.result()
    assert (result.exit_code, result.stderr.splitlines()[0]) == (1, "Error: Task 3 runs.")


def test_a_mistyped_id_merges_nothing(terminal):
    terminal.start("merge", "3", "44")
    terminal.answer("GetTask", finished("3"))
    terminal.fail("GetTask", "NOT_FOUND", 'There is no task "44".')
    assert terminal.result().stderr == 'Error: There is no task "44".\n'


def test_progress_is_told_once_and_outlasts_a_restart(terminal):
    start_merge(terminal, "34", "--send-back")
    for _ in range(2):
        answer_batch(terminal, outcome("3"), outcome("4"))
    checking, behind = entry("3", "CHECKING", check_task="9"), entry("4", "QUEUED", reason="Soon.")
    watch, _ = start_watch(terminal, checking, behind)
    waiting = {"wait_code": task_pb2.WAIT_CODE_NO_MEMORY, "wait_reason": "no memory"}
    terminal.answer(
        "GetTask", Task(id="9", title=CHECK.title, state=task_pb2.TASK_STATE_QUEUED, **waiting)
    )
    watch.terminate((), grpc.StatusCode.UNAVAILABLE, "")
    _, change = start_watch(terminal, checking, behind)
    mending = entry("3", "SENT_BACK", reason="It conflicts.")
    mending.state, mending.pending_approval.id = task_pb2.TASK_STATE_NEEDS_INPUT, "r"
    change(mending)
    change(landed("3"))
    terminal.answer("GetTask", landed("3"))
    failure = {"refusal_code": "CHECK_FAILED", "check_output": "noise\n" * 30 + "1 failed\n"}
    change(entry("4", "REFUSED", reason="The check fails.", **failure))

    result = terminal.result()

    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        "In the merge queue: tasks 3 and 4.",
        "Check main with task 3: task 9 (`shiftboss logs -f 9`).",
        "The check, task 9, waits: no memory.",
        "Task 4: Soon.",
        "The scheduler is away; waiting for it to come back.",
        "Sent back: It conflicts.",
        "Task 3 needs input, and asks to use a tool",
        "`shiftboss show 3` has the request, and `approve` or `deny` answers it.",
        "Task 3 is merged into main (1 file +0 -0), and archived.",
        "Error: The check fails.",
        *["  | noise"] * 19,
        "  | 1 failed",
    ]


def test_a_merge_whose_answer_was_lost_is_reported_as_done(terminal):
    start_merge(terminal, "3", "--json")
    answer_batch(terminal, outcome("3"))
    terminal.fail("BatchMergeTasks", "UNAVAILABLE")
    answer_batch(terminal, {"task": landed("3")})
    terminal.answer("GetTask", landed("3"))

    result = terminal.result()

    assert (result.exit_code, json.loads(result.stdout)["id"]) == (0, "3")
    assert "Task 3 is merged into main" in result.stderr


def test_waiting_for_everything_follows_the_queue_and_not_its_checks(terminal):
    terminal.start("wait")
    terminal.answer("ListTasks", listed(CHECK))
    checking = entry("3", "CHECKING", check_task="9")
    terminal.answer("ListMerges", ListMergesResponse(tasks=[checking]))
    _, change = start_watch(terminal, checking, CHECK)
    change(Task(id="9", state=task_pb2.TASK_STATE_FAILED))
    change(landed("3"))
    terminal.answer("GetTask", landed("3"))

    result = terminal.result()

    assert result.exit_code == 0 and "Task 3 is merged" in result.stderr


@pytest.mark.parametrize(
    ("auto_merge", "run_ended", "status"),
    [(True, 1, 1), (False, 1, 1), (True, 3, 0), (False, 3, 0)],
)
def test_wait_fails_for_an_earlier_refusal_only_of_the_last_runs_own_merge(
    terminal, auto_merge, run_ended, status
):
    task = {"auto_merge": auto_merge, "end_time": {"seconds": run_ended}}
    terminal.start("wait", "3")
    start_watch(terminal, entry("3", "REFUSED", task, reason="No.", end_time={"seconds": 2}))
    assert terminal.result().exit_code == status


def test_merges_lists_the_queue_and_then_why_tasks_left(terminal):
    terminal.start("merges")
    queue = [entry("3", "CHECKING", check_task="9"), entry("4", "QUEUED")]
    terminal.answer("ListMerges", ListMergesResponse(tasks=queue))
    ended = [entry("4", "REFUSED", reason="It conflicts."), landed("2")]
    assert terminal.answer("ListMerges", ListMergesResponse(tasks=ended)).ended

    rows = [words(row) for row in terminal.result().stdout.splitlines()[1:]]

    assert [(row.split()[:3], row.partition("Job ")[2]) for row in rows] == [
        (["3", "main", "checking"], "3 `shiftboss logs -f 9` shows the check"),
        (["4", "main", "refused"], "4 It conflicts."),
        (["2", "main", "landed"], "2 1 file +0 -0, in aaaaaaaaaaaa"),
    ]


def test_a_refused_cancellation_stops_no_other(terminal):
    terminal.start("merges", "--cancel", "3", "--cancel", "4")
    terminal.fail("CancelMerge", "FAILED_PRECONDITION", "It is landing.", "TASK_LANDING")
    terminal.answer("CancelMerge", entry("4", "REFUSED"))

    result = terminal.result()

    assert result.exit_code == 1
    assert result.stderr == "Error: It is landing.\nTask 4 is out of the merge queue.\n"


def test_show_and_diff_say_all_that_bears_on_a_merge(terminal):
    task = entry("3", "QUEUED", {"after": ["2"]})
    task.changes.conflicting_paths.append("a.py")
    task.changes.unresolved_paths.append("b.py")
    queue = [entry("7", "QUEUED", {"base": "dev"}), entry("8", "QUEUED"), task]
    before = {"tasks": ["2"], "file_count": 4, "added_lines": 5, "left_out": {"1": "failed"}}
    facts = [
        "Brings along: task 2 (4 files +5 -0)",
        "Leaves out: task 1, which failed",
        "Conflicts: with main in a.py",
        "Unresolved: a conflict in b.py",
        "Merge queue: queued, 2 of 2 for main",
    ]

    terminal.start("diff", "3")
    terminal.answer(
        "GetDiff", TaskDiff(patch="+", changes=SOME, commit=COMMIT, predecessors=before)
    )
    assert terminal.fail("MarkSeen", "PERMISSION_DENIED").commit == COMMIT  # As for a viewer.
    terminal.answer("GetTask", task)
    terminal.answer("ListMerges", ListMergesResponse(tasks=queue))
    result = terminal.result()
    assert result.stdout == "+"
    assert result.stderr.splitlines() == [
        *facts,
        "To merge exactly this: shiftboss merge 3 --commit cccccccccccc",
    ]

    terminal.start("show", "3")
    terminal.answer("GetTask", task)
    terminal.answer("ListPauses", ListPausesResponse())
    terminal.answer("ListMerges", ListMergesResponse(tasks=queue))
    review = {"task": task, "predecessors": before}
    terminal.answer("GetReview", Review(**review))
    assert " ".join(facts).replace(":", "") in words(terminal.result().stdout)


def test_ps_and_cancel_show_a_check_for_what_it_is(terminal):
    terminal.start("ps", "--all")
    terminal.answer("ListTasks", listed(entry("3", "SENT_BACK"), CHECK))
    terminal.answer("ListTasks", ListTasksResponse(total_size=2))
    sent_back, check = terminal.result().stdout.splitlines()[1:]
    assert sent_back.endswith("; merge sent back") and "the merge queue's check; on" in check

    terminal.start("cancel", "9")
    terminal.answer("GetTask", CHECK)
    terminal.answer("BatchControlTasks", BatchControlTasksResponse(outcomes=[{"task": CHECK}]))
    assert "check for task 3, which will not land" in terminal.result().stderr
