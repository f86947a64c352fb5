import asyncio
import contextlib

import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_VIEWER
from shiftboss.scheduler.v1 import scheduler_pb2, scheduler_pb2_grpc, task_pb2
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, NotFound
from shiftboss_common.rpc.requests import read_page_token, write_page_token
from shiftboss_common.rpc.serving import Binding, Service, serve
from tests.support.checks import refused


class Probe(scheduler_pb2_grpc.SchedulerServiceServicer):
    async def GetTask(self, request, context):
        if request.id == "bug":
            raise KeyError("secret detail")
        if request.id != "me":
            raise NotFound(f"No task {request.id}; look again.", reason="TASK_NOT_FOUND")
        return task_pb2.Task(title=current_caller().subject)

    async def WatchTasks(self, request, context):
        yield scheduler_pb2.WatchTasksResponse()
        while request.ids:
            yield scheduler_pb2.WatchTasksResponse()
        await asyncio.Event().wait()


@pytest.fixture(autouse=True)
async def probe(host):
    add = scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server
    service = Service([Binding(Probe(), add, scheduler_pb2.DESCRIPTOR)])
    await host.start("probe", contextlib.nullcontext(service))


def client(host, *identity):
    return scheduler_pb2_grpc.SchedulerServiceStub(host.link("probe", *identity).channel)


def get(id):
    return scheduler_pb2.GetTaskRequest(id=id)


async def test_the_servicer_knows_who_calls(host):
    assert (await client(host, ROLE_VIEWER, "attic").GetTask(get("me"))).title == "attic"


async def test_only_the_health_check_needs_no_token(host):
    with refused("UNAUTHENTICATED", "Bearer"):
        await client(host, None).GetTask(get("me"))
    health = health_pb2_grpc.HealthStub(host.link("probe", None).channel)
    answer = await health.Check(health_pb2.HealthCheckRequest())
    assert answer.status == answer.SERVING


@pytest.mark.parametrize("token", ["junk", Signer(b"k" * 32).sign(Caller("x", ROLE_VIEWER))])
async def test_a_token_from_elsewhere_is_refused(host, token):
    with refused("UNAUTHENTICATED", "did not issue"):
        await client(host).GetTask(get("me"), metadata=[("authorization", f"Bearer {token}")])


async def test_a_role_that_the_method_does_not_declare_is_refused(host):
    with refused("PERMISSION_DENIED", "machine", "GetTask"):
        await client(host, ROLE_MACHINE).GetTask(get("me"))


async def test_revoking_a_token_ends_its_streams_and_later_calls(host):
    viewer = client(host, ROLE_VIEWER)
    stream = viewer.WatchTasks(scheduler_pb2.WatchTasksRequest())
    await stream.read()

    host.guard.revoke([host.signer.verify(host.token(ROLE_VIEWER)).token_id])

    with refused("UNAUTHENTICATED", "revoked"):
        await stream.read()
    with refused("UNAUTHENTICATED", "revoked"):
        await viewer.GetTask(get("me"))


async def test_a_stream_that_is_revoked_while_it_writes_still_gets_its_status(host):
    stream = client(host).WatchTasks(scheduler_pb2.WatchTasksRequest(ids=["flood"]))
    await stream.read()
    host.guard.revoke([host.signer.verify(host.token()).token_id])
    with refused("UNAUTHENTICATED", "revoked"):
        while await stream.read():
            pass


async def test_a_domain_error_keeps_its_reason_and_its_way_out_however_long(host):
    call = client(host).GetTask(get("é" * 100_000))
    with refused("NOT_FOUND", "No task é", "look again"):
        await call
    info = error_details_pb2.ErrorInfo()
    (await rpc_status.aio.from_call(call)).details[0].Unpack(info)
    assert info.reason == "TASK_NOT_FOUND"


async def test_a_bug_tells_the_caller_nothing_private(host):
    call = client(host).GetTask(get("bug"))
    with refused("INTERNAL", "log"):
        await call
    assert "secret" not in await call.details()


async def test_malformed_bytes_and_unknown_enums_are_invalid_arguments(host):
    raw = host.link("probe").channel.unary_unary("/shiftboss.scheduler.v1.SchedulerService/GetTask")
    with refused("INVALID_ARGUMENT", "malformed"):
        await raw(b"\xff\xff")
    with refused("INVALID_ARGUMENT", "states cannot be 99"):
        await client(host).ListTasks(scheduler_pb2.ListTasksRequest(states=[99]))


async def test_a_port_in_use_is_named(host):
    with pytest.raises(FailedPrecondition, match="--port"):
        async with serve([], host.link("probe").address, host.guard):
            pass


@pytest.mark.parametrize(
    "token", ["x", "é", write_page_token([1], "other"), write_page_token([1 << 70], "mine")]
)
def test_a_page_token_works_only_in_its_own_list(token):
    assert read_page_token(write_page_token([7], "mine"), [int], "mine") == [7]
    with pytest.raises(InvalidArgument, match="page_token"):
        read_page_token(token, [int], "mine")
