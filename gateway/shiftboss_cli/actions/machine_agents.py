"""Waits until the scheduler has heard of a change to this machine's agents."""

import contextlib
import time

import grpc

from shiftboss.scheduler.v1.machines_pb2 import GetMachineRequest
from shiftboss_cli.client.client import Client
from shiftboss_cli.daemon.processes import holder
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_common.errors import Unavailable

_POLL_SECONDS = 0.1
_SPARE_SECONDS = 10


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
