import re
import shlex
import shutil
import sys
from typing import Any

import click

from shiftboss.chat.v1.chat_pb2 import Hit, SearchItemsRequest, SearchItemsResponse
from shiftboss.chat.v1.item_pb2 import ItemKind
from shiftboss_cli.actions.conversations import (
    conversation_id_in,
    named_conversation,
    shown_ids,
    task_id_in,
)
from shiftboss_cli.args.conversation_filters import conversation_filters
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import local_time, print_json, remark, styled
from shiftboss_client import Client
from shiftboss_client.items import whole_item
from shiftboss_common.text.plain import one_line, plain

_TITLE_CHARACTERS = 40
_FEWEST_TITLE_CHARACTERS = 8
_STOPPED_EARLY = (
    "The search ran out of time, so there may be more. Put three literal characters in the"
    " pattern, or narrow it with --since, --project or --in."
)
_KINDS = {
    number: name.removeprefix("ITEM_KIND_").lower().removeprefix("command_")
    for name, number in ItemKind.items()
    if number
}


@subcommand(
    "find",
    "shiftboss find AssertionError",
    'shiftboss find --in 12 "git rebase"',
    "shiftboss find --commands --project . --since 1w ffmpeg",
    "shiftboss find -E 'timed? ?out after [0-9]+'",
    "shiftboss find -- --force",
)
@click.argument("text", type=TEXT)
@click.option("-E", "--regex", is_flag=True, help="Take TEXT and --and as regular expressions.")
@click.option("--in", "within", type=TEXT, metavar="ID", help="Search one task or conversation.")
@click.option(
    "--and",
    "and_queries",
    type=TEXT,
    multiple=True,
    help="Further text that an item must hold. Repeatable.",
)
@click.option(
    "--commands",
    "commands_only",
    is_flag=True,
    help="Search only the commands that were run, and print each whole.",
)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(list(_KINDS.values())),
    multiple=True,
    metavar="KIND",
    help=f"Only items of this kind: {', '.join(_KINDS.values())}. Repeatable.",
)
@conversation_filters
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    metavar="N",
    help="Print at most this many items.",
)
@pass_client
def command(
    client: Client,
    /,
    text: str,
    within: str | None,
    kinds: tuple[str, ...],
    limit: int,
    **fields: Any,
) -> None:
    """Find text that an agent said or ran, newest first.

    TEXT has 2 to 200 characters, and matches in any case. It is literal unless you give --regex.
    To see a hit in its place, give its id and #SEQ to `shiftboss logs ID --around SEQ`.
    """
    request = SearchItemsRequest(query=text, **fields)
    request.kinds.extend(ItemKind.ValueType(n) for n, name in _KINDS.items() if name in kinds)
    if within and task_id_in(within):
        request.conversation_id = conversation_id_in(within)
    elif within:
        request.conversation_id = named_conversation(client, within).id
    found = client.search(request, limit=limit)
    if wants_json():
        print_json(found)
        return
    ids = shown_ids(hit.conversation_id for hit in found.hits)
    for hit in found.hits:
        place = f"task {hit.task}" if hit.task else ids[hit.conversation_id]
        if request.commands_only:
            click.echo(f"{_comment(hit, place)}\n{_whole_command(client, hit)}\n")
        else:
            click.echo(f"{_heading(hit, place)}\n    {_snippet(hit)}")
    remark(_summary(found))
    if found.stopped_early:
        remark(_STOPPED_EARLY)
    if found.hits:
        first = found.hits[0]
        place = shlex.quote(first.task or ids[first.conversation_id])
        remark(f"To open the first: shiftboss logs {place} --around {first.seq}")


def _comment(hit: Hit, place: str) -> str:
    """Return a shell comment about the hit. It is always one line, so pasting it runs nothing."""
    facts = [hit.directory, local_time(hit.create_time), f"{place} #{hit.seq}"]
    facts += ["undone"] * hit.undone
    return styled("# " + "  ".join(one_line(fact, 4096) for fact in facts if fact), dim=True)


def _whole_command(client: Client, hit: Hit) -> str:
    text = hit.command
    if hit.command_truncated:
        item = whole_item(client, hit.conversation_id, hit.item_id)
        text = item.tool.command or item.user.text
    return plain(text).rstrip("\n")


def _heading(hit: Hit, place: str) -> str:
    facts = [f"#{hit.seq} {_KINDS.get(hit.kind, 'item')}", local_time(hit.create_time)]
    if hit.undone:
        facts.append("undone")
    if hit.count > 1:
        facts.append(_matches(hit.count))
    room = _TITLE_CHARACTERS
    if sys.stdout.isatty():
        left = shutil.get_terminal_size().columns - len("  ".join([place, "", *facts]))
        room = min(room, max(left, _FEWEST_TITLE_CHARACTERS))
    columns = [
        styled(place, fg="magenta", bold=True),
        styled(one_line(hit.conversation_title, room), bold=True),
        styled("  ".join(facts), dim=True),
    ]
    return "  ".join(filter(None, columns))


def _snippet(hit: Hit) -> str:
    match = styled(re.sub(r"\s+", " ", hit.snippet.match), fg="red", bold=True)
    return styled(hit.snippet.before.lstrip()) + match + styled(hit.snippet.after.rstrip())


def _summary(found: SearchItemsResponse) -> str:
    if not found.hits:
        return f"No matches{' so far' * found.stopped_early}."
    total = ("More than " if found.capped else "") + _matches(found.total)
    items = f"{len(found.hits):,} item{'' if len(found.hits) == 1 else 's'}"
    if found.next_page_token:
        return f"{total}; showing the newest {items}. Raise --limit for more."
    return f"{total} in {items}."


def _matches(count: int) -> str:
    return f"{count:,} match{'' if count == 1 else 'es'}"
