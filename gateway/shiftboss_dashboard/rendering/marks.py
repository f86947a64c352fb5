"""Highlights a query's matches, exactly those that search counts."""

import html
import re

from markupsafe import Markup, escape

from shiftboss_common.text.plain import fold

_TAG = re.compile(r"(<[^>]*>)")


def count(text: str, query: str) -> int:
    return fold(text).count(fold(query)) if query else 0


def in_text(text: str, query: str) -> Markup:
    """Return the text escaped, with one <mark> around each match."""
    if not query:
        return escape(text)
    pieces, at = [], 0
    for between in fold(text).split(fold(query)):
        start = at + len(between)
        pieces.append(str(escape(text[at:start])))
        at = start + len(query)
        if start < len(text):
            pieces.append(f"<mark>{escape(text[start:at])}</mark>")
    return Markup("".join(pieces))


def in_html(markup: Markup, query: str) -> Markup:
    """Highlight matches between the tags of our own HTML, in which every "<" opens a tag."""
    pieces = _TAG.split(markup)
    pieces[::2] = (in_text(html.unescape(text), query) for text in pieces[::2])
    return Markup("".join(pieces))
