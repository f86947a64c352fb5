"""Reads a list of tasks: one prompt a line, Markdown, or TOML."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shiftboss_cli.args.task_files.lines import TaskText
from shiftboss_cli.render.output import full_stop
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_options import OPTIONS, Fields, TaskOption, opposite_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES
from shiftboss_common.text.plain import encodable, one_line, suggestion
from shiftboss_common.text.toml_files import Lines, Place, decode_text, parse_toml
from shiftboss_common.text.units import format_size

MAX_TASKS = 10_000
_LISTS = ("task", "tasks")
_OTHER_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml", ".xlsx", ".docx", ".rtf")
_HEADER = re.compile(r"^[^\S\n]*+\[\[ *tasks? *\]\][^\S\n]*+(?:#.*)?$", re.MULTILINE)
_TOML = re.compile(
    r"^[^\S\n]*+(?:\[\[? *(?:tasks?|defaults) *\]\]?[^\S\n]*+(?:#.*)?$|tasks? *= *\[)",
    re.MULTILINE | re.IGNORECASE,
)
_TOML_START = re.compile(r"(?:\s*+#.*+)*+\s*+(?:\[|[\w\"-]+ *=)")
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdown", ".mkd", ".mdx")
# A line that starts an item, a subheading, front matter, code or a comment.
_MARKDOWN_SIGN = re.compile(
    r"^(?:[^\S\n]|[\ufeff\u200b])*+"
    r"(?:(?:[-*+]|\d{1,9}[.)]|#{2,6}|[-*+]?\[[ xX]?\])\s|[•◦▪‣●☐☑☒✅]|---|\+\+\+|```|~~~|<!--)",
    re.MULTILINE,
)
_OPEN_ITEM = re.compile(r"^(?:[-*+]|\d{1,9}[.)]) (?:\[ \] )?\w", re.MULTILINE)
# Parsing takes seconds for each 100,000 lines, and no file of 10,000 tasks needs more.
_MAX_LINES = 200_000


@dataclass(frozen=True)
class Entry:
    fields: Fields
    source: str = ""
    name: str = ""


@dataclass(frozen=True)
class TaskFile:
    entries: list[Entry]
    defaults: Fields = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Tell the user how non-task text was treated.


def read_task_file(given: str, *, commands: bool = False) -> TaskFile:
    """Read a path, or standard input for a dash. With `commands`, its prompts go to a shell."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path.expanduser can raise.
    name = "Standard input" if given == "-" else one_line(encodable(path.name), 80)
    # Otherwise each line of the file would become a task.
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InvalidArgument(
            f"{name} is not a task file; use one prompt a line, Markdown or TOML."
        )
    if given == "-":
        content = sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1)
    else:
        with path.open("rb") as file:
            content = file.read(MAX_MESSAGE_BYTES + 1)
    if len(content) > MAX_MESSAGE_BYTES:
        raise InvalidArgument(f"{name} is over {format_size(MAX_MESSAGE_BYTES)}; split it.")
    text = decode_text(content, name)
    declared = path.suffix.lower() in _MARKDOWN_SUFFIXES
    # Markdown and TOML can each quote the other, so in doubt the start of the file decides.
    may_be_quoted = (declared or "```" in text) and not _TOML_START.match(text)
    if path.suffix.lower() == ".toml" or (_TOML.search(text) and not may_be_quoted):
        _check_count(name, len(_HEADER.findall(text)))  # Before parsing, which is slow.
        on_disk = given != "-" and path.is_file() and not path.is_relative_to("/dev")
        found = _Toml(text, name, path.parent if on_disk else Path()).read()
    else:
        found = _read_text(text, name, declared=declared, commands=commands)
    if not found.entries:
        raise InvalidArgument(
            f"{name} holds no task, and comments, ticked and struck-out items count as none; write"
            " one prompt a line, a Markdown list, or [[task]] tables in TOML."
        )
    return found


