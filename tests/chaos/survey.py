"""Records the final state once the faults are over: what is stored, searchable and left behind."""

import json
import re
import subprocess
import sys
from pathlib import Path

from shiftboss.chat.v1 import chat_pb2
from shiftboss.desktops.v1.desktops_pb2 import ListDesktopsRequest, WatchDesktopsRequest
from shiftboss.scheduler.v1 import merge_pb2, scheduler_pb2, task_pb2
from shiftboss_common.text.plain import enum_word
from tests.chaos import processes
from tests.chaos.stories import WORDS
from tests.chaos.watches import item_facts
from tests.support import landings
from tests.support.repositories import git

_COMMON_QUERIES = (*WORDS, "line 1", "item 3 of", "message", "otter lynx", "ne", "no such text")
_KEPT_FOR_CHECKS = re.compile(r"worktrees/merged[^/]*/checks-")
_INTEGRITY = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]))"


async def tasks(site, client):
    scheduler = client.scheduler
    request = scheduler_pb2.ListTasksRequest(show_archived=True)
    async for page in client.pages(scheduler.ListTasks, request):
        for task in page.tasks:
            queue = scheduler_pb2.ListMessagesRequest(task=task.id)
            waiting = (await client.call(scheduler.ListMessages, queue)).messages
            pauses = scheduler_pb2.ListPausesRequest(task=task.id)
            paused = len((await client.call(scheduler.ListPauses, pauses)).pauses)
            files = git(
                site.repository, "ls-tree", "--name-only", task.branch or "main", check=False
            )
            more = {"waiting": [m.text for m in waiting], "pauses": paused, "files": files.split()}
            site.record("task", **_task_facts(task), **more)
    stream = scheduler.WatchTasks(scheduler_pb2.WatchTasksRequest(after_revision=0))
    async for message in stream:
        for event in message.events:
            kind = enum_word(scheduler_pb2.TaskEventKind, event.kind)
            site.record("event", kind=kind, revision=event.revision, **_task_facts(event.task))
        if message.revision >= page.revision:
            break
    stream.cancel()
    for memory in Path(site.boss.environment["HOME"]).glob(".scripted-agent/scripted-*"):
        for line in [] if memory.suffix else memory.read_text().splitlines():
            site.record("prompt", text=json.loads(line))


def _task_facts(task):
    return {
        "id": task.id,
        "key": task.title,
        "state": enum_word(task_pb2.TaskState, task.state),
        "workspace": task.workspace,
        "runs": task.run_count,
        "failure": enum_word(task_pb2.FailureCode, task.failure_code),
        "exit_code": task.exit_code,
        "reason": task.end_reason,
        "is_check": task.HasField("merge_check"),
        "merge": enum_word(merge_pb2.MergeState, task.merge.state),
        "refusal": task.merge.refusal_code,
        "merge_reason": task.merge.reason,
    }


def merges(site):
    for landing in landings.read(site.merged_repository):
        site.record("landing", landing=landing)
    named = [task for _, task, _ in landings.named(site.merged_repository, "main") if task]
    site.record("base", tasks=named)


async def desktops(site, client):
    newest = (await client.call(client.desktops.ListDesktops, ListDesktopsRequest())).revision
    stream = client.desktops.WatchDesktops(WatchDesktopsRequest(after_revision=0))
    async for message in stream:
        for event in message.events:
            site.record("desktop", id=event.desktop.id, key=event.desktop.name)
        if message.revision >= newest:
            break
    stream.cancel()


async def conversations(site, client):
    chat = client.chat
    async for page in client.pages(chat.ListConversations, chat_pb2.ListConversationsRequest()):
        for conversation in page.conversations:
            request = chat_pb2.ListItemsRequest(
                conversation_id=conversation.id, direction=chat_pb2.DIRECTION_AFTER
            )
            items = []
            while more := (await client.call(chat.ListItems, request)).items:
                items += map(item_facts, more)
                request.seq = more[-1].seq
            site.record("conversation", id=conversation.id, items=items)


async def searches(site, client, keys):
    """Record searches for the stories' keys, and for words that many items share."""
    for query in (*_COMMON_QUERIES, *keys):
        request = chat_pb2.SearchItemsRequest(query=query, page_size=200)
        pages = client.pages(client.chat.SearchItems, request)
        hits = [(h.conversation_id, h.item_id, h.count) async for page in pages for h in page.hits]
        site.record("search", query=query, hits=hits)


async def watches(client, watched):
    """Let each watch catch up, and then read its whole log again from the start."""
    tasks = await client.call(client.scheduler.ListTasks, scheduler_pb2.ListTasksRequest())
    desktops = await client.call(client.desktops.ListDesktops, ListDesktopsRequest())
    newest = {"tasks": tasks.revision, "desktops": desktops.revision, "revocations": 0}
    for watch in watched.logs:
        last = newest[watch.name.split()[0]]
        for one in (watch, watch.anew()):
            await one.follow(until=lambda message, last=last: message.revision >= last)
    for watch in watched.conversations:
        await watch.follow(until=lambda message: message.caught_up)


async def leftovers(site, client):
    """Return the leftovers that belong to no task or desktop, by kind."""
    home, allowed = site.boss.home, (*site.parts, "launcher")
    listed = (await client.call(client.desktops.ListDesktops, ListDesktopsRequest())).desktops
    worktrees = _names(home, "worktrees/*/*")
    for repository in (site.repository, site.merged_repository):
        worktrees += git(repository, "worktree", "list").splitlines()[1:]
    return {
        "process": [m.words for m in processes.members(site) if m.role not in allowed],
        "cgroup": [str(path) for path in Path("/sys/fs/cgroup").glob("**/shiftboss-*")],
        "worktree": [name for name in worktrees if not _KEPT_FOR_CHECKS.search(name)],
        "desktop": [*(desktop.name for desktop in listed), *_names(home, "desktops/local/*")],
        "spool": _names(home, "spool/*"),
    }


def _names(home, pattern):
    return [str(path.relative_to(home)) for path in home.glob(pattern)]


def files(site):
    boss = site.boss
    for log in sorted(boss.home.glob("logs/*")):
        site.record("log", name=log.name, text=log.read_text(errors="replace"))
    for database in sorted(boss.home.glob("*.db")):
        path = Path(boss.environment["SHIFTBOSS_HOME"], database.name)
        check = [sys.executable, "-c", _INTEGRITY, path, "PRAGMA integrity_check"]
        done = subprocess.run([*boss.disk.launcher, *check], capture_output=True, check=False)
        site.record("database", name=database.name, verdict=(done.stdout + done.stderr).decode())
