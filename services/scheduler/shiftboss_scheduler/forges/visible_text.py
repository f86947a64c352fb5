"""Reduces a forge's Markdown to the text that a reader of the rendered page sees.

A person approves what the page shows, so an agent must get nothing else. Forges differ in how they
render odd markup, and whatever one of them may hide is left out. The parser is slow to import and
can take a second, so import this on demand and call it in a thread.
"""

import html
import re
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.verbatim import without_invisible
from shiftboss_scheduler.forges import formulas

MAX_CHARACTERS = 65_536  # GitHub's own limit.
LEFT_OUT = "[left out]"
# Beyond these, parsing takes many seconds.
_MAX_BRACKETS = 2000
_MAX_CELLS = 30_000
# Gitea shows nothing of a text whose elements nest 512 deep, and the parser stops at 100.
_MAX_DEPTH = 99

_FRONT_MATTER = re.compile(r"\s*-{3,}[ \t]*\n.*?\n-{3,}[ \t]*$", re.DOTALL | re.MULTILINE)
_FOOTNOTE = re.compile(r"[\s>*+\-\d.)]*\[\^[^\]]+\]:")
_DRAWN_LANGUAGES = ("mermaid", "math", "geojson", "topojson", "stl")
_MISSED_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.DOTALL)
# The standard library's parser ends comments and tags earlier than a browser, in ways that vary
# with Python's version. Here, whatever is not closed runs to the end.
_MARKUP = re.compile(
    r"""
      <!-- .*? (?:-->|\Z) | <!\[CDATA\[ .*? (?:]]>|\Z) | <\? .*? (?:\?>|\Z)
    | < (?P<end>/?) (?P<name>[a-zA-Z][^\t\n\f\r />]*)
      (?P<attributes> (?: =[\t\n\f\r ]* (?: "[^"]*"? | '[^']*'? | [^\t\n\f\r >]* ) | [^>=] )* ) >?
    | <[!/] [^>]* >?
    """,
    re.DOTALL | re.VERBOSE,
)
_VALUE = re.compile(r"""=[\t\n\f\r ]*(?:"[^"]*"|'[^']*'|[^\t\n\f\r ]*)""")
_HIDING_ATTRIBUTES = {"hidden", "style", "class", "popover", "color", "size", "aria-hidden"}
# Forges disagree on whether the content of these is markup.
_RAW = {
    *("script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes", "noscript"),
    *("plaintext", "svg", "math", "select"),
}
_HIDING = _RAW | {
    *("details", "template", "dialog", "object", "applet", "video", "audio", "canvas", "datalist"),
    *("rp", "bdo", "meter", "progress", "frameset", "nostyle"),
}
_SHRINKING = {"sub", "sup", "small", "rt"}
_BLOCKS = {"p", "div", "table", "dl", "summary", "details", "section", "figure", "center"}
_HEADINGS = {f"h{level}": "#" * level for level in range(1, 7)}
# What stands for each element's start and end.
_SIGNS = {
    **dict.fromkeys(_BLOCKS, ("\n\n", "\n\n")),
    **{name: (f"\n\n{sign} ", "\n\n") for name, sign in _HEADINGS.items()},
    **dict.fromkeys(("s", "del", "strike"), ("~~", "~~")),
    **dict.fromkeys(("td", "th"), ("", " | ")),
    **dict.fromkeys(("ul", "ol", "dt", "dd", "caption"), ("\n", "\n")),
    "tr": ("\n| ", ""),
    "li": ("\n- ", ""),
    "blockquote": ("\n\n[quote]\n\n", "\n\n[end of quote]\n\n"),
    "pre": ("\n\n```\n", "```\n\n"),
    "code": ("`", "`"),
}
_VOID = {"br": "\n", "hr": "\n\n---\n\n", "img": "[image]", "input": "", "source": "", "wbr": ""}
# In code, these stand in for characters that would otherwise be tidied or taken for markup.
_IN_CODE, _FROM_CODE = str.maketrans("$<\n ", "\1\2\3\4"), str.maketrans("\1\2\3\4", "$<\n ")

_parser = MarkdownIt("js-default", {"html": True})
# A link that the parser refused would stay as text, with its address and title.
_parser.validateLink = lambda url: True  # type: ignore[method-assign]


def visible_text(markdown: str) -> str:
    """Raise InvalidArgument for a text past the limits: to cut it could uncover what it hides."""
    source = re.sub(r"\r\n?", "\n", markdown)
    lines = source.split("\n")
    if len(source) > MAX_CHARACTERS:
        raise InvalidArgument(f"it is over {MAX_CHARACTERS:,} characters")
    # The parser pads a table's short rows with empty cells.
    cells = len(lines) * max(line.count("|") for line in lines)
    if source.count("[") > _MAX_BRACKETS or cells > _MAX_CELLS:
        raise InvalidArgument("it has too many brackets or table cells")
    tokens = _parser.parse(source)
    _check_depth(_parser.renderer.render(tokens, _parser.options, {}))
    # Gitea folds front matter away.
    front_matter = _FRONT_MATTER.match(source)
    first_line = front_matter[0].count("\n") + 1 if front_matter else 0
    shown = formulas.before_unclosed(_before_footnotes(tokens, lines), lines)
    page = _Page()
    page.read(_render([t for t in shown if t.map and t.map[0] < first_line]), shows=False)
    page.read(_render([t for t in shown if not (t.map and t.map[0] < first_line)]))
    return page.text() + f"\n\n{LEFT_OUT}" * (len(shown) < len(tokens))


