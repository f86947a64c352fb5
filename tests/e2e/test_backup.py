"""A backup of a running Shiftboss, and its restore into another home."""

import contextlib
import json
import shutil

import pytest

from tests.e2e.test_desktops import equipped, once, removing_desktops  # noqa: F401
from tests.support import fleet, scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import Instance, free_ports
from tests.support.repositories import ISOLATED, git, make_repository
from tests.support.small_disk import MIB, InstanceOnSmallDisk

RUNNING, HELD = "TASK_STATE_RUNNING", "WAIT_CODE_RESTORED"
AGENT = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"


@pytest.fixture
def new(tmp_path):
    """An empty home at another path, and at another depth."""
    with contextlib.closing(Instance(tmp_path / "far" / "away")) as instance:
        shutil.rmtree(instance.home)
        instance.environment |= ISOLATED
        yield instance
    assert "Traceback" not in instance.logs(), instance.logs()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.tar.gz"


def get(boss, path):
    with boss.http() as http:
        return http.get(path).raise_for_status().json()


def has_printed(boss, id, text):
    return wait_until(lambda: text in boss("logs", id).stdout)


def test_a_restored_queue_is_whole_and_starts_nothing_until_it_is_released(boss, new, file):
    boss.configure(machine="max_running = 1")
    running = boss.up().held("first")
    queued, paused = boss.shell("echo ran >>ledger"), boss.shell("true")
    boss("pause", paused, "--reason", "mine")
    has_printed(boss, running, "first began")

    boss("backup", file)
    boss("cancel", queued)
    assert "`shiftboss resume --all`" in new("restore", file).stderr
    new.up()

    assert new.token == boss.token
    assert "restored from a backup" in new.wait_for(running, state="TASK_STATE_FAILED")["endReason"]
    assert new("logs", running).stdout.count("first began") == 1
    urgent = new.shell("true", "--skip-queue")
    assert [get(new, f"/v1/tasks/{id}")["waitCode"] for id in (queued, urgent)] == [HELD, HELD]
    assert "`shiftboss resume --all`" in new("ps").stderr
    boss.release("first")  # The old home's run was left alone.
    boss("wait", running)

    assert "is released" in new("resume", "--all").stderr
    new("wait", queued, urgent)
    assert (boss.work / "ledger").read_text() == "ran\n"
    assert get(new, f"/v1/tasks/{paused}")["pause"]["reason"] == "mine"


@pytest.mark.slow
def test_output_that_chat_never_got_comes_along_with_the_services_apart(boss, new, file):
    boss.configure("[server]\nport = 0\nhttp_port = 0\n")
    boss.serve("chat", "scheduler", "desktops")
    boss.up().kill("chat")
    id = boss.shell("seq 20000; exit 3")
    boss.wait_for(id, exitCode=3)

    boss("backup", file)
    new("restore", file)
    new.up()

    has_printed(new, id, "\n20000\n")
    assert "\n".join(map(str, range(1, 20001))) in new("logs", id).stdout
    assert new.task(id)["exitCode"] == 3
    wait_until(lambda: not list(new.home.glob("spool/*")))


@pytest.mark.slow
def test_a_backup_of_a_busy_queue_has_every_end_with_its_output_and_repeats_no_run(boss, new, file):
    boss.configure(machine="max_running = 4")
    task = '[[task]]\nagent = "shell"\nprompt = "echo out$SHIFTBOSS_TASK_ID; sleep 0.1"\n'
    boss.up()("run", "--from", "-", input=task * 600)
    boss.wait_for(5, state="TASK_STATE_SUCCEEDED")

    boss("backup", file)
    boss("down", "--force")
    new("restore", file)
    new.up()

    def at_rest():
        tasks = get(new, "/v1/tasks?pageSize=1000")["tasks"]
        return all(t["waitCode"] == HELD or t.get("endTime") for t in tasks) and tasks

    tasks = wait_until(at_rest)
    wait_until(lambda: not list(new.home.glob("spool/*")))
    wait_until(lambda: len(get(new, "/v1/conversations?pageSize=1000")["conversations"]) == 600)
    assert len(tasks) == 600 and tasks[-1]["waitCode"] == HELD
    for task in tasks[: sum(task["runCount"] for task in tasks) + 10]:
        items = get(new, f"/v1/conversations/{task['conversationId']}/items")["items"]
        printed = "".join(
            item["commandOutput"]["text"] for item in items if "commandOutput" in item
        )
        whole = f"out{task['id']}\n"
        allowed = {"SUCCEEDED": [whole], "FAILED": ["", whole], "QUEUED": [""]}
        assert printed in allowed[task["state"].removeprefix("TASK_STATE_")], task


@pytest.mark.slow
@pytest.mark.parametrize("old_home_stays", [False, True])
def test_an_agent_goes_on_with_its_uncommitted_work(boss, new, file, tmp_path, old_home_stays):
    boss.environment |= ISOLATED
    new.environment["HOME"] = boss.environment["HOME"]
    boss.configure(AGENT)
    repo, library = make_repository(boss.work), make_repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "library")
    git(repo, "commit", "-qm", "Add a library")
    script = f"edit draft half\nsay Wait|ing\nlater edit rest done\nwait {tmp_path / 'never'}"
    id = boss.up()("run", "-a", "scripted", "--access", "full", script).stdout.strip()
    has_printed(boss, id, "Waiting")
    boss.wait_for(id, state=RUNNING)
    boss.kill("runner")
    boss("backup", file)
    boss.kill("server")
    if not old_home_stays:
        shutil.rmtree(boss.home / "worktrees")
    refs = git(repo, "for-each-ref")

    assert new.json("restore", file)["unknownWorktrees"] == []
    task = new.up().wait_for(id, waitCode=HELD)

    worktree = new.home / "worktrees" / "work" / id
    assert task["worktree"] == str(worktree) and (worktree / "draft").read_text() == "half"
    assert git(repo, "for-each-ref") == refs
    assert (str(worktree) in git(repo, "worktree", "list")) != old_home_stays
    new("resume", "--all")
    new("wait", id)
    assert git(worktree / "library", "rev-parse", "--show-toplevel") == str(worktree / "library")
    new("merge", id)
    assert [(repo / name).read_text() for name in ("draft", "rest")] == ["half", "done"]
    wait_until(lambda: len(git(repo, "worktree", "list").splitlines()) == 1)


