"""Works out which literal texts every match of a pattern holds, for the index to look up.

A part of a pattern that can match only a few strings keeps that list, so that `colou?r` gives
"color" or "colour". Any other part gives only a requirement, which may be empty.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shiftboss_chat.search.patterns.tokens import Kind, Token
from shiftboss_chat.search.requirements import AllOf, AnyOf, Requirement
from shiftboss_common.text.plain import fold

_MAX_STRINGS = 16
_SMALL_CLASS = re.compile(r"\[([\w ./=]{1,4}-?)\]", re.ASCII)
_EMPTY = frozenset({""})


class _Part(NamedTuple):
    strings: frozenset[str] | None  # All that it can match, if that is known.
    requirement: Requirement = AllOf(())  # It counts only if `strings` is None.

    @property
    def required(self) -> Requirement:
        return self.requirement if self.strings is None else AnyOf(tuple(sorted(self.strings)))


def required_by(tokens: Sequence[Token]) -> Requirement:
    return _group(iter(tokens)).required


def _group(tokens: Iterator[Token]) -> _Part:
    """Read up to the parenthesis that closes a group, or to the end."""
    choices: list[list[_Part]] = [[]]
    for kind, text, _ in tokens:
        parts = choices[-1]
        match kind:
            case Kind.CLOSE:
                break
            case Kind.OR:
                choices.append([])
            case Kind.OPEN:
                parts.append(_group(tokens))
            case Kind.REPEAT:
                parts[-1] = _repeated(parts[-1], text)
            case Kind.CHARACTER:
                parts.append(_Part(frozenset(fold(text))))
            case Kind.CLASS:
                listed = _SMALL_CLASS.fullmatch(text)
                parts.append(_Part(frozenset(fold(listed[1])) if listed else None))
            case Kind.ASSERTION:
                parts.append(_Part(_EMPTY))
    return _either([*map(_sequence, choices)])


def _repeated(part: _Part, repeat: str) -> _Part:
    if repeat.startswith("?") and part.strings is not None:
        return _Part(part.strings | _EMPTY)
    may_be_absent = repeat.startswith(("?", "*", "{0"))
    return _Part(None) if may_be_absent else _Part(None, part.required)


def _sequence(parts: Sequence[_Part]) -> _Part:
    ended: list[Requirement] = []
    run = _EMPTY
    for part in parts:
        if part.strings is None:
            ended += _Part(run).required, part.requirement
            run = _EMPTY
        elif len(run) * len(part.strings) > _MAX_STRINGS:
            ended.append(_Part(run).required)
            run = part.strings
        else:
            run = frozenset(start + end for start in run for end in part.strings)
    return _Part(None, AllOf((*ended, _Part(run).required))) if ended else _Part(run)


def _either(choices: Sequence[_Part]) -> _Part:
    known = [choice.strings for choice in choices if choice.strings is not None]
    if len(known) == len(choices) and sum(map(len, known)) <= _MAX_STRINGS:
        return _Part(frozenset[str]().union(*known))
    return _Part(None, AnyOf(tuple(choice.required for choice in choices)))
