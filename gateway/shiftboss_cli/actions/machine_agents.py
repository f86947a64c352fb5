"""Keeps a change to this machine's agents in step with the scheduler."""

import contextlib
import time
from collections.abc import Collection

import grpc

from shiftboss.scheduler.v1.machines_pb2 import GetMachineRequest
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss_cli.daemon.processes import holder
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_client import Client
from shiftboss_client.tasks import list_tasks
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition, Unavailable
from shiftboss_common.text.plain import listing

_POLL_SECONDS = 0.1
_SPARE_SECONDS = 10


def check_no_tasks(client: Client, what: str, names: Collection[str]) -> None:
    """Raise if unfinished tasks may need one of these agents on this machine."""
    if not holder(client.home, "runner"):  # Then no agent runs, and a task that needs it waits.
        return
    tasks = list_tasks(client, ListTasksRequest(show_orchestrators=True))
    here = ("", load_config(client.home).machine.name)
    unfinished = (task for task in tasks if task.state not in ENDED and task.machine in here)
    if ids := [task.id for task in unfinished if task.agent in names or task.reviewer in names]:
        raise FailedPrecondition(
            f"{what} has unfinished tasks ({listing(ids[:20])}); wait for them, or run"
            f" `shiftboss cancel {' '.join(ids[:20])}`."
        )


def wait_until_known(client: Client, name: str, *, present: bool = True) -> None:
    """Return once the scheduler lists an agent of this machine, or has stopped listing it.

    A runner looks for agents at each reading of the load. One that is down or disconnected reports
    them when it connects, so there is nothing to wait for.
    """
    if not holder(client.home, "runner"):
        return
    config = load_config(client.home)
    deadline = time.monotonic() + config.load.sample_interval.total_seconds() + _SPARE_SECONDS
    request = GetMachineRequest(name=config.machine.name)
    with contextlib.suppress(grpc.RpcError, Unavailable):
        while time.monotonic() < deadline:
            machine = client.machines.GetMachine(request, timeout=_SPARE_SECONDS)
            if (name in machine.agents) == present or not machine.connected:
                return
            time.sleep(_POLL_SECONDS)
