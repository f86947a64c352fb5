"""Removes a deleted task's text from orchestrators' pending news, messages and last replies."""

from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.quoting import without_task
from shiftboss_scheduler.change import saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.orchestration.news import News
from shiftboss_scheduler.store import events, messages, orchestrators, tasks


def forget_task(tx: Transaction, task_id: str) -> None:
    def redact(task: Task) -> None:
        task.last_message = without_task(task.last_message, task_id)

    db = tx.db
    if every := orchestrators.every(db):
        events.redact(db, f"- Task {task_id} <data>", redact)
    for orchestrator in every:
        redact(task := tasks.get(db, orchestrator.task))
        saving.reconsider(tx, task)
        inbox = orchestrators.inbox(db, orchestrator.workspace)
        news = News.load(inbox.news)
        news.lines = [(topic, id, without_task(text, task_id)) for topic, id, text in news.lines]
        inbox.news = news.dump()
        orchestrators.save_inbox(db, orchestrator.workspace, inbox)
        for entry in messages.queue_of(db, orchestrator.task):
            if (message := messages.get(db, entry.id)).actor == ACTOR_SCHEDULER:
                message.text = without_task(message.text, task_id)
                messages.rewrite(db, message)
