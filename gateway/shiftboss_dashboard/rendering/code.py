"""Syntax highlighting."""

import functools
from pathlib import PurePosixPath
from typing import Any

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String

# A lexer's regular expressions hold the GIL, and some are very slow on unusual input. So only short
# texts are highlighted, and only in the most widely used languages.
MAX_CHARACTERS = 20_000
_MAX_LINE_CHARACTERS = 400
_LEXERS = {
    "bash": "sh shell zsh console",
    "c": "h",
    "cpp": "cc hpp c++",
    "csharp": "cs",
    "css": "",
    "diff": "patch",
    "go": "",
    "html": "",
    "java": "",
    "javascript": "js mjs cjs jsx",
    "json": "",
    "kotlin": "kt",
    "php": "",
    "python": "py pyi",
    "ruby": "rb",
    "rust": "rs",
    "sql": "",
    "swift": "",
    "toml": "",
    "typescript": "ts tsx",
    "yaml": "yml",
}
_NAMES = {alias: name for name, others in _LEXERS.items() for alias in (name, *others.split())}
_CLASSES = {
    Comment: "comment",
    Keyword: "keyword",
    String: "string",
    Number: "number",
    Name.Function: "name",
    Name.Class: "name",
    Name.Tag: "name",
    Name.Decorator: "name",
    Name.Builtin: "number",
    Generic.Inserted: "inserted",
    Generic.Deleted: "deleted",
}


def language_of(path: str) -> str:
    return PurePosixPath(path).suffix.removeprefix(".")


def coloured_lines(code: str, language: str) -> list[Markup]:
    """Return each line as HTML that closes its own tags."""
    lines, name = code.split("\n"), _NAMES.get(language.lower())
    if not name or len(code) > MAX_CHARACTERS or max(map(len, lines)) > _MAX_LINE_CHARACTERS:
        return [escape(line) for line in lines]
    tokens = [(kind, text) for _, kind, text in _lexer(name).get_tokens_unprocessed(code + "\n")]
    if "".join(text for _, text in tokens) != code + "\n":
        return [escape(line) for line in lines]
    html = "".join("\n".join(_span(kind, p) for p in text.split("\n")) for kind, text in tokens)
    return [Markup(line) for line in html.split("\n")[:-1]]


@functools.cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name)


def _span(kind: Any, text: str) -> str:
    name = _class_of(kind)
    return f'<span class="c-{name}">{escape(text)}</span>' if name and text else str(escape(text))


@functools.cache
def _class_of(kind: Any) -> str:
    return next((_CLASSES[family] for family in reversed(kind.split()) if family in _CLASSES), "")
