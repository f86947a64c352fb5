"""A sandboxed task goes through its life as any other does."""

from shiftboss.scheduler.v1 import sandbox_pb2, scheduler_pb2, task_pb2
from tests.support.checks import eventually
from tests.support.repositories import write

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


async def test_a_file_that_a_task_saves_in_its_home_is_kept_and_named(stack):
    task = await stack.run("echo found > ~/report.md; echo x > ~/.history", sandbox=ON)

    (kept,) = stack.home.path.glob(f"worktrees/*/{task.id}.home")
    assert {path.name: path.read_text() for path in kept.iterdir()} == {"report.md": "found\n"}
    assert any(
        "~/report.md" in note and str(kept) in note for note in await stack.texts(task, "note")
    )
    assert not (stack.user_home / "report.md").exists()

    (unsaved := stack.home.path / "unsaved" / f"{task.id}-conversation").mkdir(parents=True)
    await stack.scheduler.DeleteTask(scheduler_pb2.DeleteTaskRequest(id=task.id))
    await eventually(lambda: not (kept.exists() or unsaved.exists()))


async def test_what_was_blocked_is_named_with_the_command_that_allows_it(unstarted):
    stack = unstarted
    stack.environment["SHOP_TOKEN"] = "dummy"
    write(stack.user_home, {"data/set.csv": "1"})
    await stack.start()

    task = await stack.run("cat ~/data/set.csv; echo ${SHOP_TOKEN?}", sandbox=ON)

    path = stack.user_home / "data/set.csv"
    assert [blocked.target for blocked in task.blocked] == [str(path)]
    of_path, of_variable = await stack.texts(task, "note")
    assert of_path.endswith(f"shiftboss project allow --read {path}")
    assert "`--env SHOP_TOKEN` passes it" in of_variable


async def test_a_set_up_runs_again_on_the_other_side_of_the_sandbox(unstarted):
    stack, needs = unstarted, "run cat ~/.installed > seen"
    stack.make_repository({".shiftboss.toml": 'set_up = "echo tool > ~/.installed"'})
    stack.sandboxed = False
    await stack.start()
    task = await stack.run("say nothing yet", "scripted", access=task_pb2.ACCESS_EDIT)
    stack.sandboxed = True
    await stack.restart("runner")

    await stack.send(task, needs)
    task = await stack.ended(task)

    assert (task.sandboxed, task.changes.added_lines) == (True, 1)


async def test_a_teardown_has_a_sandbox_only_if_its_task_had_one(unstarted):
    stack = unstarted
    stack.make_repository({".shiftboss.toml": 'teardown = "echo done > ~/torn-down"'})
    stack.sandboxed = False
    await stack.start()
    task = await stack.run("run touch work", "scripted", access=task_pb2.ACCESS_EDIT)
    stack.sandboxed = True
    await stack.restart("runner")

    await stack.scheduler.ArchiveTask(scheduler_pb2.ArchiveTaskRequest(id=task.id))

    await eventually((stack.user_home / "torn-down").exists)
