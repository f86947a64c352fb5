import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.chat.v1 import ingest_pb2, ingest_pb2_grpc
from tests.chat.harness import batch, put
from tests.support.checks import refused


@pytest.fixture
def mini(host, chat):
    return ingest_pb2_grpc.IngestServiceStub(host.link("chat", ROLE_MACHINE, "mini").channel)


def said(ticket, run="1.1"):
    write = batch("task-1", put("a", assistant="hello", run=run))
    write.run, write.ticket = "1.1", ticket
    return ingest_pb2.WriteItemsRequest(conversations=[write])


async def test_a_joined_machine_writes_with_the_ticket_of_its_run(host, chat, mini):
    await mini.WriteItems(said(host.signer.ticket("mini", "task-1", "1.1")))

    assert [item.assistant.text for item in await chat.items()] == ["hello"]
    assert (await chat.conversation()).machine == "mini"


@pytest.mark.parametrize(
    ("given", "run"),
    [
        pytest.param(None, "1.1", id="no ticket"),
        pytest.param(("attic", "task-1", "1.1"), "1.1", id="another machine's"),
        pytest.param(("mini", "task-2", "1.1"), "1.1", id="another conversation's"),
        pytest.param(("mini", "task-1", "1.1"), "1.2", id="an item of a later run"),
    ],
)
async def test_it_writes_nothing_else(host, chat, mini, given, run):
    with refused("PERMISSION_DENIED", "mini was not given that run"):
        await mini.WriteItems(said(host.signer.ticket(*given) if given else b"", run))

    assert not (await chat.conversations()).conversations


async def test_it_adds_no_attach_session_to_another_machines_conversation(chat, mini):
    await chat.write(put("a", assistant="hello"))

    request = ingest_pb2.WriteVisitRequest(conversation=batch("task-1", put("b", user="hi")))
    with refused("PERMISSION_DENIED"):
        await mini.WriteVisit(request)
