"""Tests with a real `systemd --user`, which test_service.py runs inside tests/support/box.sh."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity
from shiftboss_desktops.providers.guest import layout
from tests.support import fleet, scripted_agent
from tests.support.checks import require_program, wait_until
from tests.support.instance import Instance, is_gone

pytestmark = pytest.mark.timeout(600)

CGROUPS = Path("/sys/fs/cgroup")
LINGERING = Path("/var/lib/systemd/linger")
RUNNING = "TASK_STATE_RUNNING"
SETTINGS = (
    "[server]\nport = 0\nhttp_port = 0\n"
    f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
)
ODD = """a b 100%h $HOME "it's" back\\slash é"""


@pytest.fixture(scope="module", autouse=True)
def box():
    """Make the box look booted, with only the cgroups of version 2 and no unit of this machine."""
    assert "--inside" in psutil.Process(1).cmdline(), "run this only through test_service.py"
    subprocess.run(["mount", "-t", "cgroup2", "cgroup2", CGROUPS], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/etc/systemd"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", LINGERING.parent], check=True)
    Path("/run/systemd/system").mkdir(parents=True)


class UserManager:
    def __init__(self, folder):
        runtime = Path(tempfile.mkdtemp(dir="/run"))
        self._cgroup = CGROUPS / runtime.name / "user@0.service"
        self._cgroup.mkdir(parents=True)
        self._log = folder / "systemd.log"
        self.environment = {"HOME": str(folder / "user"), "XDG_RUNTIME_DIR": str(runtime)}
        self.log_in()

    def log_in(self):
        program = Path(shutil.which("systemctl")).parents[1] / "lib/systemd/systemd"
        enter = f'echo $$ >{self._cgroup}/cgroup.procs && exec "$@"'
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", enter, "sh", program, "--user", "--log-target=console"],
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: self("is-system-running", check=False) in ("running", "degraded"))
        self("start", "dbus.socket")  # systemd-run reaches the manager only through the bus.

    def log_out(self):
        signals.send(self._process, signal.SIGTERM)
        self._process.wait()

    def __call__(self, *arguments, check=True):
        command = [shutil.which("systemctl"), "--user", *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr + self._log.read_text()
        return done.stdout.strip()

    def show(self, unit, name):
        return self("show", "--value", f"--property={name}", unit)

    def adopt(self, boss):
        boss.environment |= self.environment
        boss.configure(SETTINGS)
        for program in ("systemctl", "systemd-run"):
            (boss.bin / program).symlink_to(shutil.which(program))
        return boss

    def main_process(self, unit):
        """MainPID is 0 while a unit is down, which as a pid would mean our own process group."""
        pid = wait_until(lambda: int(self.show(unit, "MainPID")))
        return ProcessIdentity.of(pid)

    def open_terminal(self, boss):
        """Run `up -d` in a scope that stays, as a terminal's does. Return the scope's name."""
        scope = ["--user", "--scope", "--unit=terminal"]
        script = 'sleep 600 >/dev/null 2>&1 & exec "$0" up -d'
        command = [shutil.which("systemd-run"), *scope, "/bin/sh", "-c", script, boss.program]
        subprocess.run(command, env=boss.environment, check=True)
        return "terminal.scope"


@pytest.fixture
def systemd(tmp_path):
    manager = UserManager(tmp_path)
    yield manager

    manager.log_out()


@pytest.fixture
def other(systemd, tmp_path):
    with contextlib.closing(Instance(tmp_path / ODD)) as instance:
        yield systemd.adopt(instance)


def install(boss):
    return boss.json("service", "install")["name"]


def pid_of(boss, name):
    with contextlib.suppress(FileNotFoundError):
        return boss.endpoints["pids"].get(name)


@contextlib.contextmanager
def replacing(boss, name):
    before = pid_of(boss, name)
    yield
    wait_until(lambda: pid_of(boss, name) not in (before, None))


def cgroup_of(process):
    lines = Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()
    return next(CGROUPS / line.removeprefix("0::/") for line in lines if line.startswith("0::"))


def at_work(boss):
    agent = boss("run", "-a", "scripted", "--access", "full", "wait go").stdout.strip()
    tasks = [agent, boss.held("job")]
    for id in tasks:
        boss.wait_for(id, state=RUNNING)
    return tasks


def assert_untouched(boss, tasks):
    (boss.work / "go").touch()
    boss.release("job")
    assert [task["runCount"] for task in boss.json("wait", *tasks)["tasks"]] == [1, 1]


def test_no_kind_of_restart_touches_a_command_an_agent_or_a_desktop(systemd, boss):
    for name in (layout.X_SERVERS[0], "openbox", "xterm", "xprop"):
        (boss.bin / name).symlink_to(require_program(name))
    unit = install(systemd.adopt(boss))
    boss("desktop", "create", "desk")
    wait_until(lambda: "running" in boss("desktop", "ls").stdout)
    tasks, address = at_work(boss), boss.endpoints["grpc"]
    [screen] = [p for p in psutil.process_iter() if p.name() in layout.X_SERVERS]
    [cat] = wait_until(lambda: [p for p in boss.processes() if p.name() == "cat"])
    wait_until(lambda: cgroup_of(cat).match(f"shiftboss-runner-*.scope/shiftboss-{tasks[1]}-*"))
    assert systemd.show(unit, "OOMPolicy") == "continue"

    with replacing(boss, "server"):
        systemd("restart", unit)
    with replacing(boss, "server"):
        boss.crash("server")
    signals.send(systemd.main_process(unit), signal.SIGKILL)
    wait_until(lambda: systemd.show(unit, "NRestarts") == "1")
    systemd("reload", unit)
    assert boss.json("restart", "-d")["waitingForTasks"] == tasks[:1]

    assert_untouched(boss, tasks)
    assert boss.endpoints["grpc"] == address
    assert systemd.show(unit, "ActiveState") == "active"
    boss("wait", boss.shell("true"))
    command = boss.held("again")
    boss.wait_for(command, state=RUNNING)
    with replacing(boss, "runner"):
        boss.crash("runner")
    boss.release("again")
    assert boss.json("wait", command)["tasks"][0]["runCount"] == 1
    assert not is_gone(screen) and "running" in boss("desktop", "ls").stdout
    boss("desktop", "rm", "desk")
    wait_until(lambda: is_gone(screen))


def test_down_is_not_undone_and_the_next_log_in_starts_it(systemd, boss):
    said = systemd.adopt(boss)("service", "install", "--json")
    unit = json.loads(said.stdout)["name"]
    assert "loginctl enable-linger" in said.stderr
    at_work(boss)
    assert "still running" in boss.refusal("down")
    assert systemd.show(unit, "ActiveState") == "active"

    boss("down", "--force")

    # A unit that is to be restarted is "activating".
    wait_until(lambda: systemd.show(unit, "ActiveState") == "inactive")
    wait_until(lambda: not boss.processes())
    systemd.log_out()
    with replacing(boss, "runner"):
        systemd.log_in()
    systemd("stop", unit)
    wait_until(lambda: not boss.processes())


def test_two_homes_odd_paths_a_failed_start_and_uninstalling(systemd, boss, other):
    # With this Python, `python -m` sees the odd path as its own.
    (venv := other.home.parent / "venv").symlink_to(sys.prefix)
    other.program = other.bin / "shiftboss"
    other.program.write_text('#!/bin/sh\nexec "$PYTHON" -m shiftboss_cli "$@"\n')
    other.program.chmod(0o755)
    other.environment |= {"PYTHON": str(venv / "bin/python"), "OPENAI_API_KEY": "sk-secret"}
    first = install(systemd.adopt(boss))
    other.configure(f"[server]\nport = {boss.endpoints['grpc'].rpartition(':')[2]}\n")
    assert "keeps trying" in other.refusal("service", "install")
    other.configure(SETTINGS)

    said = other("service", "install", "--json")

    second = json.loads(said.stdout)
    assert "do not inherit OPENAI_API_KEY" in said.stderr and "sk-secret" not in second["text"]
    verify = [require_program("systemd-analyze"), "--user", "verify", second["path"]]
    verdict = subprocess.run(verify, env=systemd.environment, capture_output=True, text=True)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
    server = psutil.Process(pid_of(other, "server"))
    assert server.cmdline()[0] == other.environment["PYTHON"]
    assert server.environ()["PATH"] == str(other.bin)
    other("wait", other.shell("true"))

    assert "goes on running" in other("service", "uninstall").stderr

    assert systemd("list-unit-files", "--no-legend", "shiftboss*.service").split()[::3] == [first]
    assert systemd.show(first, "ActiveState") == "active"
    assert not is_gone(server)
    with replacing(other, "runner"):
        other.crash("runner")
    assert "running already" in other("service", "install").stderr
    assert pid_of(other, "server") == server.pid
    assert other.running("supervisor") == systemd.main_process(second["name"])


def test_a_joined_machine_keeps_its_agents_and_stays_down_once_removed(systemd, boss, other):
    fleet.listen(other)
    fleet.join(other, systemd.adopt(boss), "air")
    boss("down")
    unit = install(boss)
    tasks, runner = at_work(boss), pid_of(boss, "runner")

    systemd("restart", unit)

    assert_untouched(boss, tasks)
    assert boss.endpoints["pids"] == {"runner": runner}
    other("machines", "remove", "air")
    wait_until(lambda: systemd.show(unit, "ActiveState") == "inactive")


def test_up_leaves_the_terminals_scope_for_delegated_ones(systemd, boss):
    terminal = systemd.open_terminal(systemd.adopt(boss))
    tasks = at_work(boss)
    scope = cgroup_of(boss.running("runner")).parent
    [cat] = wait_until(lambda: [p for p in boss.processes() if p.name() == "cat"])

    assert [systemd.show(scope.name, name) for name in ("Delegate", "OOMPolicy")] == [
        "yes",
        "continue",
    ]
    wait_until(lambda: cgroup_of(cat).parent == scope)
    assert (scope / "cgroup.procs").read_text() == ""  # Or no controller could be handed down.
    systemd("stop", terminal)  # As systemd does after an out-of-memory kill in it.
    assert_untouched(boss, tasks)

    boss("restart")
    assert cgroup_of(boss.running("runner")).parent == scope
    with replacing(boss, "runner"):
        boss.crash("runner")
    assert cgroup_of(boss.running("runner")).match("shiftboss-runner-*.scope/shiftboss.runner")
    boss("wait", boss.shell("true"))
    boss("down")
    wait_until(lambda: not systemd("list-units", "--all", "--no-legend", "shiftboss*"))


def test_from_a_log_in_session_it_takes_a_scope_only_if_the_user_lingers(systemd, boss):
    systemd.adopt(boss)("up", "-d")
    assert cgroup_of(boss.running("runner")) == cgroup_of(psutil.Process())
    boss("down")

    with contextlib.ExitStack() as stack:
        LINGERING.mkdir()
        stack.callback(shutil.rmtree, LINGERING)
        (LINGERING / "root").touch()
        boss("up", "-d")
        assert cgroup_of(boss.running("server")).match("shiftboss-server-*.scope")
        boss("down")

        boss("up", "-d", env=boss.environment | {"XDG_RUNTIME_DIR": str(boss.work)})  # No manager.
        assert cgroup_of(boss.running("runner")) == cgroup_of(psutil.Process())


def test_the_service_takes_over_from_the_supervisor_of_up(systemd, boss):
    unit = install(systemd.adopt(boss))
    boss("down")
    boss("up", "-d")
    before = boss.endpoints

    systemd("start", unit)

    wait_until(lambda: boss.running("supervisor") == systemd.main_process(unit))
    assert (boss.endpoints, systemd.show(unit, "NRestarts")) == (before, "0")
