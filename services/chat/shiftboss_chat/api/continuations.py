"""Checks that an agent can continue a conversation, and builds the task that does so."""

import re

from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import GetContinuationRequest
from shiftboss.scheduler.v1.task_pb2 import Continuation, Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_chat.store import catalog
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.errors import FailedPrecondition, InvalidArgument

_LAST_MESSAGE_CHARACTERS = 2000
_OF_A_TASK = re.compile("task-([0-9]+)")


def continuing_task(db: Connection, request: GetContinuationRequest) -> Task:
    # This comes before the look-up, because a new task's conversation may not be stored yet.
    if of_a_task := _OF_A_TASK.fullmatch(request.id):
        raise _belongs_to(of_a_task[1])
    found = catalog.get_conversation(db, request.id)
    if found.task:
        raise _belongs_to(found.task)
    if found.parent_conversation_id:
        raise FailedPrecondition(
            f"{found.id} is a subagent's conversation, which no agent can carry on;"
            f" continue {found.parent_conversation_id}, which started it.",
            reason="CONVERSATION_OF_SUBAGENT",
        )
    if not (found.agent and found.agent_conversation_id):
        raise FailedPrecondition(
            f"{found.id} does not say what its agent calls it, so it cannot be carried on;"
            " queue a new task.",
            reason="CONVERSATION_WITHOUT_AGENT",
        )
    account = agent_accounts.owner_of(found.source_path)
    if account and request.agents != [account]:
        raise InvalidArgument(
            f"{found.id} was held on the account {account}; to carry it on, add -a {account}."
        )
    if request.agents and request.agents != [account or found.agent]:
        raise InvalidArgument(
            f"{found.id} was held with {found.agent}, and no other agent can carry it on;"
            " leave the agent out."
        )
    if not (directory := request.directory or found.directory):
        raise InvalidArgument(
            f"{found.id} names no directory; say where to work with -C, or with `directory` in a"
            " task file."
        )
    continuation = Continuation(
        conversation_id=found.id,
        agent_conversation_id=found.agent_conversation_id,
        last_message=found.last_assistant_message[-_LAST_MESSAGE_CHARACTERS:],
    )
    return Task(
        agent=account or found.agent,
        directory=directory,
        pinned_machine=found.machine,
        continuation=continuation,
        # Agents look conversations up by working directory, which a worktree would change.
        checkout=CHECKOUT_IN_PLACE,
    )


def _belongs_to(task_id: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"That is the conversation of task {task_id};"
        f" carry it on with `shiftboss send {task_id} TEXT`.",
        reason="CONVERSATION_OF_TASK",
    )
