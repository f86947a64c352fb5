"""Parses a template's file: its front matter, its prompt and its named values."""

import re
from dataclasses import dataclass, field

import yaml

from shiftboss.internal.runner.v1.runner_pb2 import TemplateFile
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_options import OPTIONS, Fields, opposite_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.text.toml_files import decode_text
from shiftboss_scheduler.templates import placeholders

_OWN_KEYS = ("description", "values")
_WITH_PLACEHOLDERS = ("title", "check")
_FOR_ONE_RUN = {"directory", "continue", "parent", "after", "at", "until", "attach"}
# An allowlist, so that a new option is refused until someone has thought about it. The rest act
# outside the sandbox or beyond the task's branch, or take away a step at which a person would look.
_FOR_A_PROJECT = {
    *("agent", "each", "model", "access", "sandbox", "plan-only", "unattended", "title"),
    *("plan-model", "conflict-model", "review-model", "effort", "max-cost"),
    *("worktree", "base", "check", "check-retries", "review-by", "priority", "column"),
    *("after-any", "needs", "heavy", "memory", "memory-limit", "timeout", "retries", "detached"),
}
_NOT_FOR_A_PROJECT = ("access: full", "sandbox: false", "worktree: false")
_OF_LISTS = (values.names, values.agents, values.flag_kinds, values.variables)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null")
_OPENING = re.compile(r"\s*---+[^\S\n]*\n")
_CLOSING = re.compile(r"^[^\S\n]*(?:---+|\.\.\.)[^\S\n]*$", re.MULTILINE)
_KEY = "|".join((*_OWN_KEYS, *OPTIONS))
# Options that would pass for a part of the prompt: too far down, as TOML, or with no opening line.
_MISPLACED = re.compile(
    rf"^[^\S\n]*(?:---+|\+\+\+|[—–]-*)\s*\n[^\S\n]*(?:{_KEY}) *[:=]|^(?:{_KEY}):.*\n---+[^\S\n]*$",
    re.MULTILINE,
)


@dataclass
class Parsed:
    prompt: str = ""
    description: str = ""
    fields: Fields = field(default_factory=dict)
    options: list[str] = field(default_factory=list)  # For display.
    values: dict[str, str | None] = field(default_factory=dict)  # None has no default.
    needed_variables: list[str] = field(default_factory=list)


def parse(file: TemplateFile, *, from_project: bool) -> Parsed:
    if file.problem:
        raise InvalidArgument(f"{file.path}: {file.problem}")
    return _Parser(file.path, from_project).parse(decode_text(file.content, file.path))


