"""Readiness waits and warnings for the commands that start a home's processes."""

import contextlib
import time
from collections.abc import Callable, Sequence

import grpc

from shiftboss.load.v1.load_pb2 import ListReadingsRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest, Machine
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.processes import holder
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.pools import report_pool_problems
from shiftboss_client import Client
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.contracts.pods import CONNECTING
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.text.plain import listing

_SETTLE_SECONDS = 10
_POLL_SECONDS = 0.02


def await_runner(client: Client) -> None:
    """Wait for the runner and its first load reading, so that a new task can start at once."""
    _wait_for(lambda: any(machine.own and machine.connected for machine in _machines(client)))
    _wait_for(lambda: bool(client.load.ListReadings(ListReadingsRequest()).readings))


def report_problems(client: Client) -> None:
    report_missing_parts(client)
    _report_pools(client)
    if not Endpoints.read(client.home).listen:
        _report_unreachable(client)


def report_missing_parts(client: Client) -> None:
    for part in processes.PARTS:
        if part in client.apart and not holder(client.home, part):
            remark(
                f"The {processes.label(part)} is set to run apart, under [services];"
                f" start it with `shiftboss serve {part}`."
            )


def _report_unreachable(client: Client) -> None:
    with contextlib.suppress(grpc.RpcError, ShiftbossError):
        if others := [m.name for m in _machines(client) if not (m.own or m.pool)]:
            remark(
                f"It listens only on loopback, so {listing(others)} cannot connect; set listen"
                " under [server] in config.toml, and restart it."
            )


def _report_pools(client: Client) -> None:
    _wait_for(lambda: all(machine.problem != CONNECTING for machine in _machines(client)))
    with contextlib.suppress(grpc.RpcError, ShiftbossError):
        report_pool_problems(_machines(client))


def _machines(client: Client) -> Sequence[Machine]:
    return client.machines.ListMachines(ListMachinesRequest(page_size=1000)).machines


def _wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _SETTLE_SECONDS
    # Ignore errors: a service that runs separately may not have been started yet.
    with contextlib.suppress(grpc.RpcError, ShiftbossError):
        while not condition() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
