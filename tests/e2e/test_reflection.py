"""`grpcurl describe`, against a real instance."""

import subprocess

import pytest

from tests.support.checks import PATIENCE_SECONDS
from tests.support.real_agents import require_tool

SCHEDULER = "shiftboss.scheduler.v1"


@pytest.fixture(scope="module")
def describe(shared_boss):
    program, boss = require_tool("grpcurl"), shared_boss.up()
    options = ["-plaintext", "-H", f"authorization: Bearer {boss.token}", boss.endpoints["grpc"]]

    def describe(*symbol):
        return subprocess.run(
            [program, *options, "describe", *symbol],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        ).stdout

    return describe


@pytest.mark.parametrize(
    ("symbol", "kind"),
    [
        (f"{SCHEDULER}.SchedulerService", "a service"),
        (f"{SCHEDULER}.SchedulerService.CreateTask", "a method"),
        (f"{SCHEDULER}.SchedulerService.WatchTasks", "a method"),
        ("grpc.health.v1.Health.Check", "a method"),
        (f"{SCHEDULER}.Task", "a message"),
        (f".{SCHEDULER}.Task", "a message"),
        (f"{SCHEDULER}.Task.id", "a field"),
        (f"{SCHEDULER}.Task.EnvEntry", "the entry type for a map field"),
        (f"{SCHEDULER}.TaskState", "an enum"),
        (f"{SCHEDULER}.TaskState.TASK_STATE_QUEUED", "an enum value"),
        (f"{SCHEDULER}.TASK_STATE_QUEUED", "an enum value"),
        ("google.protobuf.FieldDescriptorProto.Type.TYPE_BOOL", "an enum value"),
        ("google.protobuf.FieldDescriptorProto.TYPE_BOOL", "an enum value"),
        ("shiftboss.chat.v1.Item.body", "a one-of"),
        ("shiftboss.access.v1.roles", "an extension"),
    ],
)
def test_each_kind_of_symbol_is_described(describe, symbol, kind):
    assert describe(symbol).splitlines()[0].endswith(f" is {kind}:")


@pytest.mark.parametrize(
    "symbol",
    ["nothing", f"{SCHEDULER}.SchedulerService.Nothing", f"{SCHEDULER}.TaskState.NOTHING"],
)
def test_an_unknown_symbol_is_not_found(describe, symbol):
    assert "Symbol not found" in describe(symbol)


def test_with_no_symbol_every_service_is_described(describe):
    everything = describe()

    assert f"{SCHEDULER}.SchedulerService is a service:" in everything
    assert "Failed" not in everything
