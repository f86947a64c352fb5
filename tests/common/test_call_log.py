import contextlib

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2, scheduler_pb2_grpc, task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import CancelTaskRequest, GetTaskRequest
from shiftboss_common.errors import InvalidArgument, ResourceExhausted
from shiftboss_common.rpc.call_log import Call, CallLog
from shiftboss_common.rpc.request_ids import current_request_id
from shiftboss_common.rpc.serving import Binding, Service
from tests.support.checks import eventually, refused
from tests.support.logs import capture_logs

FAULTS = {
    "bug": KeyError("detail"),
    "bad": InvalidArgument("SECRET is no name.", reason="BAD_NAME"),
    "full": ResourceExhausted("The disk is full.", reason="DISK_FULL"),
}


class Relay(scheduler_pb2_grpc.SchedulerServiceServicer):
    """Its cancel method calls a second service, which replies with the request id that it got."""

    def __init__(self, far):
        self._far = scheduler_pb2_grpc.SchedulerServiceStub(far.channel)

    async def CancelTask(self, request, context):
        return await self._far.GetTask(GetTaskRequest(id=request.id))

    async def GetTask(self, request, context):
        if request.id in FAULTS:
            raise FAULTS[request.id]
        return task_pb2.Task(id=request.id, title=current_request_id())


@pytest.fixture
async def near(host):
    add = scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server
    for name in ("near", "far"):
        service = Service([Binding(Relay(host.link("far")), add, scheduler_pb2.DESCRIPTOR)])
        await host.start(name, contextlib.nullcontext(service))
    return scheduler_pb2_grpc.SchedulerServiceStub(host.link("near").channel)


@pytest.fixture
def logs():
    with capture_logs() as logs:
        yield logs


@pytest.mark.parametrize(("offered", "kept"), [("mine", True), ("a b", False), ("", False)])
async def test_an_id_is_returned_and_passed_on_to_the_next_service(host, near, offered, kept):
    metadata = [("authorization", f"Bearer {host.token()}"), ("x-request-id", offered)]
    call = near.CancelTask(CancelTaskRequest(id="7"), metadata=metadata)

    seen_afar = (await call).title

    assert (await call.trailing_metadata())["x-request-id"] == seen_afar != ""
    assert (seen_afar == offered) == kept


async def test_a_change_is_logged_with_its_caller_and_a_read_only_for_debugging(near, logs):
    await near.CancelTask(CancelTaskRequest(id="7"))

    assert [(line["method"], line["log_level"], line["id"], line["role"]) for line in logs] == [
        ("GetTask", "debug", "7", "owner"),
        ("CancelTask", "info", "7", "owner"),
    ]


@pytest.mark.parametrize(
    ("fault", "level", "code", "reason"),
    [
        ("bad", "info", "INVALID_ARGUMENT", "BAD_NAME"),
        ("full", "warning", "RESOURCE_EXHAUSTED", "DISK_FULL"),
        ("bug", "error", "INTERNAL", "INTERNAL"),
    ],
)
async def test_a_failure_is_logged_without_its_message(near, logs, fault, level, code, reason):
    call = near.GetTask(GetTaskRequest(id=fault))
    with refused(code):
        await call

    [line] = await eventually(lambda: logs)
    assert (line["log_level"], line["code"], line["reason"]) == (level, code, reason)
    assert "SECRET" not in str(line)
    id = (await call.trailing_metadata())["x-request-id"]
    assert (id in await call.details()) == ("exc_info" in line) == (fault == "bug")


def test_durations_are_counted_up_to_and_including_each_bound_and_streams_are_not():
    log = CallLog()
    for seconds in (0.005, 0.006, 60):
        log.add(Call("GetTask", code="OK"), seconds, streams=False)
    log.add(Call("WatchTasks"), 60, streams=True)

    calls, durations = log.metrics("scheduler")

    counts = {(one.labels["method"], one.labels["code"]): one.value for one in calls.samples}
    assert counts == {("GetTask", "OK"): 3, ("WatchTasks", "CANCELLED"): 1}
    assert [one.value for one in durations.samples] == [0, 1, 2, 2, 2, 2, 2, 3, 3, 60.011]