def _read_text(text: str, name: str, *, declared: bool, commands: bool) -> TaskFile:
    if text.count("\n") > _MAX_LINES:
        raise InvalidArgument(f"{name} has over {_MAX_LINES:,} lines; split it.")
    file = TaskText(text, name)
    if declared or _MARKDOWN_SIGN.search(text):
        _check_count(name, len(_OPEN_ITEM.findall(text)))  # Before parsing, which is slow.
        from shiftboss_cli.args.task_files.markdown import (
            MarkdownTasks,  # The parser is slow to import.
        )

        prompts = MarkdownTasks(file, declared=declared, commands=commands).read()
    else:
        prompts = file.one_prompt_a_line()
    _check_count(name, len(prompts))
    entries = []
    for prompt in prompts:
        try:
            fields: Fields = {"prompt": values.prompt(prompt.text)}
        except ValueError as error:
            raise file.error_at(prompt.index, f"bad prompt: {full_stop(error)}") from None
        if prompt.title:
            fields["title"] = prompt.title
        entries.append(Entry(fields, file.source(prompt.index)))
    return TaskFile(entries, notes=file.notes)


def _check_count(name: str, count: int) -> None:
    if count > MAX_TASKS:
        raise InvalidArgument(
            f"{name} holds {count:,} tasks, and the most at once is {MAX_TASKS:,}; split it."
        )


def _name(value: object) -> str:
    if (name := values.name(value)) == values.NONE:
        raise ValueError(f'`after = "{name}"` means no task; choose another')
    return name


class _Toml:
    def __init__(self, text: str, name: str, base: Path) -> None:
        self._name = name
        self._document = parse_toml(text, name)
        self._lines = Lines(text)
        self._options = OPTIONS | {
            "directory": TaskOption("directory", partial(values.directory, base=base)),
            "attach": TaskOption("attached_files", partial(values.files, base=base)),
            "prompt": TaskOption("prompt", values.prompt),
            "name": TaskOption("name", _name),
        }

    def read(self) -> TaskFile:
        for key in self._document:
            if key not in (*_LISTS, "defaults"):
                remedy = (
                    "put it under [defaults] or a [[task]]."
                    if key.replace("_", "-") in self._options
                    else suggestion(key.lower(), ("task", "defaults"))
                )
                raise self._error_at((key,), f'"{one_line(key, 60)}" has no place here; {remedy}')
        defaults = self._fields(("defaults",), self._document.get("defaults", {}))
        for key in ("name", "continue"):
            if self._options[key].field in defaults:
                raise self._error_at(
                    ("defaults", key), f"{key} is one task's own; move it to a [[task]]."
                )
        places: list[tuple[str, int]] = []
        for key in _LISTS:
            if not isinstance(tables := self._document.get(key, []), list):
                raise self._error_at((key,), f"a task's table has two brackets; write [[{key}]].")
            places += [(key, n) for n in range(len(tables))]
        _check_count(self._name, len(places))
        places.sort(key=lambda place: self._lines.of(*place))
        return TaskFile([self._entry(place, defaults) for place in places], defaults)

    def _entry(self, place: tuple[str, int], defaults: Fields) -> Entry:
        fields = self._fields(place, self._document[place[0]][place[1]])
        if "prompt" not in fields and "prompt" not in defaults:
            raise self._error_at(place, 'the task has no prompt; add prompt = "...".')
        name = fields.pop("name", "")
        return Entry(fields, self._source(place), name)

    def _fields(self, place: Place, table: Any) -> Fields:
        if not isinstance(table, dict):
            header = "[defaults]" if place[0] == "defaults" else f"[[{place[0]}]]"
            raise self._error_at(place, f"{place[0]} must be a table of keys; write {header}.")
        fields: Fields = {}
        for key, value in table.items():
            if (flag := key.replace("_", "-")) not in self._options:
                remedy = suggestion(flag.lower(), self._options)
                raise self._error_at(
                    (*place, key), f'there is no key "{one_line(key, 60)}"; {remedy}'
                )
            option = self._options[flag]
            if option.field in fields and (other := opposite_of(flag)):
                raise self._error_at(
                    (*place, key), f"a task takes {other} or {flag} once; keep one."
                )
            if option.field in fields:
                raise self._error_at((*place, key), f"{key} is there in two spellings; remove one.")
            try:
                fields |= option.fields(value)
            except ValueError as error:
                raise self._error_at((*place, key), f"bad {key}: {full_stop(error)}") from None
        return fields

    def _source(self, place: Place) -> str:
        return f"{self._name}, line {self._lines.of(*place)}"

    def _error_at(self, place: Place, message: str) -> InvalidArgument:
        return InvalidArgument(f"{self._source(place)}: {message}")
