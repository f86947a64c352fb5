"""Marks the words that differ between a removed line and the line that replaces it."""

import html
import re
from collections.abc import Sequence

from markupsafe import Markup, escape

from shiftboss_common.git.changed_words import Span

_TAG = re.compile(r"(<[^>]*>)")


def mark(markup: Markup, spans: Sequence[Span]) -> Markup:
    """Mark spans of the text in our own HTML, in which every "<" opens a tag."""
    pieces, offset = _TAG.split(markup), 0
    for index in range(0, len(pieces), 2):
        text, parts, at = html.unescape(pieces[index]), [], 0
        for start, end in spans:
            start, end = max(start - offset, 0), min(end - offset, len(text))
            if start < end:
                parts += [escape(text[at:start]), Markup("<mark>%s</mark>") % text[start:end]]
                at = end
        pieces[index] = "".join([*parts, escape(text[at:])])
        offset += len(text)
    return Markup("".join(pieces))
