"""Renders a conversation's items.

An item shows the same text that search reads, so that the highlights agree with the match count.
"""

from collections.abc import Iterable, Iterator, Sequence

from markupsafe import Markup

from shiftboss.chat.v1.item_pb2 import APPROVAL_STATE_APPROVED, ORIGIN_SYSTEM, Item
from shiftboss_common.contracts import artifacts
from shiftboss_common.contracts.item_text import Part, Role, readable_parts
from shiftboss_common.text.verbatim import escape_invisible
from shiftboss_dashboard.rendering import diffs, markdown, marks, output
from shiftboss_dashboard.rendering.templating import render

_MARKDOWN_KINDS = ("assistant", "reasoning", "plan")
_STEP_KINDS = ("tool", "reasoning")
_HIDDEN_HEAD = Markup("<span data-head hidden>{}</span>{}")


def to_html(item: Item, query: str = "", *, opened: bool = False, tail: bool = False) -> Markup:
    """Return an item's HTML. A collapsed item has a body only if `opened`, or if it matches.

    With `tail`, all but the end of a command's output is hidden, for the page's script to reveal.
    """
    kind, parts = item.WhichOneof("body") or "unknown", readable_parts(item)
    folded = kind in _STEP_KINDS or (kind == "user" and item.origin == ORIGIN_SYSTEM)
    is_step = kind in _STEP_KINDS or item.approval.state == APPROVAL_STATE_APPROVED
    matches = any(marks.count(part.text, query) for part in parts)
    has_body = opened or matches or not folded
    title = parts.pop(0).text if parts and parts[0].role == Role.TITLE else ""
    # Search does not read the title of a request that is closed, so it gets no highlights.
    unsearched = "" if title or parts else escape_invisible(item.approval.title)
    context = {
        "item": item,
        "kind": kind,
        "artifacts": artifacts,
        "folded": folded,
        "group": "undone" if item.undone else "steps" * is_step,
        "title": marks.in_text(title, query) or unsearched,
        "preview": parts[0].text if parts else "",
        "body": list(_rendered_parts(parts, kind, query, tail)) if has_body else None,
    }
    return Markup(render("item.html", context))


def all_to_html(items: Iterable[Item], query: str = "") -> Markup:
    return Markup("").join(to_html(item, query) for item in items)


def tail_to_html(items: Sequence[Item]) -> Markup:
    """Render the items of a page that is shown from its end, and has no highlights."""
    return Markup("").join(to_html(item, tail=not n) for n, item in enumerate(items))


def _rendered_parts(
    parts: Iterable[Part], kind: str, query: str, tail: bool
) -> Iterator[tuple[str, Markup]]:
    """Yield each part's CSS class and HTML."""
    path = ""
    for role, text in parts:
        path = text if role == Role.PATH else path
        if role == Role.DIFF:
            yield "diff", diffs.to_html(text, path, query)
        elif role == Role.TEXT and kind in _MARKDOWN_KINDS:
            yield "prose", markdown.to_html(text, query)
        elif tail and kind == "command_output" and (cut := output.start_of_tail(text)):
            yield "source text", _HIDDEN_HEAD.format(text[:cut], text[cut:])
        else:
            yield f"source {role.name.lower().replace('_', '-')}", marks.in_text(text, query)
