"""Gives a task that has begun to another agent, and keeps what that agent needs to be told."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.rewinds_pb2 import TurnRecord
from shiftboss.internal.runner.v1.runner_pb2 import FormerAgent, Handover
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.approval_pb2 import APPROVAL_KIND_PLAN
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_auxiliary
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import rewinds
from shiftboss_scheduler.store import handovers, turns
from shiftboss_scheduler.validate import secret_values
from shiftboss_scheduler.validate.model_names import display_name

# A handover is rewritten at each report, so it is kept small.
_MESSAGE_CHARACTERS = 20_000
_ALL_MESSAGES_CHARACTERS = 100_000
_ALL_STEPS_CHARACTERS = 20_000
_REASON_CHARACTERS = 500
_CUT = "\n[The rest of this message was not kept.]"


def keep_message(tx: Transaction, task: Task, text: str) -> None:
    """Keep a message that may have changed what the task is to do."""
    if task.orchestrator:
        return
    kept = _kept(tx, task, text)
    with handovers.changing(tx.db, task.id) as handover:
        messages = [*handover.later_messages, kept]
        handover.later_messages[:] = _latest(messages, _ALL_MESSAGES_CHARACTERS)
    if turn := turns.latest(tx.db, task.id):
        turn.later_messages[:] = _latest([*turn.later_messages, kept], _ALL_MESSAGES_CHARACTERS)
        turns.save(tx.db, task.id, turn)


def keep_open_message(tx: Transaction, task: Task, text: str) -> None:
    """Keep the scheduler's own message, which matters only until its turn has ended."""
    if not task.orchestrator:
        with handovers.changing(tx.db, task.id) as handover:
            handover.open_message = _kept(tx, task, text)


def keep_steps(task: Task, handover: Handover, steps: Sequence[str]) -> None:
    if not (task.orchestrator or is_auxiliary(task)):
        handover.steps[:] = _latest([*handover.steps, *steps], _ALL_STEPS_CHARACTERS)


def for_runner(tx: Transaction, task: Task) -> Handover:
    handover = handovers.get(tx.db, task.id)
    handover.ClearField("pending_options")
    if handover.former.agent:
        handover.former.ClearField("handover")
    else:
        handover.ClearField("steps")
    return handover


def on_request(tx: Transaction, before: Task, task: Task) -> None:
    """Hand over a task whose agent someone has changed. The caller saves the task."""
    reason = "It had finished its last turn."
    if before.state == task_pb2.TASK_STATE_FAILED:
        reason = f"It failed: {one_line(before.end_reason, _REASON_CHARACTERS)}"
    elif before.state == task_pb2.TASK_STATE_CANCELLED or handovers.get(tx.db, task.id).mid_turn:
        reason = "It was stopped before it had finished."
    _hand_over(tx, task, FormerAgent(agent=before.agent, reason=reason))
    with handovers.changing(tx.db, task.id) as handover:
        handover.former.agent_conversation_id = ""  # The task does not return to it.


def at_limit(tx: Transaction, task: Task) -> None:
    """Take a task from its agent, whose account is at a usage limit. The caller saves the task."""
    former = FormerAgent(
        agent=task.agent,
        reason="It met a usage limit.",
        agent_conversation_id=task.agent_conversation_id,
        context_tokens=task.usage.context_tokens,
        handover=handovers.get(tx.db, task.id),
    )
    _hand_over(tx, task, former)
    task.model_display_name = display_name(task.model)
    if task.sandboxed:  # The new agent's machine may have sandboxes off.
        task.sandbox = task.sandbox or SANDBOX_MODE_ON


def take_back(tx: Transaction, task: Task) -> bool:
    """Undo `at_limit` if the new agent was turned away before it did anything. Say if it was.

    The first agent then still has its conversation when its limit resets.
    """
    with handovers.changing(tx.db, task.id) as handover:
        former = FormerAgent.FromString(handover.former.SerializeToString())
        if not former.agent_conversation_id or former.agent not in task.fallback_agents:
            return False
        handover.CopyFrom(former.handover)
    # The agent that was turned away goes last, so that the others are tried before it.
    others = [name for name in task.fallback_agents if name != former.agent]
    task.fallback_agents[:] = [*others, task.agent]
    task.agent, task.agent_conversation_id = former.agent, former.agent_conversation_id
    task.usage.context_tokens = former.context_tokens
    return True


def after_rewind(tx: Transaction, task: Task, log: Sequence[TurnRecord]) -> None:
    """Drop what would have an agent go on with undone work. The log ends with the rewind."""
    logged, undone = {text for one in log for text in one.later_messages}, rewinds.undone(log)
    standing = (one for one in log if one.turn.number not in undone)
    with handovers.changing(tx.db, task.id) as handover:
        messages = [text for text in handover.later_messages if text not in logged]
        messages += (text for one in standing for text in one.later_messages)
        handover.later_messages[:] = _latest(messages, _ALL_MESSAGES_CHARACTERS)
        handover.plan_approved = log[log[-1].turn.rewound_to - 1].plan_approved
        handover.rewind_note = rewinds.note_for_agent(log)
        for name in ("mid_turn", "answer", "open_message", "steps"):
            handover.ClearField(name)
        if former := handover.former.agent:  # The task does not return to its conversation.
            handover.former.CopyFrom(FormerAgent(agent=former, reason=handover.former.reason))


def _hand_over(tx: Transaction, task: Task, former: FormerAgent) -> None:
    with handovers.changing(tx.db, task.id) as handover:
        is_plan = handover.answer.approval.kind == APPROVAL_KIND_PLAN
        # An agent that has not answered yet has done nothing to give an account of.
        if handover.former.agent:
            former = handover.former
        handover.CopyFrom(
            Handover(
                former=former,
                mid_turn=handover.mid_turn,
                answer=handover.answer if is_plan else None,
                plan_approved=handover.plan_approved,
                later_messages=handover.later_messages,
                open_message=handover.open_message,
                steps=handover.steps,
            )
        )
    task.agent_conversation_id, task.usage.context_tokens = "", 0
    task.ClearField("continuation")
    task.ClearField("peak_memory_bytes")


def _kept(tx: Transaction, task: Task, text: str) -> str:
    masked = secret_values.masker_for(tx.db, task).mask(text)
    return masked[:_MESSAGE_CHARACTERS] + _CUT * (len(masked) > _MESSAGE_CHARACTERS)


def _latest(texts: list[str], characters: int) -> list[str]:
    while sum(map(len, texts)) > characters:
        del texts[0]
    return texts
