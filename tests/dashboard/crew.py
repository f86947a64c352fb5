"""A running Shiftboss with a scripted agent, and helpers that create tasks and conversations."""

import itertools
import json
import time

import grpc

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.chat.v1.ingest_pb2 import WriteItemsRequest
from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.home import Home
from shiftboss_common.rpc.links import CHANNEL_OPTIONS
from tests.chat.harness import batch, put
from tests.support import scripted_agent
from tests.support.browser import button
from tests.support.checks import wait_until
from tests.support.repositories import ISOLATED

_ITEMS_IN_A_WRITE = 2000


def talk(count, text="line"):
    return [put(f"{text}-{n}", assistant=f"{text} {n}") for n in range(count)]


def calls(count, name="call"):
    return [put(f"{name}-{n}", tool={"command": f"make {n}"}) for n in range(count)]


def merge(page, choice="Merge"):
    """Merge the task whose review the page shows."""
    button(page.locator("#decisions"), "Merge").click()
    button(page.get_by_role("dialog"), choice).click()


class Crew:
    def __init__(self, boss, settings=""):
        boss.environment |= ISOLATED
        agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}"
        boss.configure(f"{agent}\n{settings}", machine="max_running = 16")
        self.boss = boss
        self._numbers = itertools.count(1)

    def up(self):
        self.boss.up()
        return self

    def call(self, method, path, /, **body):
        with self.boss.http() as http:
            answer = http.request(method, path, json=body or None)
        assert answer.is_success, answer.text
        return answer.json()

    def queue(self, *script, directory=None, **fields):
        usual = {"agent": "scripted", "memoryBytes": 1 << 20, "prompt": "\n".join(script)}
        usual["directory"] = str(directory or self.boss.work)
        return self.call("POST", "/v1/tasks", **usual | fields)["id"]

    def task(self, id):
        return self.call("GET", f"/v1/tasks/{id}")

    def until(self, id, state):
        def probe():
            time.sleep(0.05)
            return (task := self.task(id))["state"] == f"TASK_STATE_{state}" and task

        return wait_until(probe)

    def finished(self, repository, *script, **fields):
        id = self.queue(*script, directory=repository, **fields)
        self.until(id, "SUCCEEDED")
        return id

    def until_merged(self, id):
        def probe():
            time.sleep(0.05)
            return self.task(id)["changes"].get("mergeCommit")

        wait_until(probe)

    def conversation(self, writes, **description):
        """Store a conversation that belongs to no task, and return its id."""
        id = f"stored-{next(self._numbers)}"
        self.write(id, writes, **description)
        return id

    def write(self, id, writes, **description):
        """Write items as the home's own runner does."""
        home, writes = Home(self.boss.home), list(writes)
        token = Signer.of(home).sign(Caller(OWN_MACHINE_TOKEN_ID, ROLE_MACHINE, "laptop"))
        address = Endpoints.read(home).address_of("chat", {})
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            for at in range(0, len(writes), _ITEMS_IN_A_WRITE):
                part = batch(id, *writes[at : at + _ITEMS_IN_A_WRITE], **description)
                IngestServiceStub(channel).WriteItems(
                    WriteItemsRequest(conversations=[part]),
                    metadata=[("authorization", f"Bearer {token}")],
                )
