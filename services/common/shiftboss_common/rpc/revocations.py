"""Keeps a guard's revoked tokens current, and on disk in case the access service is down."""

import asyncio
from pathlib import Path

from shiftboss.access.v1 import access_pb2, access_pb2_grpc
from shiftboss_common.auth.guard import Guard
from shiftboss_common.home import write_private
from shiftboss_common.loops import keep_running
from shiftboss_common.rpc.links import Link


class RevocationFollower:
    def __init__(self, guard: Guard, access: Link, last_list: Path) -> None:
        self._guard = guard
        self._access = access_pb2_grpc.AccessServiceStub(access.channel)
        self._last_list = last_list
        # The other processes' lists have what was revoked while this one was down.
        for path in last_list.parent.glob("[!.]*"):
            guard.revoke(path.read_text().split())
        self._saved = True

    async def run(self) -> None:
        await keep_running("following revocations", self._follow)

    async def _follow(self) -> None:
        async for batch in self._access.WatchRevocations(access_pb2.WatchRevocationsRequest()):
            if not self._guard.revoked.issuperset(batch.token_ids):
                self._guard.revoke(batch.token_ids)
                self._saved = False
            if not self._saved:  # This also retries a write that failed, as on a full disk.
                content = "\n".join(sorted(self._guard.revoked)).encode()
                await asyncio.to_thread(write_private, self._last_list, content)
                self._saved = True
