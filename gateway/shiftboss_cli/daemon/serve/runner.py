"""The runner's process, which also runs the load sampler."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.processes import END_RUNS_SIGNAL
from shiftboss_cli.daemon.serve.connection_status import track_connection_status
from shiftboss_cli.daemon.serve.histories import auto_importer
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_cli.daemon.serve.restarting import Restart
from shiftboss_cli.daemon.supervision import scopes
from shiftboss_common.loops import Loop, in_background
from shiftboss_load.capabilities import detect_capabilities
from shiftboss_load.probes import usable_cores
from shiftboss_load.sampler import Sampler
from shiftboss_runner.connection.status import ServerClock, StreamStatus
from shiftboss_runner.keeper import cgroups
from shiftboss_runner.runner import Runner, open_runner


@contextlib.asynccontextmanager
async def serve_runner(process: Process, restart: Restart) -> AsyncIterator[None]:
    config, contact = process.config, StreamStatus()
    clock = ServerClock(contact)
    if config.machine.cgroups:
        scopes.delegate_memory(cgroups.own()["unified"])
    async with open_runner(
        process.home,
        config.machine,
        config.agents,
        clock,
        scheduler=process.machine_link("scheduler"),
        chat=process.machine_link("chat"),
        inherited=USER_ENVIRONMENT,
        cores=usable_cores(),
        detected=detect_capabilities(),
        sandbox=config.sandbox,
        contact=contact,
        ask_for_restart=restart.request_restart,
    ) as runner:
        sampler = Sampler(
            process.machine_link("load"),
            config.load,
            clock,
            capabilities=runner.capabilities,
            task_roots=runner.task_roots,
            disk_paths=runner.disk_paths,
            run_ended=runner.run_ended,
        )
        loops: list[Loop] = [sampler.run, auto_importer(process, clock).run]
        loops.append(partial(_restart_between_turns, runner, restart))
        if process.server:
            loops.append(partial(track_connection_status, process, process.server, contact))
        process.announce()
        async with in_background(*loops):
            yield
        await runner.leave(end_all=await process.stop_signal() == END_RUNS_SIGNAL)


async def _restart_between_turns(runner: Runner, restart: Restart) -> None:
    def go_on_waiting(tasks: list[str]) -> bool:
        restart.note_waiting(tasks)
        return bool((order := restart.order) and not order.now)

    while True:
        await restart.ordered()
        if await restart.passes_start_check():
            waited = await runner.wind_down(go_on_waiting)
            # Waiting can take hours, in which the program or config.toml may change, so check
            # again.
            if await restart.passes_start_check() if waited else restart.order:
                restart.begin()
                return
        runner.carry_on()
