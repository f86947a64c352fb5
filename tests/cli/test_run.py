import time
from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse, BatchOutcome
from shiftboss.scheduler.v1.task_pb2 import Task
from tests.support.batches import tasks_of

TASK = '[[task]]\nprompt = "x"\n'


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch_sent(terminal, *arguments, **options):
    terminal.start("run", "--from", *arguments, **options)
    outcomes = [BatchOutcome(id="4"), BatchOutcome(id="5")]
    request = terminal.answer("BatchCreateTasks", BatchCreateTasksResponse(outcomes=outcomes))
    assert terminal.result().stdout == "4\n5\n"
    return request


def test_each_flag_reaches_its_field(terminal):
    flags = (
        "-p Urgent --after 1,2 --after 3 --after-any --needs gpu --heavy --memory 1G"
        " --memory-limit 2GiB -w night --at +1h --timeout 1h30m --retries 2"
    )
    terminal.start("run", *flags.split(), "go")

    sent = terminal.answer("CreateTask", Task(id="1")).task

    assert sent.earliest_start_time.seconds == pytest.approx(time.time() + 3600, abs=600)
    for field in ("earliest_start_time", "directory", "submitter_path"):
        sent.ClearField(field)
    assert sent == Task(
        prompt="go",
        priority=task_pb2.PRIORITY_URGENT,
        after=["1", "2", "3"],
        after_any=True,
        needs=["gpu"],
        heavy=True,
        memory_bytes=1 << 30,
        memory_limit_bytes=2 << 30,
        workspace="night",
        timeout=timedelta(minutes=90),
        max_retries=2,
    )
    assert terminal.result().stdout == "1\n"


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--priority", "urgnt", 'did you mean "urgent"?'),
        ("--memory", "512", "like 512MiB"),
        ("--timeout", "-5m", "not a duration"),
        ("--timeout", "2000d", "over 365 days"),
        ("--at", "01/02/2027", "YYYY-MM-DD"),
        ("--retries", "101", "from 0 to 100"),
        ("--after", "", "empty name"),
    ],
)
def test_a_bad_value_is_refused_with_its_flag(terminal, flag, value, words):
    result = terminal.run("run", flag, value, "go")
    assert (result.exit_code, flag in result.stderr, words in result.stderr) == (2, True, True)


def test_a_call_whose_answer_was_lost_is_repeated_with_the_same_request_id(terminal):
    terminal.start("run", "go")
    first = terminal.fail("CreateTask", "UNAVAILABLE", "Socket closed")
    terminal.fail("CreateTask", "UNAVAILABLE", "failed to connect to all addresses")

    assert terminal.answer("CreateTask", Task(id="1")) == first
    assert first.request_id
    assert terminal.result().stdout == "1\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_has_one_prompt_on_each_line(terminal, encoding):
    text = "# Tonight\r\n\r\n  a\u2028b\fc # d \r\n\u3000\r\n#make\r\n\ufeff#12 は壊れている\x1a"

    sent = batch_sent(terminal, "-", "--heavy", input=text.encode(encoding))

    assert [
        (t.prompt, e.source, t.heavy) for t, e in zip(tasks_of(sent), sent.entries, strict=True)
    ] == [
        ("a\u2028b\fc # d", "Standard input, line 3", True),
        ("#12 は壊れている", "Standard input, line 6", True),
    ]


@pytest.mark.parametrize("name", ["tasks.toml", "tasks"])
def test_a_task_beats_the_flags_which_beat_the_defaults(terminal, tmp_path, name):
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans" / name).write_text(
        """
        [defaults]
        priority = "background"
        timeout = "1h"
        after = "setup"
        env = { A = "file", B = 2 }

        [[tasks]]
        name = "setup"
        prompt = "one"

        [[task]]
        prompt = "two"
        directory = "../app"
        heavy = false
        retries = 0
        timeout = "none"
        memory_limit = "1KiB"
        after = [3]
        at = 2100-01-01T00:00:00Z
        """
    )

    flags = ["-p", "urgent", "--heavy", "--retries", "2", "-e", "A=flag", "--after", "1"]
    sent = batch_sent(terminal, f"plans/{name}", *flags)

    assert (sent.defaults.directory, sent.defaults.env) == (str(tmp_path), {"A": "flag", "B": "2"})
    assert [entry.source for entry in sent.entries] == [f"{name}, line 8", f"{name}, line 12"]
    shared = {"env": {"A": "flag", "B": "2"}, "submitter_path": sent.defaults.submitter_path}
    assert tasks_of(sent) == [
        Task(
            **shared,
            prompt="one",
            directory=str(tmp_path),
            title="setup",
            priority=task_pb2.PRIORITY_URGENT,
            timeout=timedelta(hours=1),
            after=["1"],
            heavy=True,
            max_retries=2,
        ),
        Task(
            **shared,
            prompt="two",
            directory=str(tmp_path / "app"),
            priority=task_pb2.PRIORITY_URGENT,
            memory_limit_bytes=1024,
            after=["setup", "1", "3"],
            earliest_start_time={"seconds": 4_102_444_800},
        ),
    ]


