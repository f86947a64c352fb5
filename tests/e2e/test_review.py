"""From prompt to merge, pull request and archive, with real processes and a real repository."""

import json
import os
import pty
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import (
    ArchiveTaskRequest,
    CreateTaskRequest,
    SendMessageRequest,
    UnarchiveTaskRequest,
    WatchTasksRequest,
)
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.processes import signals
from tests.support import scripted_agent
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.fake_gh import FakeGh
from tests.support.real_agents import hits
from tests.support.repositories import ISOLATED, add_origin, branches, commit, git, make_repository

AGENTS = 20


class Fleet:
    """Drives an instance through its API, where a process for each command would be too slow."""

    def __init__(self, boss):
        boss.environment |= ISOLATED
        agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}"
        boss.configure(agent, machine=f"max_running = {AGENTS + 2}")
        self.boss = boss.up()
        self.client = Client(boss.home)
        self.scheduler = self.client.scheduler

    def enter(self, directory, files=None):
        """Make a repository, in which commands and tasks then work."""
        self.boss.work = make_repository(directory, files)
        return directory

    def queue(self, *script, **fields):
        usual = {"agent": "scripted", "access": task_pb2.ACCESS_FULL, "memory_bytes": 1 << 20}
        fields = usual | {"directory": str(self.boss.work), "prompt": "\n".join(script)} | fields
        return self.scheduler.CreateTask(CreateTaskRequest(task=fields)).id

    def task(self, id):
        return get_task(self.client, id)

    def until(self, id, condition):
        def probe():
            time.sleep(0.05)
            return condition(task := self.task(id)) and task

        return wait_until(probe)

    def succeeded(self, id):
        task = self.until(id, lambda task: task.state in ENDED)
        assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task
        return task

    def torn_down(self, id):
        return self.until(id, lambda t: t.HasField("archive_time") and not t.HasField("teardown"))


@pytest.fixture(scope="module", autouse=True)
def _with_the_homes_token():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SHIFTBOSS_TOKEN", raising=False)
        yield


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def repository(fleet, tmp_path):
    return fleet.enter(tmp_path / "mon dépôt", {"README": "hello\n", "notes.txt": "first\n"})


@pytest.mark.slow
def test_twenty_agents_at_once_each_leave_their_own_work_alone(fleet, repository, tmp_path):
    def script(n):
        together = (f"run touch {tmp_path}/ready-{n}", f"wait {tmp_path}/go")
        return f"edit own-{n}.txt mine", f"edit notes.txt from {n}", *together

    with ThreadPoolExecutor(AGENTS) as pool:
        ids = list(pool.map(lambda n: fleet.queue(*script(n), title="Same title"), range(AGENTS)))
    wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == AGENTS)
    (tmp_path / "go").touch()

    for n, task in enumerate(map(fleet.succeeded, ids)):
        changed = git(repository, "diff", "--name-only", "main", task.branch).split()
        assert changed == ["notes.txt", f"own-{n}.txt"]
        assert git(repository, "show", f"{task.branch}:notes.txt") == f"from {n}"
        assert task.run_count == 1
    assert len(branches(repository)) == AGENTS + 1
    assert git(repository, "status", "--porcelain") == ""


@pytest.mark.slow
def test_work_is_reviewed_merged_and_archived_and_stays_findable(fleet, repository):
    boss = fleet.boss
    (repository / "README").write_text("unrelated, and not committed\n")
    queued = boss("run", "-a", "scripted", "edit notes.txt second\\n\nsay Wrote the |quokka.")
    id = queued.stdout.strip()
    assert f"Task {id} starts from main" in queued.stderr and "1 uncommitted" in queued.stderr
    rival, asking = fleet.queue("edit notes.txt other\\n"), fleet.queue("say Which notes?")
    task, *_ = map(fleet.succeeded, (id, rival, asking))

    review = " ".join(boss("review", id, asking).stdout.split())
    assert "1 file +1 -1, for main Ready no Flags unchecked: no check ran" in review
    assert f"Shares notes.txt with task {rival} Last message Wrote" in review
    assert "no-change: changed nothing Last message Which notes?" in review
    assert boss("diff", id).stdout.endswith("@@ -1 +1 @@\n-first\n+second\n")

    merged = boss("merge", id, rival, status=1).stderr

    assert f"Task {id} is merged" in merged and f"shiftboss merge {rival} --send-back" in merged
    assert (repository / "notes.txt").read_text() == "second\n"
    assert git(repository, "status", "--porcelain") == "M README"
    assert fleet.torn_down(id).worktree == ""
    assert not Path(task.worktree).exists() and task.branch not in branches(repository)
    assert [t["id"] for t in boss.json("ps", "--project", ".")["tasks"]] == [rival, asking]
    assert task.conversation_id in [hit["conversationId"] for hit in hits(boss, "the quokka")]

    boss("send", id, "run cat notes.txt > copy.txt")

    again = fleet.succeeded(id)
    assert git(repository, "diff", "--name-only", "main", again.branch) == "copy.txt"
    assert git(repository, "show", f"{again.branch}:copy.txt") == "second"


