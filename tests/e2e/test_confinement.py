"""Every RPC of a whole Shiftboss, called with an orchestrator's token."""

import importlib
import json
from importlib import resources

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.home import Home
from tests.support import scripted_agent
from tests.support.real_agents import hits

OURS, THEIRS = "1", "2"
# Every method that an orchestrator may call, each with a request about another workspace.
OUTSIDE = {
    "CreateTask": {"task": {"prompt": "x", "after": [THEIRS]}},
    "GetTask": {"id": THEIRS},
    "ListTasks": {"workspace": "default"},
    "SelectTasks": {"action": "TASK_ACTION_CANCEL", "ids": [OURS, THEIRS]},
    "CancelTask": {"id": THEIRS},
    "UpdateTask": {"task": {"id": THEIRS, "priority": "PRIORITY_URGENT"}},
    "PauseTask": {"id": THEIRS},
    "ResumeTask": {"id": THEIRS},
    "MoveTask": {"id": THEIRS, "machine": "laptop"},
    "ApproveTask": {"id": THEIRS, "approval_id": "1"},
    "SendMessage": {"id": THEIRS, "text": "x"},
    "GetCard": {"task": THEIRS},
    "UpdateCard": {"card": {"task": THEIRS, "column": "COLUMN_NEXT"}},
    "EditBlockers": {"task": THEIRS, "add": ["x"]},
    "ListItems": {"conversation_id": f"task-{THEIRS}"},
    "GetItem": {"conversation_id": f"task-{THEIRS}", "id": "prompt"},
    "SearchItems": {"query": "needle", "conversation_id": f"task-{THEIRS}"},
}
IN_NO_WORKSPACE = {"ListMachines"}


def all_methods():
    content = resources.files("shiftboss").joinpath("descriptors.binpb").read_bytes()
    names = [file.name for file in descriptor_pb2.FileDescriptorSet.FromString(content).file]
    internal = resources.files("shiftboss").joinpath("internal").glob("*/*/*_pb2.py")
    modules = {name.removesuffix(".proto").replace("/", ".") + "_pb2" for name in names}
    modules |= {".".join(path.with_suffix("").parts[-5:]) for path in internal}
    return {
        method.name: method
        for module in sorted(modules)
        if module.startswith("shiftboss.")
        for service in importlib.import_module(module).DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }


METHODS = all_methods()


@pytest.fixture(scope="module")
def boss(shared_boss):
    boss = shared_boss
    boss.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n")
    boss.up()
    boss("workspace", "create", "web")
    assert boss.shell("printf 'our needle'", "-w", "web", "--column", "later") == OURS
    assert boss.shell("printf 'their needle'", "--column", "later") == THEIRS
    hits(boss, "their needle")
    return boss


@pytest.fixture(scope="module")
def channel(boss):
    with grpc.insecure_channel(boss.endpoints["grpc"]) as channel:
        yield channel


@pytest.fixture(scope="module")
def start(boss):
    def start():
        with boss.http() as http:
            http.post("/v1/workspaces/web/orchestrator:stop", json={}).raise_for_status()
            wanted = {"agent": "scripted", "access": "ACCESS_FULL", "directory": str(boss.work)}
            path = "/v1/workspaces/web/orchestrator:start"
            started = http.post(path, json={"orchestrator": wanted}).raise_for_status().json()
        caller = Caller(started["tokenId"], ROLE_ORCHESTRATOR, "web")
        return Signer.of(Home(boss.home)).sign(caller)

    return start


def call(channel, token, name, **fields):
    method = METHODS[name]
    request = message_factory.GetMessageClass(method.input_type)(**fields)
    replies = channel.stream_stream(f"/{method.containing_service.full_name}/{name}")(
        iter([request.SerializeToString()]),
        metadata=[("authorization", f"Bearer {token}")],
        timeout=30,
    )
    return message_factory.GetMessageClass(method.output_type).FromString(next(replies))


def refusal(*arguments, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **fields)
    return raised.value.code().name, raised.value.details()


def test_every_call_outside_its_workspace_is_refused_and_changes_nothing(boss, channel, start):
    token = start()
    before = boss.task(THEIRS), boss.json("ps")["totalSize"]
    assert {"Connect", "WatchTasks", *OUTSIDE} <= METHODS.keys()

    wrong = {}
    for name in METHODS.keys() - IN_NO_WORKSPACE:
        status, words = refusal(channel, token, name, **OUTSIDE.get(name, {}))
        why = "outside the orchestrator's workspace" if name in OUTSIDE else "the role orchestrator"
        if status != "PERMISSION_DENIED" or why not in words:
            wrong[name] = status, words

    assert wrong == {}
    assert (boss.task(THEIRS), boss.json("ps")["totalSize"]) == before


def test_lists_and_searches_hold_only_its_workspace(channel, start):
    token = start()

    for ranked in (False, True):
        page = call(channel, token, "ListTasks", by_rank=ranked)
        assert ([task.id for task in page.tasks], page.total_size) == ([OURS], 1)
    found = call(channel, token, "SearchItems", query="our needle")
    assert OURS in {hit.task for hit in found.hits}
    found = call(channel, token, "SearchItems", query="their needle")
    assert (list(found.hits), found.total) == ([], 0)
    assert call(channel, token, "ListItems", conversation_id=f"task-{OURS}").items
    assert refusal(channel, token, "SearchItems", query="needle", workspace="default")[0] == (
        "PERMISSION_DENIED"
    )


def test_a_stop_voids_its_token_in_every_service_for_good(boss, channel, start):
    token = start()
    assert call(channel, token, "ListMachines").machines

    boss("orchestrator", "stop", "--workspace", "web")
    stopped = {refusal(channel, token, name)[0] for name in {*OUTSIDE, *IN_NO_WORKSPACE}}
    start()
    replaced = {refusal(channel, token, name)[0] for name in {*OUTSIDE, *IN_NO_WORKSPACE}}

    assert stopped == replaced == {"UNAUTHENTICATED"}
