"""Decides whether a labelled issue starts a task, and queues that task."""

import hashlib
from functools import partial

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest, BatchEntry
from shiftboss.scheduler.v1.source_pb2 import Source
from shiftboss.scheduler.v1.task_pb2 import Trigger
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges.contract import Forge, Issue, Labelling
from shiftboss_scheduler.sources import occurrences
from shiftboss_scheduler.sources.issues import prompts, status_comments, tracking
from shiftboss_scheduler.store import issues, sources
from shiftboss_scheduler.validate import issue_tasks

_LABEL_AGAIN = "remove the label and put it on again"


async def examine(dispatcher: Dispatcher, forge: Forge, source: Source, issue: Issue) -> str:
    """Queue the task of an issue's latest labelling, once. Return why it has none, or ""."""
    label, repository = source.label, sources.repository_key(source.repository_url)
    if not (labelling := await forge.labelling(issue, label)):
        return f"The forge does not say who labelled it; {_LABEL_AGAIN}."
    key = _key(forge, issue, labelling)
    tracked = await dispatcher.database.read(lambda db: issues.get(db, repository, issue.number))
    if tracked.used.get(label) == key:
        return tracked.passed_over.get(label, "")
    if tracked.watched and tracked.label == label:  # It came off and on between two polls.
        await dispatcher.change(lambda tx: tracking.withdraw(tx, tracked, removal_of(label)))
    if why := await _distrust(forge, labelling):
        return why

    async def use_up(why: str) -> str:
        await dispatcher.change_without_pass(
            partial(tracking.use_up, seen=tracked, label=label, key=key, why=why)
        )
        return why

    if holder := await dispatcher.read(lambda tx: tracking.holder_of(tx, tracked)):
        return await use_up(f"Task {holder.id} had it; archive that task, then {_LABEL_AGAIN}.")
    if label not in tracked.used and labelling.time.timestamp() <= tracked.issue_time:
        return await use_up(f"It has had task {tracked.first_task} since; {_LABEL_AGAIN}.")
    comments = await forge.comments(issue.number)
    if key in await status_comments.own_by_key(forge, comments):
        return await use_up(
            "Its status comment shows that another server, or this one before it was restored, has"
            f" taken it; {_LABEL_AGAIN}."
        )
    trusted, _ = await prompts.by_writers(forge, comments)
    try:
        task = await prompts.task_for(forge, issue, trusted, source.task)
    except InvalidArgument as error:
        return str(error)

    def record(tx: Transaction, ids: list[str]) -> None:
        if sources.get(tx.db, source.id).paused:
            raise FailedPrecondition(f"Source {source.id} was paused during a poll.")
        tracking.link(tx, ids, issue=issue, source=source, key=key, has_status=True)

    batch = BatchCreateTasksRequest(entries=[BatchEntry(task=task)])
    url = prompts.url_of(source.repository_url, issue.number)
    occurrence = occurrences.Occurrence(key, batch, Trigger(issue_url=url, source=source.id))
    with issue_tasks.insisting_on_sandbox():
        await occurrences.submit(dispatcher, occurrence, record)
    return ""


def removal_of(label: str) -> str:
    return f'The label "{label}" was removed from its issue.'


async def _distrust(forge: Forge, labelling: Labelling) -> str:
    way_out = f"someone who may push should read it, {_LABEL_AGAIN}"
    if not await forge.can_write(labelling.actor):
        who = one_line(labelling.actor, 100) or "an unknown user"
        return f"It was labelled by {who}, who is not known to have write access; {way_out}."
    if labelling.reopener is not None and not await forge.can_write(labelling.reopener):
        who = one_line(labelling.reopener, 100) or "an unknown user"
        return f"It was reopened by {who}, who is not known to have write access; {way_out}."
    if not labelling.text_stands:
        return f"Its text may have been changed since it was labelled; {way_out}."
    return ""


def _key(forge: Forge, issue: Issue, labelling: Labelling) -> str:
    """The repository's name is no part of it, since that can change."""
    parts = (forge.repository.address, issue.number, labelling.id, labelling.time.timestamp())
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
