"""A cancellation that races with the end of a real run."""

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import CancelTaskRequest
from tests.support.checks import eventually
from tests.support.repositories import files_at


async def test_a_run_that_succeeded_before_it_heard_of_the_cancel_ends_cancelled(stack, join):
    repo, gate = stack.make_repository(), stack.user_home / "gate"
    mini = await join("mini")
    task = await stack.submit(f"edit work done\nwait {gate}", "scripted", pinned_machine="mini")
    dependant = await stack.submit("touch ran", after=[task.id])
    await eventually(lambda: stack.items(task, "tool"))
    mini.wire.cut()
    gate.touch()
    await eventually(lambda: mini.runner.runs[0].over.is_set())
    await stack.restart("scheduler")
    await stack.scheduler.CancelTask(CancelTaskRequest(id=task.id))

    mini.wire.mend()

    task = await stack.ended(task)
    assert task.state == task_pb2.TASK_STATE_CANCELLED
    assert (await stack.get(dependant)).wait_code == task_pb2.WAIT_CODE_DEPENDENCY_FAILED
    assert "work" in files_at(mini.mirror, task.branch)
    assert not (repo / "ran").exists()
