"""Makes, finds and stops the tasks that reviewers run as."""

from collections.abc import Sequence
from datetime import timedelta

from shiftboss.scheduler.v1 import pause_pb2, sandbox_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.agent_review_pb2 import Reviewing
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_secrets import mask_inputs, masker_of
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.text.plain import listing
from shiftboss_scheduler.change import admission, attached_files, lifecycle, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import review_prompts
from shiftboss_scheduler.store import handovers, tasks, workspaces
from shiftboss_scheduler.validate.preflight import ValidatedTask

_TIMEOUT = timedelta(hours=1)


def start(tx: Transaction, agent: str, authors: Sequence[Task]) -> str:
    """Queue the review of one task, or the ranking of several, and return the new task's id."""
    whole = [tasks.with_inputs(tx.db, author) for author in authors]
    first, ranks = whole[0], len(whole) > 1
    reviewing, named = Reviewing(ranks=ranks), listing(author.id for author in whole)
    for author in whole:
        reviewing.works.add(
            task=author.id,
            start_commit=author.changes.start_commit,
            head_commit=author.changes.head_commit,
            folder=review_prompts.folder_for(author.id),
        )
    task = Task(
        title=f"Rank tasks {named}" if ranks else f"Review task {named}",
        agent=agent,
        model=first.review_model if first.reviewer in ("", agent) else "",
        reviewing=reviewing,
        attached_files=attached_files.for_reviewer(tx, whole),
        creator=pause_pb2.ACTOR_SCHEDULER,
        # It only reads, so no code of the author's runs where it could write a verdict.
        access=task_pb2.ACCESS_ASK,
        unattended=True,
        sandbox=_strictest_sandbox(whole),
        check="",
        reviewer="",
        checkout=work_pb2.CHECKOUT_WORKTREE,
        base=first.base,
        directory=work.repository_of(tx, first),
        origin_machine=first.origin_machine,
        pinned_machine=_machine_for(tx, first, agent),
        priority=first.priority,
        workspace=first.workspace if workspaces.find_workspace(tx.db, first.workspace) else "",
        submitter_path=first.env.get("PATH", first.submitter_path),
        # Variables may hold the agent's log-in, but are not for another vendor's agent.
        env=next((author.env for author in whole if author.agent == agent), {}),
        secrets=sorted({secret for author in whole for secret in masker_of(author).secrets}),
    )
    task.timeout.FromTimedelta(_TIMEOUT)
    task.prompt = _prompt(tx, whole)
    [id] = admission.create(tx, [admission.Entry(ValidatedTask(task, None))], None)
    return id


def stop(tx: Transaction, id: str) -> None:
    if (reviewer := tasks.find(tx.db, id)) and reviewer.state not in ENDED:
        lifecycle.cancel(tx, id, pause_pb2.ACTOR_SCHEDULER)


def of(tx: Transaction, author_id: str) -> list[str]:
    """Return the ids of all the tasks that have reviewed or ranked a task, and so quote it."""
    found = tasks.mentioning(tx.db, review_prompts.folder_for(author_id))
    return [
        str(id)
        for id in found
        if any(one.task == author_id for one in tasks.get(tx.db, id).reviewing.works)
    ]


def why_no_verdict(reviewer: Task) -> str:
    if reviewer.state == task_pb2.TASK_STATE_CANCELLED:
        return f"The reviewer, task {reviewer.id}, was cancelled."
    return (
        f"The reviewer, task {reviewer.id}, ended without a verdict. {reviewer.end_reason}".strip()
    )


def _prompt(tx: Transaction, whole: Sequence[Task]) -> str:
    accounts = []
    for author in whole:
        mask_inputs(author, masker_of(author))
        accounts.append((author, handovers.get(tx.db, author.id).later_messages))
    if len(accounts) > 1:
        return review_prompts.for_ranking(accounts)
    return review_prompts.for_review(*accounts[0])


def _strictest_sandbox(authors: Sequence[Task]) -> sandbox_pb2.SandboxMode.ValueType:
    modes = {author.sandbox for author in authors}
    if sandbox_pb2.SANDBOX_MODE_ON in modes:
        return sandbox_pb2.SANDBOX_MODE_ON
    return modes.pop() if len(modes) == 1 else sandbox_pb2.SANDBOX_MODE_UNSPECIFIED


def _machine_for(tx: Transaction, author: Task, agent: str) -> str:
    """Return the only machine that has the work, or else the author's pin, if it has the agent."""
    name = author.unsent_machine if work.is_stranded(tx, author) else author.pinned_machine
    entry = tx.machines.get(name)
    return name if entry and agent in entry.machine.installed_agents else ""
