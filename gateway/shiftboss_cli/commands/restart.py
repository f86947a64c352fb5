import contextlib
import json
import os
import sys
import time

import click

from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.daemon import joined, processes, startup
from shiftboss_cli.daemon.processes import PARTS, RUNNER, SERVER, holder, label
from shiftboss_cli.daemon.restarts import RESTART_SIGNAL, Order, Progress, Stage
from shiftboss_cli.daemon.supervision import records
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_client import Client
from shiftboss_common.disks import disk_full, is_full
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity

_ACKNOWLEDGE_SECONDS = 30
_POLL_SECONDS = 0.02


@subcommand("restart", "shiftboss restart", "shiftboss restart -d", "shiftboss restart --now")
@click.option("-d", "--detach", is_flag=True, help="Return, and leave the runner to wait.")
@click.option("--now", is_flag=True, help="Break off the agents' turns. They are resumed.")
@pass_client
def command(client: Client, detach: bool, now: bool) -> None:
    """Apply an upgrade or new settings, and leave the tasks running.

    The server restarts at once, and this machine's runner when its agents have ended their turns.
    If the new version could not start, nothing is stopped.
    """
    home = client.home
    if not (running := _running(home)):
        raise FailedPrecondition(
            f"Shiftboss is not running in {home.path}; start it with `shiftboss up -d`."
        )
    for name in running:  # Fail before restarting any process if one cannot be signalled.
        processes.holder_to_signal(home, name)
    if is_full(home.path):
        raise disk_full(home.path)
    in_task = _is_inside_a_task(home)
    order, waiting_for = Order(sys.executable, now), []
    for name in (name for name in running if name != RUNNER):
        _restart(home, name, order, detach=False)
    # Start nothing from inside a task, since those processes would end with the task.
    started = [] if in_task or client.membership else _start_missing_parts(client)
    if RUNNER in running:
        # Inside a task, do not wait: the runner waits for that task's turn, so both would hang.
        waiting_for = _restart(home, RUNNER, order, detach=detach or in_task)
    elif not in_task:
        started.append(_start(home, RUNNER))

    if server := client.membership:
        if not waiting_for:
            joined.await_connection(home, server)
    else:
        startup.await_runner(client)
        startup.report_problems(client)
    if wants_json():
        restarted = [name for name in running if name != RUNNER or not waiting_for]
        facts = {"restarted": restarted, "started": started, "waitingForTasks": waiting_for}
        click.echo(json.dumps(facts))


def _running(home: Home) -> list[str]:
    server = holder(home, SERVER)
    apart = [part for part in PARTS if holder(home, part) not in (None, server)]
    return [*apart, *(name for name in (SERVER, RUNNER) if holder(home, name))]


def _start_missing_parts(client: Client) -> list[str]:
    missing = processes.unclaimed(client.home, client.apart)
    names = [SERVER] if missing and not holder(client.home, SERVER) else missing
    return [_start(client.home, name) for name in names]


def _start(home: Home, name: str) -> str:
    processes.start_if_missing(home, name, records.arguments_of(home, name) or ())
    remark(f"Started the {label(name)}, which was not running.")
    return name


def _restart(home: Home, name: str, order: Order, *, detach: bool) -> list[str]:
    """Restart one process. With `detach`, return the ids of the tasks that it still waits for."""
    process = processes.holder_to_signal(home, name)
    pid = process.pid if process else None
    order.write(home, name)
    if process:
        signals.send(process, RESTART_SIGNAL)
    deadline, told = time.monotonic() + _ACKNOWLEDGE_SECONDS, list[str]()
    while True:
        # Check the lock first, since a failing process writes its cause before it exits.
        gone, progress = holder(home, name) != pid or not pid, Progress.read(home, name)
        if progress.stage == Stage.DONE:
            remark(f"Restarted the {label(name)}.")
            return []
        if progress.stage == Stage.PENDING and time.monotonic() > deadline:
            Order.withdraw(home, name)
            raise ShiftbossError(
                f"The {label(name)} (pid {pid}) does not answer; use `shiftboss down` and"
                " `shiftboss up -d`."
            )
        _check(home, name, progress, gone)
        if progress.tasks and progress.tasks != told and not order.now:
            _report_wait(progress.tasks, first=not told, detach=detach)
            told = progress.tasks
            if detach:
                return told
        time.sleep(_POLL_SECONDS)


def _check(home: Home, name: str, progress: Progress, gone: bool) -> None:
    if progress.stage == Stage.REFUSED:
        raise FailedPrecondition(f"The {label(name)} goes on as it was. {progress.cause}")
    if progress.stage == Stage.FAILED:
        raise ShiftbossError(
            f"The {label(name)} stopped, and could not start again. {progress.cause} Then run"
            " `shiftboss up -d`."
        )
    if gone:
        raise ShiftbossError(
            f"The {label(name)} ended before it had restarted; see {home.path / 'logs'}, and start"
            " it with `shiftboss up -d`."
        )


def _report_wait(tasks: list[str], *, first: bool, detach: bool) -> None:
    if not first:
        remark(f"Still waiting for {tasks_named(tasks)}.")
        return
    turn = "its turn" if len(tasks) == 1 else "their turns"
    remark(
        f"The runner waits for {tasks_named(tasks)} to end {turn}, and starts nothing meanwhile."
        f" It then restarts by itself{'' if detach else ', also if you press Ctrl-C'};"
        " `shiftboss restart --now` does not wait."
    )


def _is_inside_a_task(home: Home) -> bool:
    """Return whether this command runs inside one of the home's tasks.

    Both the environment and the parent processes are checked, since an agent may hide the variables
    and a sandbox may hide the parents.
    """
    import psutil

    from shiftboss_runner.keeper.contract import BEGUN, RUN_VARIABLE
    from shiftboss_runner.output.spool import SPOOLS, find_in_spools

    spools, parents = home.path / SPOOLS, {parent.pid for parent in psutil.Process().parents()}
    if (run := os.environ.get(RUN_VARIABLE)) and (spools / run).is_dir():
        return True
    for begun in find_in_spools(home, BEGUN):
        with contextlib.suppress(OSError, ValueError):  # The run has just ended.
            keeper = json.loads(begun.read_bytes())
            identity = keeper.get("identity")  # A keeper of version 0.1.0 records no identity.
            if keeper["pid"] in parents and (
                not identity or ProcessIdentity(*identity).is_running()
            ):
                return True
    return False
