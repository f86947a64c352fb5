"""The scheduler's metrics."""

from datetime import timedelta

from shiftboss.internal.metrics.v1.metrics_pb2 import ListMetricsRequest
from shiftboss.internal.metrics.v1.metrics_pb2_grpc import MetricsServiceStub
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss_common.times import to_timestamp
from tests.support.logs import capture_logs


async def measured(rig, service="scheduler"):
    """Return the values that are not 0, by the metric's name and its labels' values."""
    stub = MetricsServiceStub(rig.host.link(service).channel)
    found = {}
    for metric in (await stub.ListMetrics(ListMetricsRequest())).metrics:
        for sample in filter(lambda sample: sample.value, metric.samples):
            key = " ".join(value for _, value in sorted(sample.labels.items()))
            found.setdefault(metric.name.removeprefix("shiftboss_"), {})[key] = sample.value
    return found


async def test_the_queue_is_counted_by_state_and_by_why_and_how_long_it_waits(rig, clock):
    await rig.start(slots=1)
    done = (await rig.create()).id
    await rig.runner.end(done)
    await rig.archive(done)
    await rig.create()
    await rig.create()
    clock.advance(timedelta(seconds=30))
    await rig.create()
    await rig.create(earliest_start_time=to_timestamp(clock.now() + timedelta(hours=1)))

    found = await measured(rig)

    assert found["tasks"] == {"starting": 1, "queued": 3}
    assert found["queued_tasks"] == {"no_slot": 2, "start_time": 1}
    assert found["oldest_queued_task_age_seconds"] == {"no_slot": 30}
    assert found["machine_slots_taken"] == found["machine_connected"] == {"laptop": 1}


async def test_each_ended_run_is_counted_once_with_what_it_used(rig):
    await rig.start(slots=4)
    usage = task_pb2.Usage(input_tokens=900, output_tokens=100, cost_usd=0.25)
    await rig.runner.end((await rig.begin()).id, usage=usage)
    await rig.runner.end((await rig.begin()).id, "SUSPENDED")
    await rig.runner.end((await rig.create()).id, "STOPPED")
    failed = (await rig.create()).id
    for _ in range(2):
        await rig.runner.end(failed, "FAILED")

    found = await measured(rig)

    assert found["runs_ended"] == {"succeeded": 1, "suspended": 1, "cancelled": 1, "failed": 1}
    assert found["agent_tokens"] == {"codex input": 900, "codex output": 100}
    assert found["agent_cost_usd"] == {"codex": 0.25}


async def test_a_machines_load_goes_once_its_reading_is_stale(rig, clock):
    await rig.start(gated=True)
    await rig.sample(load_per_core=0.5)
    found = await measured(rig, "load")
    assert found["machine_load_per_core"] == {"laptop": 0.5}
    assert found["machine_level"] == {"green laptop": 1}

    clock.advance(timedelta(seconds=60))

    assert not [name for name in await measured(rig, "load") if name.startswith("machine_")]


async def test_a_dry_run_is_not_logged_and_a_huge_change_is_cut_short(rig):
    await rig.start(slots=0)
    task = task_pb2.Task(prompt="true", agent="shell", directory="/a")
    request = scheduler_pb2.BatchCreateTasksRequest(entries=[{"task": task}] * 1003)

    with capture_logs() as logs:
        for request.validate_only in (True, False):
            await rig.api.BatchCreateTasks(request)

    assert sum(line["event"] == "task created" for line in logs) == 1000
    assert [line["count"] for line in logs if line["event"] == "more tasks changed"] == [3]
