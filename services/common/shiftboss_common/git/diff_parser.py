"""Parses the output of `git diff`, which arrives in pages that may end in the middle of a line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

_FILE_START = "diff --git "
_SECOND_NAME = re.compile(r'.* ("?b/.*)')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROL_CHARACTERS = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))


class LineKind(Enum):
    FILE_HEADER = auto()
    HUNK_HEADER = auto()
    ADDED = auto()
    REMOVED = auto()
    CONTEXT = auto()


_KINDS_BY_PREFIX = {"@": LineKind.HUNK_HEADER, "+": LineKind.ADDED, "-": LineKind.REMOVED}


@dataclass
class FileDiff:
    """One file's part of a diff. Paths are unquoted, and modes are octal, such as "100755"."""

    path: str  # Empty for the lines before the first header, if the input starts inside a file.
    added_lines: int = 0
    removed_lines: int = 0
    created_with_mode: str = ""
    deleted_with_mode: str = ""
    changed_to_mode: str = ""
    renamed_from: str = ""
    copied_from: str = ""
    binary: bool = False
    hunk_lines: list[str] = field(default_factory=list)  # Including the "@@" lines.
    # The id of the new content, as abbreviated by git. Empty if it is unchanged.
    blob: str = field(default="", compare=False)
    unchanged_mode: str = field(default="", compare=False)

    @property
    def version(self) -> str:
        """What a file is marked as seen with, which differs once it has changed again."""
        mode = self.unchanged_mode or self.changed_to_mode or self.created_with_mode
        return f"{self.blob} {mode}"


def parse_lines(pages: Iterable[str]) -> Iterator[tuple[LineKind, str]]:
    """Yield each line's kind, and its text without the newline."""
    # Only its position distinguishes the header line "--- x" from the removed line "-- x".
    in_header = False
    for line in _lines(pages):
        in_header = line.startswith(_FILE_START) or (in_header and not line.startswith("@@"))
        if in_header:
            yield LineKind.FILE_HEADER, line
        else:
            yield _KINDS_BY_PREFIX.get(line[:1], LineKind.CONTEXT), line


def parse_files(pages: Iterable[str], *, keep_hunks: bool = True) -> list[FileDiff]:
    """Return the files of a whole diff, or of any slice of one.

    Without `keep_hunks` the lines are only counted, so a large diff is never held in memory.
    """
    files: list[FileDiff] = []
    for kind, line in parse_lines(pages):
        if line.startswith(_FILE_START):
            files.append(FileDiff(_new_path(line.removeprefix(_FILE_START))))
        elif kind is LineKind.FILE_HEADER:
            _read_header_line(files[-1], line)
        else:
            if not files:
                files.append(FileDiff(""))
            files[-1].added_lines += kind is LineKind.ADDED
            files[-1].removed_lines += kind is LineKind.REMOVED
            if keep_hunks:
                files[-1].hunk_lines.append(line)
    return files


def _new_path(names: str) -> str:
    """Return the second path of "a/OLD b/NEW", or "" if the text is cut off before that path."""
    # Git does not quote a name for its spaces, so a path can itself contain " b/". But the two
    # paths are equal, except for a rename or a copy, whose "to" line then corrects the guess.
    middle = len(names) // 2
    old, new = names[:middle], names[middle + 1 :]
    if old.replace("a/", "b/", 1) != new:
        match = _SECOND_NAME.fullmatch(names)
        new = match[1] if match else ""
    return _unquote(new).removeprefix("b/")


def _read_header_line(file: FileDiff, line: str) -> None:
    match line.split(" ", 2):
        case ["rename", "from", name]:
            file.renamed_from = _unquote(name)
        case ["copy", "from", name]:
            file.copied_from = _unquote(name)
        case ["rename" | "copy", "to", name]:
            file.path = _unquote(name)
        case ["new", "file", rest]:
            file.created_with_mode = rest.removeprefix("mode ")
        case ["deleted", "file", rest]:
            file.deleted_with_mode = rest.removeprefix("mode ")
        case ["new", "mode", mode]:
            file.changed_to_mode = mode
        case ["index", blobs, *mode]:
            file.blob, file.unchanged_mode = blobs.partition("..")[2], "".join(mode)
        case ["Binary", "files", _]:
            file.binary = True


def _unquote(name: str) -> str:
    """Decode a name that git has quoted as a C string. Bytes that are not UTF-8 become U+FFFD."""
    if not name.startswith('"'):
        return name
    return _ESCAPE.sub(_unescape, name[1:].removesuffix('"').encode()).decode(errors="replace")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if len(code) == 3:
        return bytes([int(code, 8)])
    return bytes([_CONTROL_CHARACTERS.get(code[0], code[0])])


def _lines(pages: Iterable[str]) -> Iterator[str]:
    rest = ""
    for page in pages:
        # Not `splitlines`, which also splits at form feeds and other characters within a line.
        *lines, rest = (rest + page).split("\n")
        yield from lines
    if rest:
        yield rest
