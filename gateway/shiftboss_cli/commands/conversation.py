import shutil
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import click

from shiftboss.chat.v1 import chat_pb2
from shiftboss_cli.actions.conversations import named_conversation, shown_ids
from shiftboss_cli.args.conversation_filters import conversation_filters
from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import local_time, print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.text.plain import one_line

_LIST_EXAMPLE = "shiftboss conversation list --project . --since 1w"
_MAX_PAGE = 1000
_WIDE_COLUMNS = 130


@subcommand("list", _LIST_EXAMPLE)
@click.option(
    "--title", "title_contains", type=TEXT, metavar="TEXT", help="Only with this in the title."
)
@conversation_filters
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    metavar="N",
    help="Print at most this many.",
)
@pass_client
def list_conversations(client: Client, /, limit: int, **filters: Any) -> None:
    """List conversations, newest first."""
    request = chat_pb2.ListConversationsRequest(**filters)
    found = chat_pb2.ListConversationsResponse()
    while len(found.conversations) < limit:
        request.page_size = min(limit - len(found.conversations), _MAX_PAGE)
        page = client.chat.ListConversations(request)
        found.conversations.extend(page.conversations)
        found.next_page_token = request.page_token = page.next_page_token
        if not page.next_page_token:
            break
    if wants_json():
        print_json(found)
    elif not found.conversations:
        remark("No conversations match." if any(filters.values()) else "No conversations yet.")
    else:
        _print(found.conversations)
        if found.next_page_token:
            remark(f"Showing the newest {len(found.conversations):,}. Raise --limit for more.")


def _print(conversations: Sequence[chat_pb2.Conversation]) -> None:
    ids = shown_ids(c.id for c in conversations)
    columns = {
        "ID": [ids[c.id] for c in conversations],
        "BEGAN": [local_time(c.create_time) for c in conversations],
        "AGENT": [c.agent for c in conversations],
        "ITEMS": [f"{c.item_count:,}" for c in conversations],
        "DIRECTORY": [c.directory for c in conversations],
        "TITLE": [c.title for c in conversations],
    }
    if sys.stdout.isatty() and shutil.get_terminal_size().columns < _WIDE_COLUMNS:
        # On a narrow terminal, make room for the title, which identifies a conversation best.
        del columns["AGENT"], columns["ITEMS"]
        columns["BEGAN"] = [time.partition(" ")[0] for time in columns["BEGAN"]]
        columns["DIRECTORY"] = [PurePath(path).name or path for path in columns["DIRECTORY"]]
    print_table(
        list(columns), list(zip(*columns.values(), strict=True)), cut=["DIRECTORY", "TITLE"]
    )


@subcommand("delete", "shiftboss conversation delete 12")
@click.argument("ids", metavar="ID...", type=TEXT, nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is asked.")
@pass_client
def delete(client: Client, ids: tuple[str, ...], yes: bool) -> None:
    """Delete conversations for good, with their text in the index.

    ID is a task's, or a conversation's or its start. No import brings one back, and nothing more
    of its task is stored. The task itself stays, with its title, prompt, messages and last reply,
    and so does the agent's own history file.
    """
    selected = {c.id: c for c in (named_conversation(client, given) for given in ids)}
    if sys.stdin.isatty() and not yes:
        for c in selected.values():
            remark(f"{c.id}  {one_line(c.title, 60)}")
        click.confirm("Delete for good?", abort=True, err=True)
    for conversation in selected.values():
        # No timeout, since the search index has to be rewritten.
        request = chat_pb2.DeleteConversationRequest(id=conversation.id)
        response = client.chat.DeleteConversation(request, timeout=None)
        if wants_json():
            print_json(response)
        else:
            remark(f"Deleted {conversation.id}.")
        if conversation.task:
            remark(_what_stays(conversation.task))


def _what_stays(task: str) -> str:
    return (
        f"Task {task} stays in the scheduler, with its title, prompt, messages and last reply, and"
        " so do its agent's history and its commits. If a secret was in those, replace it."
        f" `shiftboss delete {task}` removes the task too."
    )


command = command_group(
    "conversation", "List and delete conversations.", list_conversations, delete
)