def _check_depth(markup: str) -> None:
    names, doubtful = list[str](), 0
    for found in _MARKUP.finditer(markup):
        name = (found["name"] or "").lower()
        # A forge may end a comment or a tag earlier, and find elements in its rest.
        doubtful += len(re.findall("<[a-zA-Z]", found[0][1:]))
        if found["end"] and names[-1:] == [name]:
            names.pop()
        elif name and not found["end"] and name not in _VOID:
            names.append(name)
        if len(names) + doubtful > _MAX_DEPTH:
            raise InvalidArgument("its markup is nested too deeply")


def _before_footnotes(tokens: list[Token], lines: list[str]) -> list[Token]:
    """A forge hides a footnote that nothing refers to, and the parser cannot tell where it ends."""
    in_code = {
        n for t in tokens if t.type in ("fence", "code_block") and t.map for n in range(*t.map)
    }
    found = (n for n, line in enumerate(lines) if n not in in_code and _FOOTNOTE.match(line))
    first = next(found, len(lines))
    late = (n for n, t in enumerate(tokens) if t.map and t.map[1] > first and not t.nesting)
    return tokens[: next(late, len(tokens))]


def _render(tokens: list[Token]) -> str:
    rendered = []
    for token in tokens:
        token.attrs.pop("style", None)  # A table cell's alignment.
        if token.type == "inline":
            formulas.blank(token, LEFT_OUT)
        if token.type == "fence":
            if token.info.strip() == "suggestion":
                what = (
                    "replacement for these lines:" if token.content else "deletion of these lines."
                )
                rendered.append(Token("html_block", "", 0, content=f"Suggested {what}\n"))
            if token.info.strip().lower().startswith(_DRAWN_LANGUAGES):
                token.content = f"{LEFT_OUT}\n"
            token.info = ""
        rendered.append(token)
    return str(_parser.renderer.render(rendered, _parser.options, {}))


@dataclass
class _Element:
    name: str
    hides: bool  # Its own content, or else it is inside an element that does.
    is_code: bool
    shrinks: int
    # Whether it is a closed <details> whose summary, which shows, may come next.
    awaits_summary: bool = False


class _Page:
    """Collects the text of HTML. An end tag counts only if it closes the innermost element."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._open = [_Element("", hides=False, is_code=False, shrinks=0)]
        self._gave_up = False

    def read(self, markup: str, *, shows: bool = True) -> None:
        position, known = 0, len(self._parts)
        for found in _MARKUP.finditer(markup):
            self._add_text(markup[position : found.start()])
            position, name = found.end(), (found["name"] or "").lower()
            closes = bool(found["end"]) and name == self._open[-1].name
            if not closes and (
                self._open[-1].name in _RAW or self._may_end_summary(name, bool(found["end"]))
            ):
                self._gave_up = True
            if self._gave_up:
                break
            if closes:
                self._end()
            elif name and not found["end"]:
                self._start(name, found["attributes"])
        else:
            self._add_text(markup[position:])
        if not shows:
            del self._parts[known:]

    def text(self) -> str:
        text = _MISSED_COMMENT.sub("", "".join(self._parts))
        text = formulas.blank_in_page(text, LEFT_OUT)
        text = re.sub(r" ?\n ?", "\n", re.sub(r"[ \t]+", " ", text))
        text = re.sub(r"\n{3,}", "\n\n", re.sub(r"\n-\n+(?!-)", "\n- ", text))
        return re.sub(r"\n\n(?=[-|] )", "\n", text).strip().translate(_FROM_CODE)

    def _may_end_summary(self, name: str, is_end: bool) -> bool:
        """Return whether, by this tag, a browser could leave a folded summary before we do."""
        if self._open[-1].hides or not any(element.hides for element in self._open):
            return False
        return any(name == element.name for element in self._open) if is_end else name == "summary"

    def _add_text(self, markup: str) -> None:
        element = self._open[-1]
        if not (element.hides or self._gave_up):
            text = without_invisible(html.unescape(markup))
            if element.is_code:
                self._parts.append(text.translate(_IN_CODE))
            elif text.strip() or element.name != "tr":
                self._parts.append(text)

    def _start(self, name: str, attributes: str) -> None:
        parent = self._open[-1]
        given = set(re.split(r"[\t\n\f\r /]+", _VALUE.sub(" ", attributes).lower()))
        is_summary, parent.awaits_summary = parent.awaits_summary and name == "summary", False
        is_hidden = parent.hides and not is_summary
        if name in _VOID:
            self._parts.append("" if is_hidden else _VOID[name])
            return
        shrinks = parent.shrinks + (name in _SHRINKING)
        is_styled = shrinks > 2 or not given.isdisjoint(_HIDING_ATTRIBUTES)
        hides = is_styled or (name in _HIDING and not (name == "details" and "open" in given))
        # Prose has words such as <path>, which nothing closes and a forge drops.
        is_known = name in _SIGNS or name in _SHRINKING
        if not (hides or is_known or any(name == element.name for element in self._open)):
            return
        if not is_hidden:
            self._parts.append(f" {LEFT_OUT} " if hides else self._sign(name, 0))
        is_code = parent.is_code or name in ("code", "pre")
        is_folded = name == "details" and hides and not (is_hidden or is_styled)
        self._open.append(_Element(name, is_hidden or hides, is_code, shrinks, is_folded))

    def _end(self) -> None:
        element = self._open.pop()
        self._parts.append("" if element.hides else self._sign(element.name, 1))

    def _sign(self, name: str, side: int) -> str:
        return "" if self._open[-1].is_code else _SIGNS.get(name, ("", ""))[side]