@pytest.mark.slow
def test_a_chain_gets_stacked_pull_requests_and_nothing_is_pushed_before(fleet, repository):
    origin = add_origin(repository, repository.with_name("origin.git"))
    gh = FakeGh(fleet.boss.bin, origin)
    first = fleet.queue("edit one.txt 1", title="Lay the ground")
    second = fleet.queue("run cat one.txt > two.txt", after=[first], title="Build on it")
    lower, upper = map(fleet.succeeded, (first, second))
    assert branches(origin) == {"main"}

    urls = fleet.boss("pr", second, first).stdout.split()

    keys = ("url", "baseRefName", "headRefName", "isDraft")
    assert [tuple(map(pull.get, keys)) for pull in gh.pull_requests] == [
        (urls[0], "main", lower.branch, True),
        (urls[1], lower.branch, upper.branch, True),
    ]
    assert git(origin, "show", f"{upper.branch}:two.txt") == "1"

    fleet.scheduler.SendMessage(SendMessageRequest(id=second, text="edit two.txt 2"))
    fleet.until(second, lambda t: t.pull_request.pushed_commit != upper.changes.head_commit)
    assert git(origin, "show", f"{upper.branch}:two.txt") == "2" and len(gh.pull_requests) == 2

    gh.merge(1, squash=True)
    gh.close(2)
    assert fleet.boss.json("review", "--project", ".")["reviews"] == []
    assert fleet.torn_down(first).changes.review_state == work_pb2.REVIEW_STATE_MERGED
    assert fleet.task(second).changes.review_state == work_pb2.REVIEW_STATE_CLOSED


