"""The defaults that depend on a task's other fields, when it is created and when it is edited."""

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE


@pytest.mark.parametrize(
    ("told", "checkout"),
    [
        ({}, CHECKOUT_WORKTREE),
        ({"checkout": CHECKOUT_IN_PLACE}, CHECKOUT_IN_PLACE),
        ({"base": "dev"}, CHECKOUT_WORKTREE),
    ],
)
async def test_a_conversation_is_continued_in_a_worktree_unless_told_otherwise(rig, told, checkout):
    await rig.in_a_repository(slots=0)
    defaults = {"agent": "codex", "directory": "/a", "prompt": "go", **told}
    entries = [{"task": {"continuation": {"agent_conversation_id": "b"}}}]

    await rig.create(agent="codex", continuation={"agent_conversation_id": "a"}, **told)
    await rig.api.BatchCreateTasks(BatchCreateTasksRequest(entries=entries, defaults=defaults))
    await rig.create(agent="codex")
    await rig.edit("3", continuation={"agent_conversation_id": "c"}, **told)

    assert [(await rig.get(id)).checkout for id in "123"] == [checkout] * 3


async def test_a_base_gets_a_task_that_was_in_place_a_worktree(rig):
    await rig.in_a_repository(slots=0)
    await rig.create(agent="codex", checkout=CHECKOUT_IN_PLACE)

    task = await rig.edit("1", base="dev")

    assert (task.checkout, task.base) == (CHECKOUT_WORKTREE, "dev")


@pytest.mark.parametrize(
    ("fields", "edit", "title"),
    [
        ({"prompt": "old one\nmore"}, {}, "new"),
        ({"prompt": "long " * 5000}, {}, "new"),
        ({"prompt": "use hunter2swordfish", "secrets": ["hunter2swordfish"]}, {}, "new"),
        ({"prompt": "old one", "title": "old"}, {}, "old"),
        ({"prompt": "old one"}, {"title": "mine"}, "mine"),
    ],
)
async def test_only_a_default_title_follows_the_prompt(rig, fields, edit, title):
    await rig.start(slots=0)
    await rig.create(**fields)

    assert (await rig.edit("1", prompt="new", **edit)).title == title
