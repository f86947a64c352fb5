"""A full disk refuses new work clearly, and all goes on once there is space."""

import contextlib
import json
import re
import subprocess
import time

import psutil
import pytest

from shiftboss_desktops.providers.guest import layout
from shiftboss_runner.keeper.output import MOST_HELD_BYTES
from tests.chat.importing.histories import talk
from tests.e2e.test_desktops import once, removing_desktops
from tests.support import fleet, scripted_agent
from tests.support.checks import require_program, wait_until
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, git, make_repository
from tests.support.small_disk import MIB, InstanceOnSmallDisk

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

AGENT = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
FULL = re.compile(r"The disk that holds /\S+ is full; free some space and try again\.")
RUNNING = "TASK_STATE_RUNNING"
EITHER_KIND = pytest.mark.parametrize("files", [False, True], ids=["no blocks", "no files"])


@contextlib.contextmanager
def configured(instance):
    with contextlib.closing(instance):
        instance.environment |= ISOLATED
        instance.configure(f'{AGENT}[scheduler]\nlost_after = "2s"\n', machine="max_running = 8")
        yield instance
    logs = instance.last_logs if hasattr(instance, "disk") else instance.logs()
    assert "Traceback" not in logs, logs


@pytest.fixture
def small(tmp_path):
    with configured(InstanceOnSmallDisk(tmp_path / "small", 128 * MIB)) as instance:
        yield instance


@pytest.fixture
def roomy(tmp_path):
    with configured(Instance(tmp_path / "roomy")) as instance:
        yield instance