@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 3), *(pytest.param(n, 15, marks=pytest.mark.slow) for n in (2, 3))]
)
@pytest.mark.slow
def test_a_late_teardown_never_closes_a_revived_task(fleet, tmp_path, seed, rounds):
    repository = fleet.enter(tmp_path / "app", {".shiftboss.toml": 'teardown = "sleep 0.1"'})
    scheduler = fleet.scheduler

    def race(lane):
        chance, id = random.Random(f"{seed} {lane}"), fleet.queue("edit first.txt kept")
        fleet.succeeded(id)
        for round in range(rounds):
            if chance.random() < 0.5:  # So that there is a process to end, or one on its way.
                scheduler.SendMessage(SendMessageRequest(id=id, text="wait never"))
                time.sleep(chance.random() / 2)
            scheduler.ArchiveTask(ArchiveTaskRequest(id=id))
            time.sleep(chance.choice([0, 0, 0.01, 0.1, 0.3]))
            message = SendMessageRequest(id=id, text=f"edit {round}.txt kept")
            calls = [(scheduler.SendMessage, message)]
            calls += [(scheduler.UnarchiveTask, UnarchiveTaskRequest(id=id))] * chance.randrange(3)
            chance.shuffle(calls)
            for call in [pool.submit(*call) for call in calls]:
                assert not call.result().HasField("archive_time")
            task = fleet.succeeded(id)
            assert not task.HasField("archive_time") and not task.HasField("teardown")
            assert Path(task.worktree, f"{round}.txt").exists()
        return id

    with ThreadPoolExecutor(12) as pool:
        ids = list(pool.map(race, range(3)))

    for task in map(fleet.task, ids):
        assert task.state == task_pb2.TASK_STATE_SUCCEEDED and Path(task.worktree).is_dir()
        changed = git(repository, "diff", "--name-only", "main", task.branch).split()
        assert set(changed) == {"first.txt", *(f"{round}.txt" for round in range(rounds))}
    watch = scheduler.WatchTasks(WatchTasksRequest(after_revision=0, ids=ids), timeout=60)
    revivals = 0
    for event in (event for response in watch for event in response.events):
        if event.kind == scheduler_pb2.TASK_EVENT_KIND_ENDED:
            closed = event.task.state != task_pb2.TASK_STATE_SUCCEEDED
            assert not closed or event.task.HasField("archive_time"), event
        revivals += event.kind == scheduler_pb2.TASK_EVENT_KIND_UNARCHIVED
        if revivals == len(ids) * rounds:
            watch.cancel()
            break


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["server"], ["server", "runner"]], ids=" and ".join)
def test_a_crash_between_the_phases_of_archiving_loses_nothing(boss, tmp_path, victims):
    fleet = Fleet(boss)
    repository = fleet.enter(tmp_path / "app")
    id = fleet.queue("edit half.txt done", f"run touch {tmp_path}/began", "wait never")
    child, loner = (fleet.queue("edit a.txt a", parent_task=id, detached=d) for d in (False, True))
    wait_until((tmp_path / "began").exists)
    # The agent can begin before the scheduler has the report that names its worktree.
    worktrees = [wait_until(lambda: fleet.task(id).worktree), fleet.succeeded(child).worktree]
    fleet.scheduler.SendMessage(SendMessageRequest(id=id, text="never heard"))

    runner = boss.endpoints["pids"]["runner"]
    signals.send(runner, signal.SIGSTOP)  # The second phase cannot get anywhere without it.
    try:
        assert fleet.scheduler.ArchiveTask(ArchiveTaskRequest(id=id)).HasField("teardown")
        for name in victims:
            boss.kill(name)
    finally:
        if "runner" not in victims:
            signals.send(runner, signal.SIGCONT)
    assert all(map(os.path.isdir, worktrees))
    boss.up()

    task = fleet.torn_down(id)
    fleet.torn_down(child)
    assert (task.state, task.queued_message_count) == (task_pb2.TASK_STATE_CANCELLED, 0)
    assert not any(map(os.path.exists, worktrees))
    assert git(repository, "show", f"{task.branch}:half.txt") == "done"
    assert not fleet.succeeded(loner).HasField("archive_time")


@pytest.mark.slow
def test_a_conflict_is_sent_back_from_a_terminal_and_then_merges(fleet, repository):
    id = fleet.queue("edit notes.txt mine\\n", "later edit notes.txt both\\n")
    fleet.succeeded(id)
    commit(repository, {"notes.txt": "theirs\n"})

    ours, theirs = pty.openpty()
    merging = fleet.boss.background(
        "merge", id, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
    )
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        screen = b""
        while b"and then land it?" not in screen:
            screen += terminal.read(1000)
        assert b"notes.txt" in screen and (repository / "notes.txt").read_text() == "theirs\n"
        terminal.write(b"y\n")
        assert merging.wait(PATIENCE_SECONDS) == 0

    assert fleet.succeeded(id).run_count == 2
    assert (repository / "notes.txt").read_text() == "both\n"


@pytest.mark.slow
def test_what_a_task_queues_is_archived_with_it(fleet, repository):
    spawn = f"run {fleet.boss.program} run -a shell --worktree"
    id = fleet.queue(f"{spawn} 'touch child'", f"{spawn} --detached 'touch loner'")
    fleet.succeeded(id)
    child, loner = (fleet.succeeded(str(int(id) + n)) for n in (1, 2))
    assert (child.parent_task, loner.parent_task) == (id, id)

    fleet.boss("archive", id)

    fleet.torn_down(id)
    fleet.torn_down(child.id)
    assert not fleet.task(loner.id).HasField("archive_time")
    assert child.worktree in fleet.boss("unarchive", child.id).stderr
    assert Path(child.worktree, "child").exists()
