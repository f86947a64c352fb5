"""Matches paths against patterns in the style of .gitignore.

Case is ignored, since a file system may ignore it. Matching takes time in proportion to the
lengths of the pattern and the path, which one regular expression for the pattern would not.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shiftboss_common.text.plain import one_line

MAX_PATTERNS = 100
MAX_CHARACTERS = 200
_ANY_DEPTH = "**"
_ESCAPE = re.compile(r"\\([*?\[\]!# ])")


@dataclass(frozen=True)
class Pattern:
    text: str
    parts: tuple[str, ...]
    is_exception: bool
    is_for_folders: bool
    literal: str  # A text that is in every path that matches, which rules out most at once.

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        body = _folded(text.removeprefix("!")).replace("[^", "[!")
        body = _ESCAPE.sub(
            lambda escape: f"[{escape[1]}]" if escape[1] in "*?[" else escape[1], body
        )
        parts = [part for part in body.split("/") if part]
        if "/" not in body.rstrip("/"):
            parts.insert(0, _ANY_DEPTH)
        if parts[-1] == _ANY_DEPTH:
            parts.append("*")
        literal = max(re.split(r"[*?/]", body.partition("[")[0]), key=len)
        return cls(text, tuple(parts), text.startswith("!"), body.endswith("/"), literal)

    def matches(self, names: Sequence[str], *, is_link: bool) -> bool:
        """Return whether it matches the path or a folder above it.

        A link or a submodule may stand for a folder, so it also matches if it is on the way.
        """
        parts, end = self.parts, len(self.parts)
        places = {0}
        for depth, name in enumerate(names, 1):
            for at in range(end):
                if at in places and parts[at] == _ANY_DEPTH:
                    places.add(at + 1)
            stay = {at for at in places if at < end and parts[at] == _ANY_DEPTH}
            places = {at + 1 for at in places - stay if at < end and fnmatchcase(name, parts[at])}
            if end in places and (depth < len(names) or is_link or not self.is_for_folders):
                return True
            if is_link and depth == len(names) and places:
                return True
            if not (places := places | stay):
                break
        return False


class Patterns:
    def __init__(self, texts: Iterable[str]) -> None:
        self._patterns = [Pattern.parse(text) for text in texts]

    def match(self, path: str, *, is_link: bool = False) -> str:
        """Return the last pattern that matches, or "" if there is none or it is an exception."""
        path = _folded(path)
        for pattern in reversed(self._patterns):
            if (is_link or pattern.literal in path) and pattern.matches(
                path.split("/"), is_link=is_link and not pattern.is_exception
            ):
                return "" if pattern.is_exception else pattern.text
        return ""


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def problem_with(texts: Sequence[str]) -> str | None:
    """Return what is wrong with the value of `protect`, if anything."""
    if len(texts) > MAX_PATTERNS:
        return f"protect has more than {MAX_PATTERNS} patterns; name folders, or use wildcards."
    for text in texts:
        if way_out := _way_out(text):
            return f'protect cannot hold "{one_line(text, 70)}"; {way_out}.'
    return None


def _way_out(text: str) -> str:
    """Most of these are valid in .gitignore, but would silently protect nothing."""
    body = text.removeprefix("!")
    if len(text) > MAX_CHARACTERS:
        return f"a pattern has at most {MAX_CHARACTERS} characters"
    if not text.isprintable() or body != body.strip():
        return "remove the spaces at its ends, and any control characters"
    if "\\" in _ESCAPE.sub("", body):
        return 'separate folders with "/"'
    if re.search(r"\{[^{}]*,[^{}]*\}", body):
        return "braces are not expanded, so write one pattern for each choice"
    if not body.strip("/") or body.startswith("~/") or {".", ".."} & {*body.split("/")}:
        return 'name files of the project, from its top, like "/migrations/" or "*.sql"'
    return ""
