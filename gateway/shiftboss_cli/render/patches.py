"""Reads git's unified diff, which arrives in pages that may end anywhere."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

_FILE = "diff --git "


class Part(Enum):
    HEADER = auto()
    HUNK = auto()
    ADDED = auto()
    REMOVED = auto()
    CONTEXT = auto()


@dataclass
class FileChange:
    path: str
    added: int = 0
    removed: int = 0
    note: str = ""


def parts_of(pages: Iterable[str]) -> Iterator[tuple[Part, str]]:
    """Yield each line with what it is. Only its place tells a "--- x" from a removed "-- x"."""
    in_header = False
    for line in _lines(pages):
        in_header = line.startswith(_FILE) or (in_header and not line.startswith("@@"))
        marks = {"@": Part.HUNK, "+": Part.ADDED, "-": Part.REMOVED}
        yield Part.HEADER if in_header else marks.get(line[:1], Part.CONTEXT), line


def files_of(pages: Iterable[str]) -> list[FileChange]:
    files: list[FileChange] = []
    for part, line in parts_of(pages):
        if line.startswith(_FILE):
            # Unless it is renamed, which a later line says, the two names are equally long.
            names = line.removeprefix(_FILE)
            files.append(FileChange(_unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")))
        elif files and part is Part.HEADER:
            _take_header(files[-1], line)
        elif files:
            files[-1].added += part is Part.ADDED
            files[-1].removed += part is Part.REMOVED
    return files


def _take_header(file: FileChange, line: str) -> None:
    note = ""
    match line.split(" ", 2):
        case ["rename" | "copy" as how, "from", name]:
            note = f"{'renamed' if how == 'rename' else 'copied'} from {_unquoted(name)}"
        case ["rename" | "copy", "to", name]:
            file.path = _unquoted(name)
        case ["new" | "deleted" as what, "file", _]:
            note = what
        case ["new", "mode", mode]:
            note = f"mode {mode[-3:]}"
        case ["Binary", "files", _]:
            note = "binary"
    file.note = ", ".join(filter(None, (file.note, note)))


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a string of C."""
    if not name.startswith('"'):
        return name
    return codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")


def _lines(pages: Iterable[str]) -> Iterator[str]:
    rest = ""
    for page in pages:
        *lines, rest = (rest + page).split("\n")
        yield from lines
    if rest:
        yield rest
