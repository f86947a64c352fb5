"""Keeps the scheduler of a restored home from acting on anything outside until it is released."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

from shiftboss.access.v1.access_pb2 import Token
from shiftboss_common import worktree_folders
from shiftboss_common.auth import restored_tokens
from shiftboss_common.contracts import restored
from shiftboss_common.home import Home
from shiftboss_common.loops import Loop, in_background
from shiftboss_scheduler.change.idempotency import Once
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.reviews import Reviews

Notifying = Callable[[], Awaitable[list[Loop]]]


class RestoreHold:
    def __init__(self, home: Home, dispatcher: Dispatcher, notifying: Notifying) -> None:
        """`notifying` creates the notification loops, which report everything after that call."""
        self._home = home
        self._dispatcher = dispatcher
        self._notifying = notifying
        self._notifiers: list[Loop] = []
        self._released = asyncio.Event()
        self._turn = asyncio.Lock()
        dispatcher.policy = replace(dispatcher.policy, restored=restored.is_held(home))

    async def loops(self, acting: Sequence[Loop]) -> list[Loop]:
        """Return `acting` and the notification loops or, while held, a loop that defers them."""
        if self._dispatcher.policy.restored:
            folders = worktree_folders.existing(self._home)
            survey = partial(Reviews(self._dispatcher).survey_worktrees, folders)
            return [partial(self._run_once_released, [*acting, survey])]
        return [*acting, *await self._notifying()]

    async def release(self) -> bool:
        """Release the hold, and return whether there was one."""
        dispatcher, call = self._dispatcher, Once()
        async with self._turn:
            if not dispatcher.policy.restored:
                return await dispatcher.read(call.is_done)
            # Record the call first: if a retry got "not held", `resume --all` would lift every
            # pause.
            await dispatcher.change_without_pass(lambda tx: call.do(tx, lambda _tx: None))
            self._notifiers = await self._notifying()
            restored.release(self._home)
            dispatcher.policy = replace(dispatcher.policy, restored=False)
            self._released.set()
        await dispatcher.change(lambda _tx: None)
        return True

    def tokens(self) -> list[Token]:
        """Return the backup's tokens that the release turns on again."""
        return [Token(**asdict(t)) for t in restored_tokens.waiting_for_release(self._home)]

    async def _run_once_released(self, acting: Sequence[Loop]) -> None:
        await self._released.wait()
        async with in_background(*acting, *self._notifiers):
            await asyncio.Event().wait()
