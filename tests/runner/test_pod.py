"""`shiftboss serve run`, and what its token is good for. tests/cluster has the real Kubernetes."""

import asyncio
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_RUN
from shiftboss.internal.chat.v1 import ingest_pb2
from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss.internal.runner.v1.depot_pb2 import ListRefsRequest, Ticket
from shiftboss.internal.runner.v1.depot_pb2_grpc import DepotServiceStub
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.review_pb2 import IncludeFilesRequest
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss_common.contracts.pods import CREDENTIAL_VARIABLE, SETTINGS_FILE
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.processes import signals
from shiftboss_runner.settings import AgentSettings, MachineSettings, PodSettings
from shiftboss_scheduler.kubernetes import checks
from tests.chat.harness import batch, put
from tests.runner.pods import POOL, Pods
from tests.runner.repo_ops import Reviewer
from tests.runner.reviewers import add_reviewer, reviewed, task_named, until_mended
from tests.runner.rewinding import changed, rewound
from tests.runner.scripts import begin, said
from tests.support.checks import eventually, refused, require
from tests.support.repositories import git

slow = pytest.mark.slow
IN_POOL = {"pinned_machine": POOL}
IN_WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE, **IN_POOL}
AS_FIRST_PROCESS = (
    *("unshare", "--map-user=10001", "--map-group=10001"),
    *("--pid", "--fork", "--mount-proc", "--kill-child"),
)


@pytest.fixture
async def pods(unstarted, host, tmp_path, monkeypatch):
    unstarted.agents["scripted"] |= {"pass_api_key": True, "env": {"TEAM": "parsers"}}
    add_reviewer(unstarted, "second", *until_mended("1"))
    pods = Pods(unstarted, host, tmp_path)
    monkeypatch.setattr(checks, "checked_cluster", pods.checked_cluster)
    await pods.open()
    yield pods

    await pods.close()


@pytest.fixture
def stack(unstarted, pods):
    return unstarted


async def test_a_pod_runs_its_command_and_exits_once_the_server_has_all(stack, pods):
    command = f'echo "[${CREDENTIAL_VARIABLE}]"; touch made && echo *; exit 3'
    task = await stack.submit(command, directory="/nowhere/at/all", **IN_POOL)

    status, _ = await pods.exit_of(pod := await pods.start())

    task = await stack.get(task)
    assert (status, task.state, task.exit_code) == (0, task_pb2.TASK_STATE_FAILED, 3)
    assert await stack.output(task) == "[]\nmade\n"
    assert "has no /nowhere/at/all" in "".join(await stack.texts(task, "note"))
    await pods.removed(pod)


async def test_a_task_that_names_no_agent_gets_the_pools_first(stack):
    assert (await stack.submit("say hello", "", **IN_POOL)).agent == "scripted"
    with refused("FAILED_PRECONDITION", "On farm: Its image has no codex"):
        await stack.submit("say hello", "codex", **IN_POOL)


async def test_a_token_is_good_for_its_own_run_until_its_pod_has_gone(stack, host, pods):
    stack.make_repository()
    own, other = [await stack.submit("touch a", **IN_WORKTREE) for _ in range(2)]
    await eventually(lambda: len(pods.objects["Secret"]) == 2)
    run, other_run = sorted(pods.objects["Secret"])
    [depot] = stack.home.path.glob("depots/*.git")
    scheduler, chat = (host.link(name, ROLE_RUN, POOL, run) for name in ("scheduler", "chat"))

    def read(task, run):
        request = ListRefsRequest(ticket=Ticket(depot=depot.stem, task=task.id, run=run))
        return DepotServiceStub(scheduler.channel).ListRefs(request)

    def write(task, run):
        change = batch(task.conversation_id, put("a", assistant="hello", run=run))
        change.run, change.ticket = run, host.signer.ticket(POOL, task.conversation_id, run)
        request = ingest_pb2.WriteItemsRequest(conversations=[change])
        return IngestServiceStub(chat.channel).WriteItems(request)

    assert (await read(own, run)).home_refs
    for call in (read, write):
        with refused("PERMISSION_DENIED"):
            await call(other, other_run)
    with refused("PERMISSION_DENIED", "the role run may not"):
        await SchedulerServiceStub(scheduler.channel).GetTask(scheduler_pb2.GetTaskRequest(id="1"))

    pod = await pods.start(run=run)
    await stack.ended(own)
    await write(own, run)  # The cluster still shows its pod running.
    await pods.exit_of(pod)
    await pods.removed(pod)
    for call in (read, write):
        with refused("UNAUTHENTICATED", "which is over"):
            await call(own, run)


async def test_a_server_with_no_pool_takes_no_pods_token(unstarted, host):
    await unstarted.start("scheduler")
    link = host.link("scheduler", ROLE_RUN, POOL, "1-1-abcdef")

    with refused("UNAUTHENTICATED", "which is over"):
        await DepotServiceStub(link.channel).ListRefs(ListRefsRequest())


