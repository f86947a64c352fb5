"""A scratch Pueue. Its settings are the defaults, but for where it keeps its files and socket."""

import json
import signal
import subprocess
import time

from shiftboss_common.processes import signals
from tests.support import programs
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import Instance

# Pueue writes its whole queue for each task that is added, so a long one is slow to build.
_MOST_ADDED_ONE_BY_ONE = 1000


class Pueue:
    name = "Pueue"

    def __init__(self, folder, *, slots=None, launcher=()):
        tools = programs.installed("pueue").parent
        self._client, self._server = tools / "pueue", tools / "pueued"
        self._slots, self._launcher = slots, launcher
        self._folder, self._socket = folder, folder / "socket"
        places = {
            "pueue_directory": folder / "data",
            "runtime_directory": folder,
            "unix_socket_path": self._socket,
        }
        config = folder / "pueue.yml"
        # Its tasks get the same scratch HOME and PATH, and its processes are found the same way.
        self.instance = Instance(folder)
        self.environment = self.instance.environment | {"PUEUE_CONFIG_PATH": str(config)}
        config.write_text(json.dumps({"shared": places}, default=str))
        self.list_command = [self._client, "status"]

    def __enter__(self):
        self._start()
        if self._slots:
            self._run("parallel", str(self._slots))
        return self

    def __exit__(self, *_):
        self._stop()

    def add(self, command):
        """Queue a task, and return the moment at which the client prints its id."""
        arguments = [self._client, "add", "--print-task-id", "--", command]
        with subprocess.Popen(
            arguments, cwd=self._folder, env=self.environment, stdout=subprocess.PIPE
        ) as client:
            answer = client.stdout.readline()
            answered = time.perf_counter()
        assert answer.strip().isdigit(), answer
        return answered

    def add_many(self, command, count):
        """Queue tasks behind the hold, in place of the finished ones, which would slow it."""
        self._run("clean")
        if count <= _MOST_ADDED_ONE_BY_ONE:
            for _ in range(count):
                self.add(command)
            return
        self.add(command)
        self._stop()
        file = self._folder / "data/state.json"
        state = json.loads(file.read_text())
        (task,) = state["tasks"].values()
        state["tasks"] = {str(id): task | {"id": id} for id in range(count)}
        file.write_text(json.dumps(state))
        self._start()

    def hold(self):
        self._run("pause")

    def release(self):
        self._run("start")

    def unfinished(self):
        return sum("Done" not in status for status in self._statuses())

    def failed(self):
        done = [status["Done"] for status in self._statuses() if "Done" in status]
        return sum(end["result"] != "Success" for end in done)

    def _statuses(self):
        tasks = json.loads(self._run("status", "--json").stdout)["tasks"]
        return [task["status"] for task in tasks.values()]

    def _start(self):
        with (self._folder / "log").open("a") as log:
            self._daemon = subprocess.Popen(
                [*self._launcher, self._server], env=self.environment, stdout=log, stderr=log
            )
        wait_until(lambda: self._daemon.poll() is not None or self._answers())
        assert self._daemon.poll() is None, (self._folder / "log").read_text()

    def _answers(self):
        return self._socket.exists() and self._run("group", check=False).returncode == 0

    def _stop(self):
        self._run("shutdown", check=False)  # Unlike a signal, this ends its tasks too.
        try:
            self._daemon.wait(PATIENCE_SECONDS)
        finally:
            signals.send(self._daemon, signal.SIGKILL)

    def _run(self, *arguments, check=True):
        command = [self._client, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, check=check)