def test_names_that_look_the_same_are_the_same(terminal):
    text = f'{TASK}name = "cafe\u0301\u00a0bar"\n{TASK}after = ["café bar"]'
    first, second = batch_sent(terminal, "-", input=text.encode()).entries
    assert second.task.after == [first.name]


BAD_FILES = {
    "size": ("t.toml", f"{TASK}{TASK}memory = 512", "t.toml, line 5: bad memory: '512' is not"),
    "duration": ("t.toml", '[defaults]\ntimeout = "soon"', "line 2: bad timeout"),
    "time": ("t.toml", f"{TASK}at = 2001-01-01", "line 3: bad at: '2001-01-01' is in the past"),
    "priority": ("t.toml", f"{TASK}priority = 400", "line 3: bad priority"),
    "switch": ("t.toml", f'{TASK}heavy = "no"', "line 3: bad heavy: it must be true or false"),
    "count": ("t.toml", f"{TASK}retries = true", "line 3: bad retries"),
    "list": ("t.toml", f"{TASK}after = [[1]]", "line 3: bad after"),
    "key": ("t.toml", f'{TASK}afer = "a"', 'line 3: there is no key "afer"; did you mean "after"?'),
    "twice": ("t.toml", f"{TASK}after-any = true\nafter_any = true", "line 4: after_any is there"),
    "no prompt": ("t.toml", f'{TASK}[[task]]\nname = "a"', "line 3: the task has no prompt"),
    "stray key": ("t.toml", f'agent = "shell"\n{TASK}', "put it under [defaults]"),
    "one bracket": ("t", '[task]\nprompt = "x"', "line 1: a task's table has two brackets"),
    "not a table": ("t", 'tasks = ["x"]', "write [[tasks]]"),
    "syntax": ("t.txt", f"{TASK}name = a", "not valid TOML"),
    "empty": ("t.txt", "\n# None.\n", "holds no task"),
    "other format": ("t.json", '["x"]', "not a task file"),
    "many lines": ("t.txt", "x\n" * 10_001, "10,001 tasks"),
    "many tables": ("t.toml", TASK * 10_001, "10,001 tasks"),
    "long prompt": ("t.txt", "x\n" + "é" * 600_000, "line 2: bad prompt: it is over 1 MiB"),
    "long file": ("t.txt", "x" * (5 << 20), "over 4 MiB"),
    "long request": ("t.txt", ("x" * 415 + "\n") * 10_000, "by here the tasks are over 4 MiB"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_refused_without_a_call(terminal, tmp_path, case):
    name, text, words = BAD_FILES[case]
    (tmp_path / name).write_text(text, "utf-8")

    result = terminal.run("run", "--from", name)

    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_dry_run_says_where_and_why(terminal):
    terminal.start("run", "--from", "-", "--dry-run", input="one\ntwo\n")
    starts = BatchOutcome(
        id="1",
        state=task_pb2.TASK_STATE_STARTING,
        machine="attic",
        reason="Started on attic: slot 1 of 1.",
    )
    waits = BatchOutcome(id="2", entry=1, state=task_pb2.TASK_STATE_QUEUED, reason="attic is full")

    sent = terminal.answer("BatchCreateTasks", BatchCreateTasksResponse(outcomes=[starts, waits]))

    assert sent.validate_only
    assert terminal.result().stdout.splitlines()[1:] == [
        "1   start on attic  one    slot 1 of 1",
        "2   wait            two    attic is full",
    ]
