"""Helpers that give the scripted agent its script, and read the results."""

import json

from shiftboss.chat.v1.item_pb2 import ORIGIN_SYSTEM
from tests.support.checks import eventually


async def begin(stack, *lines, **fields):
    return await stack.submit("\n".join(lines), "scripted", **fields)


async def said(stack, task, text):
    async def probe():
        return text in await stack.texts(task, "assistant")

    await eventually(probe)


async def system_messages(stack, task):
    items = await stack.items(task, "user")
    return [item.user.text for item in items if item.origin == ORIGIN_SYSTEM]


def prompts(stack, task):
    """Return what the agent was told in the task's present conversation."""
    memory = stack.user_home / ".scripted-agent" / task.agent_conversation_id
    return [json.loads(line) for line in memory.read_text().splitlines()]


async def runs_gone(stack):
    await eventually(lambda: not stack.spools)
