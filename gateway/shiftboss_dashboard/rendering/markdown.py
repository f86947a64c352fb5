"""Renders an agent's Markdown: raw HTML is escaped, images become links, and links are external."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup, escape

from shiftboss_common.text.plain import plain
from shiftboss_dashboard.rendering import code, marks

# Beyond these limits, parsing would stall the services in this process for seconds.
_MAX_CHARACTERS = 100_000
_MAX_BRACKETS = 2000
_MAX_CELLS = 30_000
_MAX_URL_CHARACTERS = 2000  # A reference link repeats its URL at each use.
_LEAVES_THE_SITE = re.compile(r"https?://|mailto:", re.IGNORECASE)


def to_html(text: str, query: str = "") -> Markup:
    """Return Markdown as HTML, with the matches of `query` highlighted.

    Search counts matches in the source, so the source is shown if rendering would hide a match. It
    is also shown if parsing would be slow.
    """
    text = plain(text)
    matches = marks.count(text, query)
    if _is_quick_to_parse(text):
        # Syntax highlighting would split a match across elements.
        html = Markup(_parser.render(text, {"colours": not matches}))
        if not matches:
            return html
        if str(html := marks.in_html(html, query)).count("<mark>") == matches:
            return html
    return Markup('<div class="source">{}</div>').format(marks.in_text(text, query))


def _is_quick_to_parse(text: str) -> bool:
    if len(text) > _MAX_CHARACTERS or text.count("[") > _MAX_BRACKETS:
        return False
    # The parser pads a table's short rows with empty cells.
    lines = text.split("\n")
    return len(lines) * max(line.count("|") + 1 for line in lines) <= _MAX_CELLS


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        token = tokens[idx]
        language = "".join(token.info.split()[:1]) if env["colours"] else ""
        lines = code.coloured_lines(token.content.removesuffix("\n"), language)
        return '<pre tabindex="0"><code>{}</code></pre>\n'.format("\n".join(lines))

    def link_open(
        self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType
    ) -> str:
        return _anchor(str(tokens[idx].attrGet("href")))

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        token = tokens[idx]
        return f"{_anchor(str(token.attrGet('src')))}{escape(token.content or 'image')}</a>"

    def th_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Align a cell by a class, since the content security policy forbids style attributes."""
        side = str(tokens[idx].attrGet("style") or "left").rpartition(":")[2]
        return f'<{tokens[idx].tag} class="{side}">'

    def td_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return self.th_open(tokens, idx, options, env)


def _anchor(url: str) -> str:
    """Return a link's opening tag. Only web and mail URLs get an href.

    Agents link to files by path, and such a link would resolve to a page of the dashboard.
    """
    if len(url) > _MAX_URL_CHARACTERS:
        return "<a>"
    if not _LEAVES_THE_SITE.match(url):
        return f'<a title="{escape(url)}">'
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">'


_parser = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
