"""Notifies the user that a process keeps crashing."""

import asyncio
import uuid
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import grpc
from pydantic import ValidationError

from shiftboss.internal.runner.v1.runner_pb2 import ReportCrashesRequest
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss_cli.daemon.serve.config import Config, dashboard_address, load_config
from shiftboss_cli.daemon.serve.notifications import send_now
from shiftboss_common.contracts import restored
from shiftboss_common.errors import InvalidArgument, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.text.toml_files import read_toml
from shiftboss_scheduler.notify import machine_notices
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.wording import compose

_CALL_SECONDS = 10


def report_crashes(
    home: Home, process: str, detail: str, notified: Collection[str]
) -> tuple[list[str], list[str]]:
    """Notify the targets not in `notified`. Return those reached, and the errors of the others."""
    try:
        if not (server := Remote.read(home.membership)):
            return _tell_targets(home, process, detail, notified)
        if server.address in notified:
            return [], []
        asyncio.run(_tell_server(server, detail))
        return [server.address], []
    except grpc.aio.AioRpcError as error:
        return [], [f"the server did not take the report ({error.code().name})."]
    except (ShiftbossError, OSError) as error:
        return [], [str(error)]


async def _tell_server(server: Remote, detail: str) -> None:
    """Report to the server, since a joined machine has no notification targets of its own."""
    link = server.link()
    try:
        request = ReportCrashesRequest(detail=detail)
        await RunnerServiceStub(link.channel).ReportCrashes(request, timeout=_CALL_SECONDS)
    finally:
        await link.close()


def _tell_targets(
    home: Home, process: str, detail: str, notified: Collection[str]
) -> tuple[list[str], list[str]]:
    """Notify the targets directly, since the scheduler and its outbox may be down."""
    if restored.is_held(home):
        return [], []
    config = _config(home)
    notice = machine_notices.crashing(config.machine.name, process, detail, datetime.now(UTC))
    targets: Mapping[str, TargetSettings] = {
        name: target
        for name, target in config.notifications.items()
        if notice.event in target.events and name not in notified
    }
    notification = compose(str(uuid.uuid4()), [notice]).linked(dashboard_address(home, config))
    results = send_now(targets, notification)
    return (
        [result.name for result in results if result.delivered],
        [f"{result.name}: {result.detail}." for result in results if not result.delivered],
    )


def _config(home: Home) -> Config:
    """Load the valid tables of config.toml, since an invalid one may be causing the crashes."""
    try:
        return load_config(home)
    except InvalidArgument:
        tables = read_toml(home.config)
    try:
        Config.model_validate(tables)
    except ValidationError as invalid:
        for error in invalid.errors():
            tables.pop(str(error["loc"][0]) if error["loc"] else "", None)
    try:
        return Config.model_validate(tables)
    except ValidationError:
        return load_config(home)  # Raises an error that echoes no secret.
