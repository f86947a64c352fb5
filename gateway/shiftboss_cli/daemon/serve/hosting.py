"""Runs one named process of a home until it is signalled."""

import asyncio
import contextlib
from collections.abc import Callable

from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.membership import ConnectionStatus, check_standalone
from shiftboss_cli.daemon.processes import RUNNER, Flags, claim, prune_endpoints, stop_idle_runner
from shiftboss_cli.daemon.restarts import RESTART_SIGNAL
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_cli.daemon.serve.heap import keep_heap_trimmed, use_one_heap
from shiftboss_cli.daemon.serve.process import open_process
from shiftboss_cli.daemon.serve.restarting import Restart
from shiftboss_cli.daemon.supervision import records
from shiftboss_cli.render.output import remark
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.disks import disk_full, is_full
from shiftboss_common.home import Home
from shiftboss_common.loops import in_background


def host(
    home: Home, name: str, flags: Flags, *, on_ready: Callable[[], None], lock: int | None = None
) -> None:
    """Run the process until it is stopped, or exec the new version on a restart.

    `on_ready` runs in a thread while the process serves, so it may call the process's services.
    `lock` is the lock descriptor that was inherited across a restart.
    """
    use_one_heap()
    home.create()
    if name != RUNNER and is_full(home.path):  # A runner is needed even then, to end runs.
        raise disk_full(home.path)
    prune_endpoints(home)
    config = load_config(home)
    if name != RUNNER:
        check_standalone(home)
    detached = processes.is_detached(home, name)

    async def main() -> Restart | None:
        async with open_process(home, config, name) as process:
            restart = Restart(process, flags)
            if name == RUNNER:
                from shiftboss_cli.daemon.serve.runner import serve_runner

                serving, loops = serve_runner(process, restart), []
            else:
                from shiftboss_cli.daemon.serve.server import serve_parts

                serving = serve_parts(process, flags.port, flags.http_port, flags.listen)
                loops = [restart.at_once]
            async with serving:
                if detached:
                    await asyncio.to_thread(_register_with_supervisor, home, name, flags)
                restart.note_serving()
                await asyncio.to_thread(on_ready)
                async with in_background(keep_heap_trimmed, *loops):
                    restarting = await process.stop_signal() == RESTART_SIGNAL
                if flags.owns_runner and not restarting:
                    await asyncio.to_thread(_stop_runner_if_idle, home)
        return restart if restarting else None

    with claim(home, name, lock) as held:
        if not detached and lock is None:
            records.remove(home, name)  # Any record is from an earlier background process.
        try:
            restart = asyncio.run(main())
        except ExceptionGroup as group:
            # Unwrap a task group's single error, so that the command can print it as one line.
            error: Exception = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        if restart and (order := restart.order):
            ConnectionStatus.forget(home)
            restart.exec_new_version(order, held)


def _register_with_supervisor(home: Home, name: str, flags: Flags) -> None:
    """Write the supervision record, and start the supervisor with this process's environment."""
    records.write(home, name, flags.as_bound(name, Endpoints.read(home)).arguments())
    with contextlib.suppress(OSError):  # A runner must start on a full disk too.
        processes.start_supervisor(home)


def _stop_runner_if_idle(home: Home) -> None:
    remark(
        "Shiftboss is down."
        if stop_idle_runner(home)
        else "The server has stopped, and the running tasks go on; `shiftboss up` picks them up,"
        " and `shiftboss down --force` ends them."
    )
