"""A whole Shiftboss in processes of its own, driven through its command line as a user would."""

import atexit
import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil

from shiftboss_cli.daemon import processes
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from tests.support import new_databases
from tests.support.checks import PATIENCE_SECONDS, wait_until

PROGRAM = Path(sys.executable).with_name("shiftboss")
# The only programs that tasks find on their PATH.
TOOLS = "bash cat env git head mkfifo printf rm seq setsid sh sleep touch tr true yes".split()  # noqa: SIM905


class Instance:
    """A Shiftboss with a scratch HOME and PATH, so it finds no real agent, log-in or history."""

    def __init__(self, folder, program=PROGRAM, *, sandboxed=False):
        self.program = program
        # Off for the many tests that steer or watch an agent through files outside its directory.
        self.sandboxed = sandboxed
        self.home = folder / "shiftboss"
        self.work = folder / "work"
        self.bin = folder / "bin"
        for path in (self.home, self.work, self.bin, folder / "user"):
            path.mkdir(parents=True, exist_ok=True)
        for tool in TOOLS:
            if (found := shutil.which(tool, path=os.defpath)) and not (self.bin / tool).exists():
                (self.bin / tool).symlink_to(found)
        self.environment = {
            "SHIFTBOSS_HOME": str(self.home),
            "HOME": str(folder / "user"),
            "PATH": str(self.bin),
            "LANG": "C.UTF-8",
        }
        self._started = []
        self.configure()

    def launch_through(self, launcher):
        """Prefix every later command with `launcher`."""
        command = shlex.join(map(str, [*launcher, self.program]))
        self.program = self.bin.with_name("launch")
        self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o755)

    def configure(self, text="", *, load="enabled = false", machine=""):
        """Write config.toml. The gate is off unless `load` says otherwise."""
        sandbox = "" if self.sandboxed else "[sandbox]\nenabled = false\n"
        (self.home / "config.toml").write_text(
            f'{sandbox}[load]\n{load}\n[machine]\nname = "laptop"\n{machine}\n{text}'
        )

    def __call__(self, *arguments, status=0, **options):
        """Run a command, and check its exit status unless that is None."""
        options = {"cwd": self.work, "env": self.environment, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            timeout=2 * PATIENCE_SECONDS,
            check=False,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"{done.stderr}\n{self.logs()}"
        return done

    def background(self, *arguments, **options):
        """Start a command in the background. It is killed when the instance is closed."""
        options = {"cwd": self.work, "env": self.environment, "encoding": "utf-8", **options}
        process = subprocess.Popen([self.program, *map(str, arguments)], **options)
        self._started.append(process)
        return process

    def up(self, *, migrated=True):
        """Start it. Without `migrated`, or with another installation, it makes its databases."""
        if migrated and self.program == PROGRAM:
            new_databases.provide(Home(self.home), *new_databases.SERVICES)
        self("up", "-d", "--port", 0, "--http-port", 0)
        return self

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def shell(self, command, *options):
        """Queue a shell task, and return its id."""
        return self("run", "-a", "shell", *options, command).stdout.strip()

    def task(self, id):
        return self.json("show", id)

    def wait_for(self, id, **fields):
        """Return the task once it has these values, as in `state="TASK_STATE_RUNNING"`."""
        return wait_until(lambda: fields.items() <= (task := self.task(id)).items() and task)

    @property
    def endpoints(self):
        return json.loads((self.home / "endpoints.json").read_text())

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def http(self):
        return httpx2.Client(
            base_url=self.endpoints["http"],
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        )

    def running(self, name):
        """Return the identity of one of the home's processes, or None while it is down."""
        return processes.holder_to_signal(Home(self.home), name)

    def crash(self, name, number=signal.SIGKILL):
        """Signal one of the home's processes, and wait until it has gone. It may be restarted."""
        process = self.running(name)
        assert process and signals.send(process, number), f"the {name} is not running"
        wait_until(lambda: not process.is_running())

    def kill(self, name, number=signal.SIGKILL):
        """Like `crash`, but stop the supervisor first, so that the process is not restarted."""
        processes.stop_supervisor(Home(self.home))
        self.crash(name, number)

    def serve(self, *names):
        """Start each part in a process of its own, and return once all of them serve."""
        (self.home / "logs").mkdir(exist_ok=True)
        started = []
        for name in names:
            with (self.home / "logs" / f"{name}.log").open("a") as log:
                started.append(
                    self.background("serve", name, "--json", stdout=subprocess.PIPE, stderr=log)
                )
        for process in started:
            assert process.stdout.readline(), self.logs()

    def held(self, name):
        """Queue a task that prints "NAME began", and "NAME ended" once `release` is called."""
        os.mkfifo(self.work / name)
        return self.shell(f"printf '%s began\\n' {name}; cat {name}; printf '%s ended\\n' {name}")

    def release(self, name):
        (self.work / name).write_text("")

    def refusal(self, *arguments, status=1, **options):
        """Run a command that must fail with one line, and return that line."""
        done = self(*arguments, status=status, **options)
        assert done.stdout == ""
        # A usage error prints the usage first.
        [line] = done.stderr.splitlines()[-1 if status == 2 else 0 :]
        assert line.startswith("Error: ") and line.endswith((".", "?")), line
        return line

    def processes(self):
        """Return every live process that was started for this home, its tasks' included."""
        home = self.environment["SHIFTBOSS_HOME"]
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SHIFTBOSS_HOME") == home
            and not is_gone(process)
        ]

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.home.glob("logs/*.log")))

    def close(self):
        self("down", "--force", status=None)
        for process in self._started:
            with process:  # Closes its pipes, if a test has not read them to their end.
                signals.send(process, signal.SIGKILL)


def is_gone(process):
    """Tell whether a process, or the one with this pid, has ended."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


# Below the ephemeral port range, or a server that binds port 0 could take one of these ports.
_PORTS = itertools.count(20_000)


def free_ports(count):
    """Return loopback ports that nothing listens on, and that no other test process is given."""
    ports = []
    while len(ports) < count:
        port = next(_PORTS)
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_free:
            # Binding the same UDP port reserves the number, even while its TCP server is down.
            claim = unless_free.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(unless_free.pop_all().close)
            ports.append(port)
    return ports


# Thresholds under [load] that a busy test machine cannot reach. Only the disk's keeps its default.
CALM_LOAD = """
sample_interval = "50ms"
amber_load_per_core = 9000
red_load_per_core = 9999
amber_cpu_pressure = 101
red_cpu_pressure = 101
amber_memory_pressure = 101
red_memory_pressure_full = 101
amber_available_percent = 0
red_available_percent = 0
"""
