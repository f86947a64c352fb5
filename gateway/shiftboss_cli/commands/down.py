import json
import time
from functools import partial
from typing import Any

import click
import grpc

from shiftboss.desktops.v1 import desktops_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_NEEDS_INPUT, Task
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.processes import (
    END_RUNS_SIGNAL,
    PARTS,
    RUNNER,
    SERVER,
    SUPERVISOR,
    holder,
)
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts.task_states import is_merge_check
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import listing

_TIMEOUT_SECONDS = 2
_REMOVAL_SECONDS = 20
_POLL_SECONDS = 0.05
_UP = [desktops_pb2.DesktopState.Value(f"DESKTOP_STATE_{s}") for s in ("STARTING", "RUNNING")]
_GOING = (desktops_pb2.DESKTOP_STATE_STOPPING, desktops_pb2.DESKTOP_STATE_DELETING)


@subcommand("down", "shiftboss down", "shiftboss down --force")
@click.option("--force", is_flag=True, help="End the running tasks first, with their desktops.")
@pass_client
def command(client: Client, force: bool) -> None:
    """Stop Shiftboss. Queued tasks and open requests wait for the next `up`."""
    home = client.home
    was_up = any(holder(home, name) for name in (RUNNER, SERVER, *PARTS, SUPERVISOR))
    running = processes.running_tasks(home)
    # A joined machine's server stays up, and so do its approval requests.
    is_server = was_up and not home.membership.exists()
    asking = [t.id for t in _listed(client, states=[TASK_STATE_NEEDS_INPUT])] if is_server else []
    # Stop the runner first, while the services can still receive its reports.
    if force:
        processes.stop_supervisor(home)
        processes.stop(home, RUNNER, END_RUNS_SIGNAL)
    elif running:
        raise _refusal(client, running, asking)
    else:
        processes.stop(home, RUNNER)
        if just_started := processes.running_tasks(home):
            processes.start_if_missing(home, RUNNER)
            raise _refusal(client, just_started, asking)
        processes.stop_supervisor(home)
        processes.stop(home, RUNNER)  # The supervisor may have been restarting the runner.
    desktops = _desktops_left(client, ended=running) if was_up and not client.remote else []
    for name in (SERVER, *PARTS):
        processes.stop(home, name)
    if force and processes.running_tasks(home):
        # The tasks' runner had died, and only a runner can end them and record the result. Start
        # one only now: with the scheduler up, it would have been given queued tasks.
        processes.start_if_missing(home, RUNNER)
        processes.stop(home, RUNNER, END_RUNS_SIGNAL)
    # A process that started meanwhile has started a new supervisor.
    processes.stop_supervisor(home)
    if home.endpoints.exists():
        processes.prune_endpoints(home)

    if wants_json():
        click.echo(json.dumps({"endedTasks": running, "runningDesktops": desktops}))
    elif running:
        remark(f"Ended {tasks_named(running)}. Shiftboss is down.")
    else:
        remark("Shiftboss is down." if was_up else f"Shiftboss was not running in {home.path}.")
    if desktops and not wants_json():
        remark(
            f"Desktops go on running: {listing(desktops)}. To stop one, run `shiftboss up -d` and"
            f" `shiftboss desktop stop {desktops[0]}`."
        )
    if kept := [id for id in asking if id not in running]:
        remark(f"What {tasks_named(kept)} asked can be answered after the next `shiftboss up`.")


def _listed(client: Client, **filters: Any) -> list[Task]:
    """Return a page of tasks. Ignore errors, so that a broken server can be stopped."""
    request = ListTasksRequest(**filters)
    try:
        return [*client.scheduler.ListTasks(request, timeout=_TIMEOUT_SECONDS).tasks]
    except (grpc.RpcError, ShiftbossError, OSError):
        return []


def _desktops_left(client: Client, ended: list[str]) -> list[str]:
    """Wait for the ended tasks' desktops to be removed, and return the names of those still up."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while True:
        try:
            call = partial(client.desktops.ListDesktops, timeout=_TIMEOUT_SECONDS)
            found = [d for p in pages(call, desktops_pb2.ListDesktopsRequest()) for d in p.desktops]
        except (grpc.RpcError, ShiftbossError, OSError):
            return []
        # A desktop with a state message is blocked, for example because its engine is down.
        going = [d for d in found if d.task in ended or d.state in _GOING]
        if all(d.state_message for d in going) or time.monotonic() > deadline:
            return [d.name for d in found if d.state in _UP]
        time.sleep(_POLL_SECONDS)


def _refusal(client: Client, running: list[str], asking: list[str]) -> FailedPrecondition:
    stuck = [id for id in running if id in asking]
    first = f"answer {tasks_named(stuck)} with `shiftboss approve` and " if stuck else ""
    checks = {task.id for task in _listed(client, ids=running) if is_merge_check(task)}
    names = [id + " (the merge queue's check)" * (id in checks) for id in running]
    return FailedPrecondition(
        f"Shiftboss is still running {tasks_named(names)}; {first}use `shiftboss wait` first,"
        " or end what runs with `shiftboss down --force`."
    )
