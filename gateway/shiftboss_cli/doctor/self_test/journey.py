"""Runs the self-test in the current folder and home. Its last line of output is the result."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

from shiftboss.chat.v1.chat_pb2 import ListItemsRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss.scheduler.v1.review_pb2 import MergeTaskRequest
from shiftboss.scheduler.v1.scheduler_pb2 import CreateTaskRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_cli.doctor.self_test import PASSED, agent
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.processes import signals

_AGENT = "stand-in"
_PYTHON = (sys.executable, "-P", "-m")
_WAIT_SECONDS = 60
_POLL_SECONDS = 0.1
_CONFIG = f"""\
server = {{ port = 0, http_port = 0 }}
load.enabled = false
sandbox.enabled = false  # Doctor has a check of its own for that.
machine = {{ name = "self-test", cgroups = false, keep_awake = false }}
agents.{_AGENT}.command = {json.dumps([*_PYTHON, agent.__name__], ensure_ascii=False)}
"""


def _make_repository() -> Path:
    project = Path("project").absolute()
    identity = ("-c", "user.name=Shiftboss", "-c", "user.email=shiftboss@localhost")
    subprocess.run(["git", "init", "-q", project], check=True, stderr=subprocess.DEVNULL)
    commit = ("commit", "-q", "--allow-empty", "-m", "Begin")
    subprocess.run(["git", "-C", project, *identity, *commit], check=True)
    return project


@contextlib.contextmanager
def _serving(part: str) -> Iterator[None]:
    log = Path(f"{part}.log")
    command = [*_PYTHON, "shiftboss_cli", "serve", part, "--json"]
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            assert process.stdout
            if not process.stdout.readline():
                cause = log.read_text(errors="replace").strip().rpartition("\n")[2]
                sys.exit(f"the {part} did not start: {cause}")
            yield
        finally:
            # Its data is temporary, so no clean stop is needed.
            signals.send(process, signal.SIGKILL)


def _wait_until(condition: Callable[[], bool]) -> None:
    """Poll for a condition. Return silently on timeout: the next step then reports the cause."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _run_task(client: Client, project: Path) -> Task:
    def runner_connected() -> bool:
        machines = client.machines.ListMachines(ListMachinesRequest()).machines
        return any(machine.connected for machine in machines)

    _wait_until(runner_connected)
    task = Task(agent=_AGENT, prompt="Write a file.", directory=str(project))
    id = client.scheduler.CreateTask(CreateTaskRequest(task=task)).id
    _wait_until(lambda: get_task(client, id).HasField("end_time"))
    task = get_task(client, id)
    if task.state != TASK_STATE_SUCCEEDED:
        sys.exit(f"a stand-in agent's task did not succeed: {task.end_reason or task.wait_reason}")
    return task


def _check_outcome(client: Client, task: Task, project: Path) -> None:
    if task.usage.output_tokens != agent.OUTPUT_TOKENS:
        sys.exit("a stand-in agent's tokens were not counted")
    items = client.chat.ListItems(ListItemsRequest(conversation_id=task.conversation_id)).items
    if agent.ANSWER not in (item.assistant.text for item in items):
        sys.exit("a stand-in agent's answer was not stored")
    client.reviews.MergeTask(MergeTaskRequest(id=task.id))
    if not (project / agent.FILE).exists():
        sys.exit("a stand-in agent's work is missing after its merge")


def main() -> None:
    client, project = Client(notify=remark), _make_repository()
    client.home.create()
    client.home.config.write_text(_CONFIG, "utf-8")
    with _serving("server"), _serving("runner"):
        try:
            _check_outcome(client, _run_task(client, project), project)
        except grpc.RpcError as error:
            sys.exit(client.explain(error))
    print(PASSED)


if __name__ == "__main__":
    main()
