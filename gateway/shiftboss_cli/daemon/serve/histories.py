"""Lets a runner import its machine's histories, by running `shiftboss import` as that machine."""

import sys

from shiftboss_chat.histories.auto_import import AutoImporter
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_common.clock import Clock


def auto_importer(process: Process, clock: Clock) -> AutoImporter:
    ours = {
        "SHIFTBOSS_HOME": str(process.home.path),
        "SHIFTBOSS_TOKEN": process.machine_token,
        "SHIFTBOSS_TOKEN_FILE": "",
    }
    command = [sys.executable, "-P", "-m", "shiftboss_cli", "import"]
    return AutoImporter(
        process.machine_link("chat"), clock, command, USER_ENVIRONMENT | ours, process.home
    )
