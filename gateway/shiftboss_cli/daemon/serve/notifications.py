"""Sends notifications directly to their targets, bypassing the scheduler's outbox."""

import asyncio
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_scheduler.notify.sending import Undelivered, send
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.wording import Notification


@dataclass(frozen=True)
class SendResult:
    name: str
    delivered: bool
    detail: str


def send_tests(targets: Mapping[str, TargetSettings], dashboard: str) -> list[SendResult]:
    async def send_all() -> list[SendResult]:
        return await asyncio.gather(*(_send_test(*named, dashboard) for named in targets.items()))

    return asyncio.run(send_all())


def send_now(targets: Mapping[str, TargetSettings], notification: Notification) -> list[SendResult]:
    async def send_all() -> list[SendResult]:
        return await asyncio.gather(*(_try(*named, notification) for named in targets.items()))

    return asyncio.run(send_all())


async def _send_test(name: str, target: TargetSettings, dashboard: str) -> SendResult:
    text = f"Notifications reach {name}."
    test = Notification(str(uuid.uuid4()), "test", datetime.now(UTC), "A test from Shiftboss", text)
    return await _try(name, target, test.linked(dashboard), show_errors=True)


async def _try(
    name: str, target: TargetSettings, notification: Notification, *, show_errors: bool = False
) -> SendResult:
    try:
        answer = await send(target, notification, USER_ENVIRONMENT, show_errors=show_errors)
        return SendResult(name, True, answer)
    except Undelivered as why:
        return SendResult(name, False, str(why))
