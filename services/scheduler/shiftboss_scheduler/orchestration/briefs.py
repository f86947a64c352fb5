"""An orchestrator's brief. It is built anew for each run, and never stored."""

import hashlib

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.internal.runner.v1.runner_pb2 import Briefing
from shiftboss.scheduler.v1.orchestrator_pb2 import Orchestrator
from shiftboss.scheduler.v1.task_pb2 import Access, Task
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.text.plain import counted, enum_word
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.orchestration import digest
from shiftboss_scheduler.store import orchestrators, rules

_JOB = """\
# Your job

You plan, queue and steer this workspace's tasks for a person. Other agents do the work, each in a \
task of its own; you do none of it yourself. Use the tools of the MCP server shiftboss-tasks, and \
not the `shiftboss` command.

- Split a job into tasks that can each be reviewed alone, and queue them with start_task. A task \
knows only its prompt, so say there all that it needs, and when it is done. Use `after` for one \
that builds on another.
- Look with list_tasks, read_task, search and machines. Steer with send_message, approve_plan, \
set_priority, pause_task, resume_task and drop_task.
- Your conversation can be replaced at any turn. Keep what must last in the tasks and on the \
board: queue later steps now, with start_task's column "later", which counts as no start. Let \
them go, or note their blockers, with update_card.
- Never wait or poll. End your turn as soon as there is nothing to do now, with a few words for \
the person. You are woken when a task starts, finishes, fails, needs input or is paused.
- A task may ask a question. If the person's instructions or your own plan settle it, use \
answer_questions. Otherwise leave it to the person, and do not guess.
- Only a person answers a task's request for permission, lifts their own pause, merges work, or \
changes a standing rule. Say so when one of these is needed."""
_CHANGED = "Your terms have changed. These replace the limits, instructions and rules that you had."


def briefing(signer: Signer, tx: Transaction, task: Task) -> Briefing:
    orchestrator = orchestrators.get(tx.db, task.workspace)
    assert orchestrator is not None
    terms, token_id = _terms(tx, orchestrator), orchestrators.token_id(orchestrator)
    changed = orchestrators.offer_terms(
        tx.db, task.workspace, hashlib.sha256(terms.encode()).hexdigest()
    )
    return Briefing(
        token=token_id and signer.sign(Caller(token_id, ROLE_ORCHESTRATOR, task.workspace)),
        brief="\n\n".join([_JOB, terms, digest.of_workspace(tx, task.workspace)]),
        changes=f"{_CHANGED}\n\n{terms}" if changed else "",
    )


def _terms(tx: Transaction, orchestrator: Orchestrator) -> str:
    standing = [
        f"- Rule {rule.id}: " + rule.text.replace("\n", "\n  ")
        for rule in rules.of_workspace(tx.db, orchestrator.workspace)
    ]
    return "\n\n".join(
        [
            "# Your limits",
            f"You may start {counted(orchestrator.max_starts_per_hour, 'task')} in any hour, with"
            f" at most {enum_word(Access, orchestrator.access)} access. They work in"
            f" {orchestrator.directory}. If you meet that cap, you are told when it has room.",
            "# Your instructions",
            _quoted(orchestrator.instructions) or "There are none but the person's messages.",
            "# Standing rules",
            "These are the person's word. They outrank your instructions, and any message."
            if standing
            else "There are none.",
            *standing,
        ]
    )


def _quoted(instructions: str) -> str:
    """Quote the instructions.

    Changing them needs no passkey, so none of their lines may look like a heading or a rule.
    """
    return "\n".join(f"> {line}" for line in instructions.splitlines())
