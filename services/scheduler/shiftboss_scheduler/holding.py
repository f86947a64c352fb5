"""Keeps the scheduler of a restored home from acting on the world until it is released."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from shiftboss_common.home import Home
from shiftboss_common.loops import Loop, in_background, keep_running
from shiftboss_common.restored import is_held
from shiftboss_scheduler.dispatcher import Dispatcher

_POLL_SECONDS = 0.2


async def once_released(
    home: Home,
    dispatcher: Dispatcher,
    loops: Sequence[Loop],
    notifying: Callable[[], Awaitable[list[Loop]]],
) -> list[Loop]:
    """Return these loops and the notifications', or while the home is held one that waits first.

    Call this before the scheduler serves.
    """
    if not is_held(home):
        return [*loops, *await notifying()]
    dispatcher.policy = replace(dispatcher.policy, restored=True)

    async def wait_and_run() -> None:
        while is_held(home):
            await asyncio.sleep(_POLL_SECONDS)
        notifiers = await notifying()  # Before the first start, so that they miss none.
        dispatcher.policy = replace(dispatcher.policy, restored=False)
        dispatcher.wake()
        async with in_background(*loops, *notifiers):
            await asyncio.Event().wait()

    return [partial(keep_running, "waiting to be released", wait_and_run)]
