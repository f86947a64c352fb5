"""Reads a function's body: its assertions, its loops over cases, and its ways out."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from shiftboss_runner.scan.suites.cases import Tables
from shiftboss_runner.scan.suites.model import Function, Mark
from shiftboss_runner.scan.suites.tokens import Tokens

# A call of such a helper is an assertion, wherever the helper is defined.
ASSERTING_NAME = re.compile(r"_?(?:[aA]ssert|[eE]xpect|[cC]heck|[vV]erify)(?:[A-Z_]|$)")
_TRUE, _FALSE = frozenset({"True", "true", "1"}), frozenset({"False", "false", "0"})
_CONSTANTS = frozenset({*_TRUE, *_FALSE, "None", "null", "nil", "undefined"})
_PLAIN_RETURNS = frozenset({*_CONSTANTS, ";", "}", "Ok", "done"})
_EQUALS = ("==", "===", "is", ">=", "<=")
_EXITS = frozenset({"os", "sys", "pytest", "process"})
_INEXACT = re.compile(
    r"^(assert|toBe|to)?(Greater|Less|Contains?$|Regexp?$|Match$)|^assert(Not)?In$"
)
_MAX_KEY_TOKENS = 200
_RETURNS = Mark("leaves early, before an assertion")
_DEAD = Mark("has code that never runs")
_CATCHES = Mark("catches the failure of an assertion")
_ENDS = Mark("ends the process")


@dataclass(frozen=True)
class Assertion:
    start: int
    end: int
    operands: Collection[tuple[int, int]] = ()  # None are given if it may fail in any case.
    is_exact: bool = True


@dataclass(frozen=True)
class Dialect:
    """Each function looks at one position, and says whether such a thing starts there."""

    assertion: Callable[[Tokens, int], Assertion | None]
    mark: Callable[[Tokens, int], Mark | None]
    loop: Callable[[Tokens, int], tuple[int, int] | None]  # The range of what it goes through.
    swallowed: Callable[[Tokens, int], int]  # The end of a block whose failures are caught, or 0.


class Reader:
    def __init__(self, tokens: Tokens, dialect: Dialect) -> None:
        self.tokens, self.tables, self._dialect = tokens, Tables(tokens), dialect

    def read(self, function: Function, start: int, end: int) -> Function:
        tokens, dialect = self.tokens, self._dialect
        function.body = tokens.key(start, end)
        tokens.budget.spend(max(0, end - start))
        exits = swallowed_until = assertion_end = 0
        for at, word in enumerate(tokens.words[start:end], start):
            if not word.isidentifier():
                continue
            if tokens[at + 1] in ("(", "!"):
                function.calls[word] += 1
            if found := dialect.assertion(tokens, at):
                self._add(function, found)
                function.marks += Counter({_RETURNS: exits, _CATCHES: at < swallowed_until})
                exits, assertion_end = 0, found.end
            elif mark := self.mark_at(at):
                function.marks[mark] += 1
            elif loop := dialect.loop(tokens, at):
                self.tables.add(function, *loop)
            elif self._leaves(at):
                exits += at > assertion_end + 1  # Right after a failure, it hides nothing.
            else:
                swallowed_until = max(swallowed_until, dialect.swallowed(tokens, at))
        return function

    def marks_in(self, start: int, end: int) -> Counter[Mark]:
        self.tokens.budget.spend(max(0, end - start))
        return Counter(filter(None, map(self.mark_at, range(start, end))))

    def mark_at(self, at: int) -> Mark | None:
        tokens, word = self.tokens, self.tokens[at]
        if word in ("exit", "_exit", "Exit") and tokens[at - 2] in _EXITS:
            return _ENDS
        if word in ("if", "while"):
            first = at + 1 + (tokens[at + 1] == "(")
            if tokens[first] in _FALSE and tokens[first + 1] in (":", ")", "{", "and", "&&"):
                return _DEAD
        elif (
            word in _FALSE and tokens[at - 1] in ("and", "&&") and tokens[at + 1] in (":", ")", "{")
        ):
            return _DEAD
        return self._dialect.mark(tokens, at)

    def _leaves(self, at: int) -> bool:
        tokens, word = self.tokens, self.tokens[at]
        if word == "return":
            return tokens[at + 1] in _PLAIN_RETURNS or tokens.starts_line(at + 1)
        return word in ("break", "continue") and tokens[at - 1] != "."

    def _add(self, function: Function, found: Assertion) -> None:
        if not self._cannot_fail(found.operands):
            key = self.tokens.key(found.start, min(found.end, found.start + _MAX_KEY_TOKENS))
            function.assertions[key] += 1
            function.exact[key] += found.is_exact
            words = self.tokens.between(found.start, min(found.end, found.start + _MAX_KEY_TOKENS))
            function.equalities[key] += _is_equality(words)

    def _cannot_fail(self, operands: Collection[tuple[int, int]]) -> bool:
        """Return whether the operands are constants, the same twice, or end in "or True"."""
        tokens = self.tokens
        if len(operands) == 1:
            [(start, end)] = operands
            while tokens[start] == "(" and tokens.after(start) == end:
                start, end = start + 1, end - 1
            if tokens.split(start, end)[1:]:  # A tuple is always true.
                return True
            for word in ("or", "||"):
                choices = [tokens.key(*span) for span in tokens.split(start, end, word)]
                if choices[1:] and not _TRUE.isdisjoint(choices):
                    return True
            if (middle := tokens.find(start, end, *_EQUALS)) < end:
                operands = [(start, middle), (middle + 1, end)]
        sides = [tokens.between(*span) for span in operands]
        if len(sides) == 2 and sides[0] == sides[1] and "(" not in sides[0]:
            return True
        words = [word for side in sides for word in side]
        # `assert False` marks a place that must not be reached.
        is_failure = len(words) == 1 and words[0] in _FALSE
        return bool(words) and not is_failure and all(map(_is_constant, words))


def _is_constant(word: str) -> bool:
    return word in _CONSTANTS or word == "not" or not word.isidentifier()


def _is_equality(words: Sequence[str]) -> bool:
    """Return whether an assertion asks for one value. A project's own helper is taken to."""
    if any(map(_INEXACT.search, words[:-1])):
        return False
    is_bare = words[0] in ("assert", "assertTrue") and words[1:2] != ["."]
    return not is_bare or not {"==", "===", "is", "not"}.isdisjoint(words)


def call(tokens: Tokens, start: int, opener: int, *, is_exact: bool = True) -> Assertion:
    """Return an assertion whose first two arguments are what it compares."""
    return Assertion(start, tokens.after(opener), tokens.items(opener)[:2], is_exact)


def helper_call(tokens: Tokens, at: int) -> Assertion | None:
    is_call = tokens[at + 1] == "(" and tokens[at - 1] not in ("def", "function", "fn", "func")
    is_assertion = is_call and ASSERTING_NAME.match(tokens[at])
    return Assertion(at, tokens.after(at + 1)) if is_assertion else None