@pytest.mark.slow
def test_nothing_is_torn_down_told_or_woken_before_the_release(boss, new, file, tmp_path):
    boss.environment |= ISOLATED
    heard, torn = tmp_path / "heard", tmp_path / "torn"
    command = json.dumps(["sh", "-c", f"cat >>{heard}"])
    boss.configure(f'{AGENT}[notifications.log]\ncommand = {command}\nevents = ["finished"]')
    make_repository(boss.work, {".shiftboss.toml": f'teardown = "touch {torn}"'})
    done = boss.up().shell("touch made", "--worktree")
    boss("orchestrator", "start", "-a", "scripted")
    wait_until(lambda: heard.exists() and f"Task {done} " in heard.read_text())
    boss("down", "--force")
    boss("backup", file)
    new("restore", file)
    told = heard.read_text()

    new.up()("archive", done)
    new("orchestrator", "send", "say Awa|ke")
    new("down")
    later = new.up().shell("true")

    orchestrator = get(new, "/v1/workspaces/default/orchestrator")["task"]
    assert {new.task(id)["waitCode"] for id in (orchestrator, later)} == {HELD}
    assert "teardown" in new.task(done) and not torn.exists() and heard.read_text() == told
    new("resume", "--all")
    wait_until(lambda: torn.exists() and f"Task {later} " in heard.read_text())
    has_printed(new, orchestrator, "Awake")
    assert heard.read_text().count(f"Task {done} ") == 1


@pytest.mark.slow
def test_a_server_moves_and_the_machines_that_joined_it_carry_on(boss, new, file, tmp_path):
    with contextlib.closing(Instance(tmp_path / "air")) as air:
        for instance in (boss, air):
            instance.environment |= ISOLATED
        address = fleet.listen(boss)
        fleet.join(boss, air, "air")
        repo = make_repository(air.work)
        made = air.shell("echo there >made", "--worktree", "--machine", "laptop")
        air("wait", made)
        running = air.held("across")
        after = air.shell("cat made >copy", "--worktree", "--after", made, "--after", running)
        air.wait_for(running, state=RUNNING)
        boss("down")

        boss("backup", file)
        shutil.rmtree(boss.home)
        new("restore", file)
        new.configure()
        config = new.home / "config.toml"
        config.write_text(config.read_text().replace("laptop", "attic"))
        moved = f"127.0.0.3:{free_ports(1)[0]}"
        fleet.up_at(new, moved)
        air.kill("runner")
        for path in (air.home / "machine.json", air.home / "login.json"):
            path.write_text(path.read_text().replace(address, moved))
        air("up", "-d")

        wait_until(lambda: fleet.machines(new)["air"]["connected"])
        assert "restored from a backup" in air.refusal("resume", "--all")  # It is a log-in.
        assert {n: m["connected"] for n, m in fleet.machines(new).items()} == {
            "air": True,
            "attic": True,
        }
        assert git(new.home / "worktrees" / "work" / made, "log", "--format=%s", "--", "made")
        air.release("across")
        new("wait", running)
        assert new("logs", running).stdout.count("across began") == 1
        new.wait_for(after, waitCode=HELD)
        assert "The command line on air" in new("resume", "--all").stderr
        air("wait", after)
        air("merge", after)
        assert (repo / "copy").read_text() == "there\n"
        wait_until(lambda: not list(new.home.glob("worktrees/*/*")))
    assert "Traceback" not in air.logs(), air.logs()


@pytest.mark.slow
def test_a_desktop_keeps_its_files_and_autostart_waits(equipped, new, file):  # noqa: F811
    boss = equipped
    boss("desktop", "create", "kept", "--autostart")
    [before] = once(boss, "RUNNING")
    (boss.home / "desktops/local/1/home/notes").write_text("mine")
    boss("backup", file)
    new("restore", file)
    new.environment["PATH"] = boss.environment["PATH"]

    with removing_desktops(new.up()):
        assert "resume --all" in once(new, "QUEUED")[0]["stateMessage"]
        new("resume", "--all")
        assert once(new, "RUNNING")[0]["display"] != before["display"]
        assert (new.home / "desktops/local/1/home/notes").read_text() == "mine"

    assert once(boss, "RUNNING") == [before]


@pytest.mark.slow
def test_a_full_disk_is_named_and_a_full_home_can_be_backed_up(tmp_path, file):
    with contextlib.closing(InstanceOnSmallDisk(tmp_path / "small", 16 * MIB)) as boss:
        boss("wait", boss.up().shell("true"))
        disk = tmp_path / "small" / "disk"
        boss.disk.fill()
        before = set(boss.disk.outside.iterdir())

        assert "is full" in boss.refusal("backup", disk / "backup.tar.gz")
        boss("backup", file)
        beside = boss.environment | {"SHIFTBOSS_HOME": str(disk / "beside")}
        assert "is full" in boss.refusal("restore", file, env=beside)

        assert set(boss.disk.outside.iterdir()) == before
