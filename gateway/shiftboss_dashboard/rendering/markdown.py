"""An agent's Markdown. HTML in it stays text, no picture is fetched, and links go to the web."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup, escape

from shiftboss_common.text.plain import plain
from shiftboss_dashboard.rendering import code, marks

# Past these, parsing would take seconds from the services that share the process.
_MAX_CHARACTERS = 100_000
_MAX_BRACKETS = 2000
_MAX_CELLS = 30_000
_MAX_URL_CHARACTERS = 2000  # A reference repeats its address at each use.
_LEAVES_THE_SITE = re.compile(r"https?://|mailto:", re.IGNORECASE)


def to_html(text: str, query: str = "") -> Markup:
    """Search counts matches in the source. If one would not show, the source is shown instead."""
    text = plain(text)
    matches = marks.count(text, query)
    if _is_quick_to_parse(text):
        # Colours would cut a match into pieces.
        html = Markup(_parser.render(text, {"colours": not matches}))
        if not matches:
            return html
        if str(html := marks.in_html(html, query)).count("<mark>") == matches:
            return html
    return Markup('<div class="source">{}</div>').format(marks.in_text(text, query))


def _is_quick_to_parse(text: str) -> bool:
    if len(text) > _MAX_CHARACTERS or text.count("[") > _MAX_BRACKETS:
        return False
    # A table fills its short rows up with cells.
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
        """The content security policy forbids the style attribute that would align a cell."""
        side = str(tokens[idx].attrGet("style") or "left").rpartition(":")[2]
        return f'<{tokens[idx].tag} class="{side}">'

    def td_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return self.th_open(tokens, idx, options, env)


def _anchor(url: str) -> str:
    """Agents link to files by their paths, which on this site would lead astray."""
    if len(url) > _MAX_URL_CHARACTERS:
        return "<a>"
    if not _LEAVES_THE_SITE.match(url):
        return f'<a title="{escape(url)}">'
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">'


_parser = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
