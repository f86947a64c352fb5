"""Scripted agents that review, and what tests ask about their reviews."""

import json

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import ENDED, awaits_verdict
from tests.support import scripted_agent


def verdict(word, summary, *findings):
    given = {"verdict": word, "summary": summary, "findings": findings}
    return f"call submit_verdict {json.dumps(given)}"


APPROVE = verdict("approve", "It does what was asked.")
OBJECT = verdict("request_changes", "Not yet.", {"path": "code", "line": 1, "text": "It is wrong."})


def until_mended(task_id):
    """Return the script of a reviewer that objects until the work has the file `mended`."""
    return APPROVE, f"unless task-{task_id}-work/mended {OBJECT}"


def add_reviewer(stack, name, *script):
    stack.agents[name] = {"command": scripted_agent.command(), "env": {"SCRIPT": "\n".join(script)}}


def task_named(id):
    return Task(id=id, conversation_id=f"task-{id}")


async def reviewed(reviewer, task):
    """Return a task once it has ended and its rounds are over."""
    return await reviewer.once(task, lambda now: now.state in ENDED and not awaits_verdict(now))