class _Parser:
    def __init__(self, path: str, from_project: bool) -> None:
        self._path = path
        self._from_project = from_project
        self._parsed = Parsed()
        self._defaults: dict[str, tuple[str | None, yaml.Node]] = {}

    def parse(self, text: str) -> Parsed:
        parsed = self._parsed
        if opening := _OPENING.match(text):
            if not (closing := _CLOSING.search(text, opening.end())):
                raise self._error(1, "the front matter has no end; put a line of --- after it.")
            # The line ends before it are kept, so that errors have the file's line numbers.
            self._read_front("\n" * opening[0].count("\n") + text[opening.end() : closing.start()])
            text = text[closing.end() :]
        elif misplaced := _MISPLACED.search(text):
            raise self._error(
                text.count("\n", 0, misplaced.start()) + 1,
                "options are YAML, between two lines of --- at the very top; put them there. If"
                " this is part of the prompt, start the file with two such lines.",
            )
        parsed.prompt = text.strip()
        if not parsed.prompt:
            raise InvalidArgument(f"{self._path} has no prompt; write it below the front matter.")
        texts = [parsed.prompt, *(parsed.fields.get(key) or "" for key in _WITH_PLACEHOLDERS)]
        parsed.values = dict.fromkeys(name for t in texts for name in placeholders.names_in(t))
        for name, (default, node) in self._defaults.items():
            if name not in parsed.values:
                problem = f'the value "{name}" is never used; write {{{{{name}}}}}, or remove it.'
                raise self._error(node, problem)
            parsed.values[name] = default
        return parsed

    def _read_front(self, text: str) -> None:
        try:
            # Composing builds no object and expands no alias, and leaves 1.10 and "no" as text.
            root = yaml.compose(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise self._error(
                mark.line + 1 if mark else 1,
                "the front matter is not YAML; indent with spaces, and put quotes around a value"
                ' that has ": " or starts with a symbol.',
            ) from None
        for name, (key, node) in self._entries(root).items() if root else ():
            try:
                self._read_key(name.lower().replace("_", "-"), key, node)
            except ValueError as error:
                raise self._error(key, f"bad {name}: {str(error).removesuffix('.')}.") from None

    def _read_key(self, name: str, key: yaml.Node, node: yaml.Node) -> None:
        if name == "description":
            self._parsed.description = one_line(_text(node), 200)
        elif name == "values":
            self._read_values(node)
        elif name not in OPTIONS:
            way_out = suggestion(name, (*_OWN_KEYS, *OPTIONS.keys() - _FOR_ONE_RUN))
            raise self._error(key, f'there is no key "{one_line(name, 60)}"; {way_out}')
        elif name in _FOR_ONE_RUN:
            raise self._error(key, f"{name} belongs to one run; remove it, and give --{name}.")
        elif OPTIONS[name].field in self._parsed.fields:
            raise self._error(key, f"it has {opposite_of(name) or name} already; keep one.")
        else:
            self._read_option(name, key, node)

    def _read_option(self, name: str, key: yaml.Node, node: yaml.Node) -> None:
        value = self._value(name, node)
        line = f"{name}: {str(value).strip().lower()}"
        if self._from_project and (name not in _FOR_A_PROJECT or line in _NOT_FOR_A_PROJECT):
            raise self._error(
                key,
                f"a project's template cannot set {line if name in _FOR_A_PROJECT else name}, since"
                " you decide that; remove it and give it as a flag, or copy the file to"
                " templates/ in Shiftboss's home.",
            )
        if name not in _WITH_PLACEHOLDERS and placeholders.names_in(str(value)):
            raise ValueError("only the prompt, title and check take placeholders; use a flag")
        shown = str(value).lower() if isinstance(value, bool) else value
        if name == "env" and isinstance(value, list):
            # The server must not take these from its own environment.
            self._parsed.needed_variables = [one for one in value if "=" not in one]
            shown, value = [one.partition("=")[0] for one in value], [v for v in value if "=" in v]
        self._parsed.fields |= OPTIONS[name].fields(value)
        shown = shown if isinstance(shown, str) else ", ".join(shown)
        self._parsed.options.append(f"{name}: {shown}")

    def _value(self, name: str, node: yaml.Node) -> str | bool | list[str] | dict[str, str]:
        if isinstance(node, yaml.SequenceNode) and OPTIONS[name].read in _OF_LISTS:
            return list(map(_text, node.value))
        if name == "env" and isinstance(node, yaml.MappingNode):
            return {key: _text(value) for key, (_, value) in self._entries(node).items()}
        if _is_null(node):
            raise ValueError("it is empty; give a value, or remove it")
        if OPTIONS[name].metavar:
            return [_text(node)] if name == "env" else _text(node)
        if (switch := _SWITCHES.get(_text(node).lower())) is None:
            raise ValueError("it must be true or false")
        return switch

    def _read_values(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.SequenceNode):
            self._defaults = {_text(item): (None, item) for item in node.value}
        elif not _is_null(node):
            for name, (key, value) in self._entries(node).items():
                self._defaults[name] = None if _is_null(value) else _text(value), key

    def _entries(self, node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise self._error(
                node, 'write each entry as "key: value", with a space after the colon.'
            )
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in entries:
                raise self._error(key, "each key is a name, and is there once; mend this one.")
            entries[key.value] = key, value
        return entries

    def _error(self, where: yaml.Node | int, problem: str) -> InvalidArgument:
        line = where if isinstance(where, int) else where.start_mark.line + 1
        return InvalidArgument(f"{self._path}, line {line}: {problem}", reason="TEMPLATE_INVALID")


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError("it must be text; put it in quotes")
    text: str = node.value
    if "\0" in text or re.search("[\ud800-\udfff]", text):
        raise ValueError("it has an escape that is no character; write the character itself")
    return text


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in _NULLS