@slow
async def test_an_evicted_agent_returns_its_work_and_goes_on_in_the_next_pod(stack, host, pods):
    repository, reviewer = stack.make_repository(), Reviewer(stack, host)
    stack.environment["OPENAI_API_KEY"] = "from-a-secret"
    lines = (
        "unless a edit a unsaved",
        "run echo $TEAM $OPENAI_API_KEY >seen",
        f"unless {stack.user_home}/evicted say Begun.",
        f"unless {stack.user_home}/evicted wait never",
        "run cat a >b",
    )
    task = await begin(stack, *lines, **IN_POOL)
    pod = await pods.start()
    await said(stack, task, "Begun.")
    assert "+unsaved" in (await reviewer.diff(task)).patch

    signals.send(pod.process, signal.SIGTERM)
    assert (await pods.exit_of(pod))[0] == 0
    (stack.user_home / "evicted").touch()
    assert (await pods.exit_of(await pods.start()))[0] == 0

    task = await stack.get(task)
    assert (task.state, task.run_count) == (task_pb2.TASK_STATE_SUCCEEDED, 2)
    assert "is in a new pod, so it starts afresh" in "".join(await stack.texts(task, "note"))
    await reviewer.merge(task)
    assert git(repository, "show", "main:b") == "unsaved"
    assert git(repository, "show", "main:seen") == "parsers from-a-secret"


@slow
async def test_what_a_killed_pod_had_committed_comes_home(stack, pods):
    repository = stack.make_repository()
    go = stack.user_home / "go"
    command = f"touch a; git add a; git commit -qm A; until [ -e {go} ]; do sleep 0.05; done"
    task = await stack.submit(command, **IN_WORKTREE)
    pod, task = await pods.start(), await stack.running(task)
    [depot] = stack.home.path.glob("depots/*.git")
    await eventually(lambda: git(depot, "ls-tree", "refs/tasks/1/tip", "a", check=False))

    signals.send(pod.process, signal.SIGKILL)
    go.touch()  # There is no container whose end would kill the command.
    pods.show(pod.run, terminated={"exitCode": 137, "reason": "OOMKilled"})

    assert (await stack.ended(task)).failure_code == task_pb2.FAILURE_CODE_OUT_OF_MEMORY
    await eventually(lambda: git(repository, "ls-tree", task.branch, "a", check=False))


@slow
async def test_the_next_pod_goes_on_from_rewound_work(stack, host, pods):
    repository, reviewer = stack.make_repository(), Reviewer(stack, host)
    task = await begin(stack, "edit one 1", **IN_POOL)
    await pods.exit_of(await pods.start())
    await stack.send(task, "edit two 1")
    await pods.exit_of(await pods.start())

    assert changed(repository, await rewound(reviewer, await stack.ended(task))) == ["one"]

    await stack.send(task, "edit three 1")
    await pods.exit_of(await pods.start())
    await reviewer.merge(await stack.ended(task))
    assert git(repository, "ls-tree", "--name-only", "main", "one", "two", "three") == "one\nthree"


@slow
async def test_work_from_a_pod_is_reviewed_in_another(stack, host, pods):
    stack.make_repository()
    task = await stack.submit("touch mended", reviewer="second", **IN_WORKTREE)

    await pods.start()
    await pods.start()

    review = (await reviewed(Reviewer(stack, host), task)).agent_review
    assert review.summary == "It does what was asked."
    assert (await stack.get(task_named(review.task))).machine == POOL


@slow
async def test_a_run_whose_work_cannot_leave_its_pod_has_not_succeeded(stack, pods):
    stack.make_repository()
    go = stack.user_home / "go"
    task = await stack.submit(f"until [ -e {go} ]; do sleep 0.05; done; touch a", **IN_WORKTREE)
    pod = await pods.start()
    await stack.running(task)
    scratch = stack.home.path / "depots/scratch"
    shutil.rmtree(scratch)
    scratch.touch()  # No upload can be received, as on a full disk.

    go.touch()

    await asyncio.wait_for(pod.process.communicate(), 60)
    assert (await stack.get(task)).state == task_pb2.TASK_STATE_FAILED
    assert "is lost with its pod" in "".join(await stack.texts(task, "note"))


@slow
async def test_as_first_process_it_ends_its_command_and_says_why(stack, pods):
    trial = shutil.which("unshare") and subprocess.run([*AS_FIRST_PROCESS, "true"], check=False)
    require(trial and not trial.returncode, "permission to make a user namespace")
    task = await stack.submit("sleep 600", **IN_POOL)
    pod = await pods.start(*AS_FIRST_PROCESS)
    await stack.running(task)

    [first] = psutil.Process(pod.process.pid).children()
    signals.send(first, signal.SIGTERM)
    status, _ = await pods.exit_of(pod)

    task = await stack.get(task)
    assert (status, task.failure_code) == (0, task_pb2.FAILURE_CODE_INTERRUPTED)
    assert task.end_reason == "Its pod in farm was deleted or evicted while the task ran."


