"""A sandboxed task goes through its life as any other does."""

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2

ON = sandbox_pb2.SANDBOX_MODE_ON


async def test_a_command_works_in_its_directory_and_sees_no_home(stack):
    (stack.user_home / "notes").write_text("private\n")

    task = await stack.run("echo made > file; cat ~/notes || echo hidden", sandbox=ON)

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
    assert (await stack.output(task)).endswith("hidden\n")
    assert (stack.directory / "file").read_text() == "made\n"


async def test_an_agent_is_sandboxed_below_full_access(stack):
    (stack.user_home / "notes").write_text("private\n")
    stack.make_repository()

    task = await stack.run("run cat ~/notes > seen", "scripted", access=task_pb2.ACCESS_EDIT)

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
    assert (task.changes.file_count, task.changes.added_lines) == (1, 0)