def until(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def agent(boss, script, *options):
    return boss("run", "-a", "scripted", "--access", "full", *options, script).stdout.strip()


def lines(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def texts(boss, id, kind):
    found, query = [], {"direction": "DIRECTION_AFTER", "seq": 0, "pageSize": 1000}
    with boss.http() as http:
        while True:
            page = http.get(f"/v1/conversations/task-{id}/items", params=query).json()
            found += page["items"]
            if not page["hasNewer"]:
                break
            query |= {"seq": found[-1]["seq"], "epoch": page["epoch"]}
    assert all(item["complete"] for item in found)
    return [item[kind]["text"] for item in found if kind in item]


def output(boss, id):
    return "".join(texts(boss, id, "commandOutput"))


def settle(boss, *ids, runner=None):
    """Wait until the tasks have succeeded, each in one run, and all is delivered."""
    boss("wait", *ids)
    assert [boss.task(id)["runCount"] for id in ids] == [1] * len(ids)
    wait_until(lambda: not any((runner or boss).home.glob("spool/*")))


def assert_all_rest(boss):
    processes = [psutil.Process(pid) for pid in boss.endpoints["pids"].values()]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(3)
    for process, used in zip(processes, before, strict=True):
        assert sum(process.cpu_times()[:2]) - used < 1, "it spins"


def test_work_under_way_sits_it_out_and_new_work_is_refused(small):
    work, pids = small.work, small.up().endpoints["pids"]
    full, ledger = work / "full", f">> {work}/ledger"
    ending = small.shell(f"echo a {ledger}; {until(full)}; seq 50000; touch a")
    flood = small.shell(f"echo b {ledger}; {until(full)}; seq 900000; touch b; {until('free')}")
    talker = agent(small, f"wait {full}\nstream 300 0\nrun echo c {ledger}; touch c")
    later = small.shell(f"echo d {ledger}", "--after", ending)
    for id in (ending, flood, talker):
        small.wait_for(id, state=RUNNING)
    follower = small.background("logs", "-f", ending, stdout=subprocess.PIPE)
    (work / "a.jsonl").write_bytes(talk("a needle", "a reply"))

    small.disk.fill(files=True)
    for arguments in (
        ("run", "-a", "shell", f"echo refused {ledger}"),
        ("cancel", flood),
        ("import", "a.jsonl"),
        ("token", "create", "--role", "viewer"),
        ("desktop", "create", "screen"),
    ):
        assert FULL.search(small.refusal(*arguments)), arguments
    full.touch()
    wait_until(lambda: all((work / name).exists() for name in "abc"))
    assert_all_rest(small)
    assert len(small.json("ps")["tasks"]) == 4
    assert small.json("find", "seq 50000")["total"] == 1
    assert "seq 50000" in small("logs", ending).stdout
    assert small.json("load")["readings"] and fleet.machines(small)["laptop"]["connected"]
    small.disk.free()

    wait_until(lambda: small.json("find", "899999")["total"])  # While the command still runs.
    (work / "free").touch()
    settle(small, ending, flood, talker, later, small.shell("true"))
    assert sorted((work / "ledger").read_text().split()) == list("abcd")
    assert output(small, ending) == lines(50000)
    assert follower.communicate()[0].endswith(lines(50000))
    assert texts(small, talker, "assistant") == [f"item {n} of 300" for n in range(1, 301)]
    start, count, end = re.split(
        r"\n\[Shiftboss: ([\d,]+) bytes .* the disk was full\.\]\n", output(small, flood)
    )
    whole = lines(900000)
    assert (start, end) == (whole[: len(start)], whole[-MOST_HELD_BYTES:])
    assert len(start) + int(count.replace(",", "")) + len(end) == len(whole)
    assert small.json("import", "a.jsonl")["items"] == 2
    assert small.endpoints["pids"] == pids


def test_an_import_that_fills_the_disk_goes_on_where_it_stopped(small):
    (small.up().work / "a.jsonl").write_bytes(talk(*(f"{n} {lines(900)}" for n in range(4000))))
    with (small.disk.outside / "spare").open("wb") as spare:
        spare.write(bytes(2 * MIB))
    small.disk.fill()
    (small.disk.outside / "spare").unlink()

    assert FULL.search(small.refusal("import", "a.jsonl"))
    small.disk.free()

    small("import", "a.jsonl")
    [conversation] = small.json("conversation", "list")["conversations"]
    assert int(conversation["itemCount"]) == 4000


@EITHER_KIND
def test_a_machine_whose_disk_is_full_holds_its_runs_until_there_is_space(roomy, small, files):
    fleet.listen(roomy)
    fleet.join(roomy, small, "air")
    repo, there = make_repository(roomy.work), ("--machine", "air")
    full, done = small.work / "full", small.work / "done"
    saving = agent(roomy, f"edit made.txt kept\nwait {full}\nrun touch {done}", *there)
    paused = small.shell(until(small.work / "free"), *there)
    for id in (saving, paused):
        roomy.wait_for(id, state=RUNNING)
    wait_until(lambda: list(small.home.glob("worktrees/*/*/made.txt")))

    small.disk.fill(files=files)
    full.touch()
    starting = roomy.shell("cat README > copy", "--worktree", *there)
    cancelled = small.shell("touch never", *there)
    roomy.wait_for(cancelled, state="TASK_STATE_STARTING")
    roomy("cancel", cancelled)
    roomy.wait_for(cancelled, state="TASK_STATE_CANCELLED")
    roomy("pause", paused)
    wait_until(done.exists)
    assert_all_rest(small)
    assert [roomy.task(id)["state"] for id in (saving, starting)] == [
        RUNNING,
        "TASK_STATE_STARTING",
    ]
    small.disk.free()

    roomy.wait_for(paused, state="TASK_STATE_PAUSED")
    roomy("resume", paused)
    (small.work / "free").touch()
    settle(roomy, saving, paused, starting, runner=small)
    roomy("merge", saving)
    roomy("merge", starting)
    assert [git(repo, "show", f"main:{name}") for name in ("made.txt", "copy")] == ["kept", "hello"]
    assert not (small.work / "never").exists()


@EITHER_KIND
def test_a_server_whose_disk_is_full_loses_no_machine_and_no_work(small, roomy, files):
    fleet.listen(small)
    fleet.join(small, roomy, "air")
    make_repository(small.work)
    full, done, there = roomy.work / "full", roomy.work / "done", ("--machine", "air")
    quick = roomy.shell(f"{until(full)}; echo quick", *there)
    travelling = small.shell(f"{until(full)}; seq 90000 > made; touch {done}", "--worktree", *there)
    for id in (quick, travelling):
        small.wait_for(id, state=RUNNING)

    small.disk.fill(files=files)
    full.touch()
    wait_until(done.exists)
    assert_all_rest(small)
    roomy.kill("runner")
    roomy("up", "-d")  # Its hello cannot be recorded.
    assert_all_rest(small)
    small.disk.free()

    settle(small, quick, travelling, runner=roomy)
    assert output(small, quick) == "quick\n"
    small("merge", travelling)
    assert (small.work / "made").read_text() == lines(90000)


def test_an_agent_that_says_too_much_meanwhile_waits_and_loses_nothing(small):
    full, done = small.work / "full", small.work / "done"
    steps = "".join(f"run seq {n}00000 {n}99999\n" for n in range(10, 24))  # 800 kB each.
    id = agent(small.up(), f"wait {full}\n{steps}run touch {done}")
    small.wait_for(id, state=RUNNING)

    small.disk.fill()
    full.touch()
    wait_until(lambda: any(small.home.glob("spool/*/items.held")))
    time.sleep(5)
    assert not done.exists()
    small.disk.free()

    settle(small, id)
    assert [small.json("find", f"{n}54321")["total"] for n in (10, 17, 23)] == [1, 1, 1]


@EITHER_KIND
def test_items_that_went_with_the_runner_are_said_to_be_missing(small, files):
    full = small.work / "full"
    id = agent(small.up(), f"wait {full}\nstream 300 0\nwait never")
    small.wait_for(id, state=RUNNING)
    small.disk.fill(files=files)
    full.touch()
    wait_until(lambda: any(small.home.glob("spool/*/items.held")))

    small.kill("runner")
    small.disk.free()
    small.up()("wait", id)

    wait_until(lambda: "left out here: the disk was full" in small("logs", id).stdout)


@pytest.mark.parametrize("messages", [[], ["say " + "long " * 2000]], ids=["end", "message"])
def test_an_agent_neither_ends_nor_takes_a_message_while_items_are_held(roomy, small, messages):
    fleet.listen(roomy)
    fleet.join(roomy, small, "air")
    full, done = small.work / "full", small.work / "done"
    id = agent(small, f"wait {full}\nstream 300 0\nrun touch {done}", "--machine", "air")
    roomy.wait_for(id, state=RUNNING)
    for message in messages:
        roomy("send", id, message)

    small.disk.fill(files=True)
    full.touch()
    wait_until(done.exists)
    assert_all_rest(small)
    task = roomy.task(id)
    assert (task["state"], task["queuedMessageCount"]) == (RUNNING, len(messages))
    small.kill("runner")
    small.disk.free()
    small("up", "-d")

    roomy("wait", id)
    assert [text for text in texts(roomy, id, "user") if text in messages] == messages


@EITHER_KIND
def test_down_ends_what_fills_the_disk_and_up_asks_for_space(small, files):
    full = small.work / "full"
    id = small.up().shell(f"echo ran >> ledger; {until(full)}; seq 9000; touch done; sleep 600")
    small.wait_for(id, state=RUNNING)
    small.disk.fill(files=files)
    full.touch()
    wait_until((small.work / "done").exists)

    small("down", "--force")

    wait_until(lambda: not small.processes())
    small.disk.fill(files=files)
    assert FULL.search(small.refusal("up", "-d", "--port", 0, "--http-port", 0))
    assert not small.processes()
    small.disk.free()
    small.up().wait_for(id, state="TASK_STATE_CANCELLED")
    wait_until(lambda: not any(small.home.glob("spool/*")))
    assert output(small, id) == lines(9000) or "left out here" in small("logs", id).stdout
    assert (small.work / "ledger").read_text() == "ran\n"


def test_desktops_go_on_and_one_that_was_starting_starts_afterwards(small):
    for name in ("openbox", "xterm", "xprop"):
        (small.bin / name).symlink_to(require_program(name))
    server, slow = small.bin / layout.X_SERVERS[0], small.work / "slow"
    server.write_text(
        f"#!/bin/sh\n[ -e {slow} ] && touch {slow}.met; while [ -e {slow} ]; do sleep 0.05; done\n"
        f'exec {require_program(layout.X_SERVERS[0])} "$@"\n'
    )
    server.chmod(0o755)
    with removing_desktops(small.up()):
        small("desktop", "create", "old")
        once(small, "RUNNING")
        slow.touch()
        with small.http() as http:  # The command would wait until it runs.
            http.post("/v1/desktops", json={"name": "new"}).raise_for_status()
        wait_until(slow.with_suffix(".met").exists)

        try:
            small.disk.fill(files=True)
            slow.unlink()
            small("desktop", "screenshot", "old", "-o", small.work / "old.png")
            assert_all_rest(small)
        finally:
            small.disk.free()

        once(small, "RUNNING", "RUNNING")