@slow
async def test_a_pod_outwaits_a_server_that_is_away(stack, pods):
    go, done = stack.user_home / "go", stack.user_home / "done"
    command = f"until [ -e {go} ]; do sleep 0.05; done; echo late; touch {done}"
    task = await stack.submit(command, **IN_POOL)
    pod = await pods.start()
    await stack.running(task)

    await pods.port.stop()
    await stack.restart("scheduler")
    go.touch()
    await eventually(done.exists)
    await pods.listen()

    assert (await pods.exit_of(pod))[0] == 0
    task = await stack.get(task)
    assert (task.state, task.run_count) == (task_pb2.TASK_STATE_SUCCEEDED, 1)
    assert await stack.output(task) == "late\n"


@slow
async def test_a_second_pod_of_a_job_runs_nothing(stack, pods):
    task = await stack.submit(f"echo $$ >>{stack.directory}/pid; exec sleep 600", **IN_POOL)
    first = await pods.start()
    pid = await stack.written("pid")

    second = await pods.start(run=first.run)

    status, logged = await pods.exit_of(second)
    await pods.exit_of(first)
    assert (status, await stack.written("pid")) == (1, pid)
    assert "Error: The server refuses this pod" in logged
    assert not psutil.pid_exists(int(pid))
    assert (await stack.get(task)).failure_code == task_pb2.FAILURE_CODE_INTERRUPTED


@slow
async def test_a_pod_that_is_stopped_before_its_run_gives_the_task_back(stack, pods):
    task = await stack.submit("true", **IN_POOL)
    await pods.port.stop()
    pod = await pods.start()
    assert b"retrying" in await asyncio.wait_for(pod.process.stderr.readline(), 60)

    signals.send(pod.process, signal.SIGTERM)

    assert (await pods.exit_of(pod))[0] == 143
    await pods.removed(pod)
    assert (await stack.get(task)).state == task_pb2.TASK_STATE_QUEUED


def test_settings_reach_a_pod_but_what_is_the_servers_own_does_not(tmp_path):
    machine = MachineSettings(
        name="boss", capabilities=["gpu"], max_output="1M", approval_timeout="90s", sleeps=True
    )
    agents = {"codex": AgentSettings(env={"A": "é"}, pass_api_key=True, account="team")}
    (path := tmp_path / SETTINGS_FILE).write_text(
        PodSettings(machine=machine, agents=agents).to_json()
    )

    read = PodSettings.read(path)

    here = read.for_pod_of(POOL)
    assert read.agents == agents
    assert (here.max_output, here.approval_timeout) == (1 << 20, machine.approval_timeout)
    assert (here.name, here.capabilities, here.sleeps, here.cgroups) == (POOL, [], False, False)


def test_settings_that_a_pod_cannot_read_are_not_quoted(tmp_path):
    (path := tmp_path / SETTINGS_FILE).write_text('{"agents": {"a": {"newer": "hush"}}}')

    with pytest.raises(FailedPrecondition, match="an image of the server's version") as raised:
        PodSettings.read(path)

    assert "hush" not in str(raised.value)


def test_a_pod_imports_no_service():
    modules = "shiftboss_cli.commands.serve, shiftboss_cli.daemon.serve.pod"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    heavy = {"shiftboss_scheduler", "shiftboss_chat", "shiftboss_load", "sqlalchemy", "jwt", "acp"}
    assert not heavy.intersection(loaded)


@slow
async def test_files_that_no_commit_holds_come_home_and_can_be_included(stack, host, pods):
    settings = 'set_up = "echo token > made.out"\n'
    repo = stack.make_repository({".gitignore": "*.out\n", ".shiftboss.toml": settings})
    reviewer = Reviewer(stack, host)
    command = "mkdir d; echo 1 >d/a.out; echo 2 >b.out; echo 3 >>made.out"
    command += f"; {shutil.which('dd')} if=/dev/null of=big.out bs=1048576 seek=65"
    task = await stack.submit(command, **IN_WORKTREE)
    await pods.exit_of(await pods.start())

    changes = (await reviewer.once(task, lambda now: now.changes.kept_folder)).changes

    assert changes.ignored_paths == ["b.out", "d/a.out", "made.out"]
    assert Path(changes.kept_folder, "b.out").read_text() == "2\n"
    assert Path(changes.kept_folder).is_relative_to(stack.home.path)
    assert "lost with the pod: big.out." in "".join(await stack.texts(task, "note"))
    with refused("FAILED_PRECONDITION", "made by set_up"):
        await reviewer.reviews.IncludeFiles(IncludeFilesRequest(id=task.id, paths=["made.out"]))
    task = await reviewer.reviews.IncludeFiles(IncludeFilesRequest(id=task.id, paths=["d"]))
    assert task.changes.ignored_paths == ["b.out", "made.out"]
    await reviewer.torn_down(await reviewer.merge(task))
    assert git(repo, "show", "main:d/a.out") == "1"
    assert Path(changes.kept_folder, "b.out").exists()
