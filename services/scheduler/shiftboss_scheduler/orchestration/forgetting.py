"""Takes a deleted task out of what orchestrators have yet to be told."""

import re

from sqlalchemy import Connection

from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss_scheduler.orchestration.news import News
from shiftboss_scheduler.store import messages, orchestrators


def forget_task(db: Connection, task_id: str) -> None:
    """A task's text is quoted on one line, which starts with its id."""

    def redacted(text: str) -> str:
        return re.sub(rf"(?m)^- Task {task_id} .*$", f"- Task {task_id} was deleted.", text)

    for orchestrator in orchestrators.every(db):
        inbox = orchestrators.inbox(db, orchestrator.workspace)
        news = News.load(inbox.news)
        news.lines = [(topic, id, redacted(text)) for topic, id, text in news.lines]
        inbox.news = news.dump()
        orchestrators.save_inbox(db, orchestrator.workspace, inbox)
        for entry in messages.queue_of(db, orchestrator.task):
            if (message := messages.get(db, entry.id)).actor == ACTOR_SCHEDULER:
                message.text = redacted(message.text)
                messages.rewrite(db, message)
