"""Follows each kind of watch through every outage, and records each message."""

import asyncio
import contextlib
import hashlib
import json

import grpc
import httpx2
from google.protobuf.json_format import ParseDict

from shiftboss.access.v1.access_pb2 import WatchRevocationsRequest
from shiftboss.chat.v1.chat_pb2 import WatchItemsRequest
from shiftboss.desktops.v1.desktops_pb2 import WatchDesktopsRequest
from shiftboss.load.v1.load_pb2 import WatchReadingsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import WatchTasksRequest, WatchTasksResponse
from shiftboss_common.contracts.item_text import readable_text
from tests.chaos.client import PASSING, RETRY_SECONDS

_MESSAGES_A_CALL = 25  # Then it reconnects, to test resuming between faults too.


def digest(message):
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()[:10]


def item_facts(item):
    kind, text = item.WhichOneof("body"), readable_text(item)
    return {"id": item.id, "seq": item.seq, "revision": item.revision, "kind": kind} | {
        "complete": item.complete,
        "text": text,
    }


def _events(message):
    return [digest(event) for event in message.events]


class Watch:
    """`call(revision)` opens the stream, and `entries(message)` lists what a message tells."""

    def __init__(self, name, client, call, entries):
        self.name = name
        self.revision = 0
        self._client = client
        self._call = call
        self._entries = entries

    async def follow(self, until=lambda message: False):
        while True:
            try:
                async with contextlib.aclosing(self._call(self.revision)) as messages:
                    for _ in range(_MESSAGES_A_CALL):
                        if until(self._take(await anext(messages))):
                            return
                continue
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                    self._client.record("out of range", watch=self.name, text=error.details())
                    self.revision = None
                elif error.code() not in PASSING:
                    self._client.note_error(f"the watch of {self.name}", error)
            except (httpx2.TransportError, StopAsyncIteration):
                pass
            await asyncio.sleep(RETRY_SECONDS)

    def anew(self):
        """Return a new watch of the same stream, from its start."""
        return Watch(f"{self.name} anew", self._client, self._call, self._entries)

    def _take(self, message):
        facts = {"after": self.revision, "revision": message.revision}
        self._client.record("heard", watch=self.name, entries=self._entries(message), **facts)
        self.revision = message.revision
        return message


class Watches:
    def __init__(self, site, client):
        self._site = site
        self._client = client
        tasks = _stream(client.scheduler.WatchTasks, WatchTasksRequest)
        desktops = _stream(client.desktops.WatchDesktops, WatchDesktopsRequest)
        revocations = _stream(client.access.WatchRevocations, WatchRevocationsRequest)
        readings = _stream(client.load.WatchReadings, WatchReadingsRequest)
        self.logs = [
            Watch("tasks", client, tasks, _events),
            Watch("tasks over HTTP", client, self._tasks_over_http, _events),
            Watch("desktops", client, desktops, _events),
            Watch("revocations", client, revocations, lambda message: list(message.token_ids)),
        ]
        self.readings = Watch("readings", client, readings, lambda m: [*map(digest, m.readings)])
        self.conversations = []

    @contextlib.asynccontextmanager
    async def following(self, conversation, *, wanted):
        if not wanted:
            yield
            return
        call = _stream(
            self._client.chat.WatchItems, WatchItemsRequest, conversation_id=conversation
        )
        watch = Watch(conversation, self._client, call, lambda m: [*map(item_facts, m.items)])
        self.conversations.append(watch)
        following = asyncio.create_task(watch.follow())
        try:
            yield
        finally:
            following.cancel()

    async def _tasks_over_http(self, revision):
        url = f"http://{self._site.addresses['gateway']}/v1/tasks:watch"
        headers = {"Authorization": f"Bearer {self._site.boss.token}"}
        headers["Last-Event-ID"] = str(revision or 0)
        async with (
            httpx2.AsyncClient(trust_env=False, verify=False, timeout=None) as http,
            http.stream("GET", url, headers=headers) as response,
        ):
            if response.status_code not in (200, 429, 503, 504):
                text = (await response.aread()).decode()
                self._site.record("error", call=url, code=response.status_code, text=text)
                return
            async for line in response.aiter_lines():
                if line == "event: error":
                    return
                if line.startswith("data: "):
                    yield ParseDict(json.loads(line.removeprefix("data: ")), WatchTasksResponse())


def _stream(method, request, **fields):
    async def messages(revision):
        call = method(request(after_revision=revision, **fields))
        try:
            async for message in call:
                yield message
        finally:
            call.cancel()

    return messages
