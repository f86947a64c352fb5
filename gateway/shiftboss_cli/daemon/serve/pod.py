"""The main process of a Kubernetes pod. It imports only the runner, so that runs start quickly."""

import asyncio
import os
import signal
from pathlib import Path

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.serve.logs import LogSettings, log_to_standard_error
from shiftboss_common.contracts.pods import CREDENTIAL_VARIABLE, SETTINGS_FILE
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Remote
from shiftboss_runner.connection.status import ServerClock, StreamStatus
from shiftboss_runner.pod import run_one_task
from shiftboss_runner.runner import open_runner
from shiftboss_runner.settings import PodSettings


def host_run(home: Home) -> bool:
    """Execute the pod's one run. Return False if a signal arrived before the run did."""
    path = Path(os.environ.get(CREDENTIAL_VARIABLE, ""))
    if not (path.is_file() and (server := Remote.read(path))):
        raise FailedPrecondition(
            f"{CREDENTIAL_VARIABLE} names no file; `serve run` is for the pods that a pool makes,"
            " and a pool's template must leave that variable and its volume alone."
        )
    settings = PodSettings.read(path.with_name(SETTINGS_FILE))
    home.create()
    log_to_standard_error(LogSettings())
    try:
        return asyncio.run(_serve(home, server, settings))
    except* FailedPrecondition as refusals:  # The runner's task group wraps it.
        raise refusals.exceptions[0] from None


async def _serve(home: Home, server: Remote, settings: PodSettings) -> bool:
    terminated, contact, link = asyncio.Event(), StreamStatus(), server.link()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, terminated.set)
    try:
        async with open_runner(
            home,
            settings.for_pod_of(server.machine or "the pool"),
            settings.agents,
            ServerClock(contact),
            scheduler=link,
            chat=link,
            inherited={k: v for k, v in USER_ENVIRONMENT.items() if k != CREDENTIAL_VARIABLE},
            cores=1,
            detected=(),
            contact=contact,
            in_pod=True,
        ) as runner:
            return await run_one_task(runner, contact, terminated)
    finally:
        await link.close()
