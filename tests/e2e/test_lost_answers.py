"""Commands whose answer is lost to a dropped connection, a crash or a restart."""

import contextlib

import pytest

from tests.chat.importing.histories import talk
from tests.e2e.test_mcp import connected
from tests.support.lossy_proxy import LossyProxy
from tests.support.repositories import ISOLATED, git, make_repository

SHELL = ("run", "-a", "shell")
HELD = ("--column", "later")


@pytest.fixture(scope="module")
def boss(shared_boss):
    shared_boss.environment |= ISOLATED
    return shared_boss.up()


@pytest.fixture
def proxy(boss, tmp_path):
    with contextlib.closing(LossyProxy(boss, tmp_path / "home")) as proxy:
        yield proxy


@pytest.fixture
def losing(boss, proxy):
    """Run a command that must succeed although the answer to one of its calls is lost."""

    def run(method, *arguments, then=lambda: None, **options):
        proxy.lose_answer_to(method, then)
        done = boss(*arguments, env=proxy.environment, **options)
        assert proxy.dropped.is_set()
        assert "was lost; waiting" in done.stderr
        return done

    return run


def ids_of(boss, prompt):
    tasks = boss.json("ps", "--all")["tasks"]
    return sorted((task["id"] for task in tasks if task["title"] == prompt), key=int)


def write_histories(folder, count, items):
    folder.mkdir()
    for n in range(count):
        texts = (f"{folder.name} {n} {item}" for item in range(items))
        (folder / f"{n}.jsonl").write_bytes(talk(*texts, session=f"{folder.name}-{n}"))


def test_a_file_is_queued_once_and_its_ids_are_printed(boss, losing):
    done = losing("BatchCreateTasks", *SHELL, *HELD, "--from", "-", input="batch\nbatch\n")
    assert done.stdout.split() == ids_of(boss, "batch")
    assert "Queued 2 tasks" in done.stderr


def test_a_retried_task_that_fails_again_meanwhile_is_not_retried_twice(boss, losing):
    id = boss.shell("printf x >> tries; exit 1")
    boss("wait", id, status=1)

    losing("BatchControlTasks", "retry", id, then=lambda: boss("wait", id, status=1))

    assert boss.task(id)["runCount"] == 2
    assert (boss.work / "tries").read_text() == "xx"


def test_an_edit_that_let_its_task_finish_is_no_failure(boss, losing):
    id = boss.shell("true", "--at", "+1h")
    losing("UpdateTask", "edit", id, "--clear", "at", then=lambda: boss("wait", id))


def test_a_token_is_made_once_and_shown(boss, losing):
    secret = losing("CreateToken", "token", "create", "--role", "viewer").stdout.strip()
    assert len(boss.json("token", "list")["tokens"]) == 1
    boss("ps", env=boss.environment | {"SHIFTBOSS_TOKEN": secret})


def test_a_deletion_is_not_reported_as_not_found(boss, losing):
    (boss.work / "doomed.jsonl").write_bytes(talk("doomed", session="doomed"))
    boss("import", "doomed.jsonl")
    [conversation] = (
        c for c in boss.json("conversation", "list")["conversations"] if not c["task"]
    )

    done = losing("DeleteConversation", "conversation", "delete", conversation["id"])

    assert f"Deleted {conversation['id']}." in done.stderr


def test_a_tool_starts_its_task_once(boss, proxy):
    with connected(boss, **proxy.environment) as tools:
        proxy.lose_answer_to("CreateTask")
        id = tools.start("tool", agent="shell", column="later")
    assert proxy.dropped.is_set()
    assert ids_of(boss, "tool") == [id]


def test_an_import_counts_a_batch_whose_receipt_was_lost(boss, losing):
    write_histories(boss.work / "dropped", 3, 900)
    done = losing("CommitBatch", "import", "dropped")
    assert done.stdout == "Imported 2,700 items in 3 conversations.\n"


@pytest.mark.slow
def test_a_merge_outlasts_a_restart(boss, losing, tmp_path):
    repository = make_repository(tmp_path / "app")
    id = boss(*SHELL, "--worktree", "touch new", cwd=repository).stdout.strip()
    boss("wait", id)

    done = losing("BatchMergeTasks", "merge", id, then=lambda: boss("restart"))

    assert f"Task {id} is merged into main" in done.stderr
    assert (repository / "new").exists() and not git(repository, "status", "--porcelain")


@pytest.mark.slow
def test_a_task_is_queued_once_through_a_crash(boss, losing):
    def crash():
        boss.kill("server")
        boss.up()

    done = losing("CreateTask", *SHELL, *HELD, "crash", then=crash)
    assert done.stdout.split() == ids_of(boss, "crash")


@pytest.mark.slow
def test_an_import_sits_out_a_restart(boss, losing):
    write_histories(boss.work / "restarted", 6, 1000)

    done = losing("CommitBatch", "import", "restarted", then=lambda: boss("restart"))

    assert done.stdout == "Imported 6,000 items in 6 conversations.\n"
    assert boss("import", "restarted").stdout == "Nothing new to import.\n"
