"""Finds the formulas in parsed Markdown that can hide text, by a TeX command or a comment.

Forges pair a formula's delimiters in different ways, so the widest pairing counts.
"""

import re

from markdown_it.token import Token

_TEX = re.compile(r"\\[a-zA-Z]|%")
_OPENER = re.compile(r"\$|\\[(\[]")
_CLOSER = re.compile(r"\$(?![a-zA-Z0-9])|\\[)\]]")  # Not a price, or a shell's variable.
_BLOCK_OPENER = re.compile(r"^[ \t]*(?:\$\$|\\\[)", re.MULTILINE)
_IN_PAGE = re.compile(r"\$\$[^$]+\$\$|\$(?!\s)(?:[^$\n]|\n(?!\n))+\$(?!\w)")


def before_unclosed(tokens: list[Token], lines: list[str]) -> list[Token]:
    """A block's formula that its own paragraph does not close has no certain end."""
    for number, token in enumerate(tokens):
        if token.type == "inline" and token.map and _leaves_block_open(token.content):
            return tokens[:number] if _TEX.search("\n".join(lines[token.map[0] :])) else tokens
    return tokens


def blank(inline: Token, mark: str) -> None:
    """Put `mark` for a paragraph's formulas and all between them. Its HTML tags still count."""
    source, children = inline.content, inline.children or []
    start = _first_opener(source, children)
    end = max((found.end() for found in _CLOSER.finditer(source)), default=0)
    if start is None or not _TEX.search(source, start, end):
        return
    # The parser keeps no positions, so only plain text is known to lie outside the formulas.
    before, after = source[:start], source[end:]
    first, last = children[0], children[-1]
    before *= first.type == "text" and first.content.startswith(before)
    after *= last.type == "text" and last.content.endswith(after)
    inline.children = [
        Token("text", "", 0, content=before + mark),
        *(child for child in children if child.type == "html_inline"),
        Token("text", "", 0, content=after),
    ]


def blank_in_page(text: str, mark: str) -> str:
    """GitHub looks for formulas after it has rendered, so also in HTML and among entities."""
    return _IN_PAGE.sub(lambda found: mark if re.search(r"[\\%]", found[0]) else found[0], text)


def _leaves_block_open(source: str) -> bool:
    position = 0
    while opener := _BLOCK_OPENER.search(source, position):
        closer = r"(?<!\\)" + (r"\$\$" if "$" in opener[0] else r"\\\]")
        rest = re.compile(rf"[^\n]*?{closer}|.*?{closer}[ \t]*$", re.DOTALL | re.MULTILINE)
        if not (closed := rest.match(source, opener.end())):
            return True
        position = closed.end()
    return False


def _first_opener(source: str, children: list[Token]) -> int | None:
    """Return a place at or before the first opener outside code, if there is one."""
    places = [found.start() for found in _OPENER.finditer(source)]
    in_code = [len(_OPENER.findall(c.content)) * (c.type == "code_inline") for c in children]
    if len(places) <= sum(in_code):
        return None
    # Escapes are gone from a text's content, and a link's address was never in it.
    doubtful = (
        number
        for number, child in enumerate(children)
        if child.type != "code_inline" and (child.attrs or re.search(r"[$(\[]", child.content))
    )
    return places[sum(in_code[: next(doubtful, 0)])]
