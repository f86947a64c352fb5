"""The flags of a task's diff, as the runner reports them."""

from shiftboss.scheduler.v1 import flag_pb2


def places(task):
    return [(f.kind, one.path) for f in task.changes.scan.flags for one in f.evidence]


async def test_ordinary_work_is_scanned_and_has_no_flags(stack, reviewer):
    stack.make_repository()

    task = await reviewer.done("echo 1 >new")

    assert task.changes.HasField("scan") and not task.changes.scan.flags


async def test_a_change_to_ci_is_flagged(stack, reviewer):
    stack.make_repository()

    task = await reviewer.done("mkdir -p .github/workflows; echo 1 >.github/workflows/ci.yml")

    assert places(task) == [(flag_pb2.FLAG_KIND_PROTECTED_PATH, ".github/workflows/ci.yml")]
