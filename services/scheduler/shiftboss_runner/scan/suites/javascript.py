"""Reads tests for Jest, Vitest, Mocha and node:test, in JavaScript or TypeScript."""

import re
from collections import Counter
from dataclasses import dataclass

from shiftboss_runner.scan.suites import bodies, model
from shiftboss_runner.scan.suites.bodies import Assertion, Dialect, Reader
from shiftboss_runner.scan.suites.model import Function, Mark, Suite
from shiftboss_runner.scan.suites.tokens import (
    DOUBLE_QUOTED,
    SINGLE_QUOTED,
    SLASH_COMMENTS,
    Budget,
    Tokens,
    lexer,
)

_INTERPOLATED = rf"\$\{{(?:[^}}'\"`]+|{DOUBLE_QUOTED}|{SINGLE_QUOTED}|`[^`]*`?)*"
_TEMPLATE = rf"`(?:[^`\\$]+|\\[\s\S]|{_INTERPOLATED}|\$)*`?"
_REGEX = r"(?<=[(,=:!&|?\[])\s*/(?![/*>])(?:[^/\\\n\[]+|\\.|\[(?:[^\]\\\n]+|\\.)*\]?)*/?"
# A quote right after a letter is an apostrophe in JSX.
LEXER = lexer(SLASH_COMMENTS, rf"{DOUBLE_QUOTED}|(?<!\w){SINGLE_QUOTED}|{_TEMPLATE}|{_REGEX}")
_SOURCE = re.compile(r"\.[cm]?[jt]sx?$")
_NAMED = re.compile(r"(?:^|[/._-])(?:test|spec)(?:-d)?\.[cm]?[jt]sx?$")
_NOT_ENTERED = re.compile(r"(?:^|/)(?:\.[^/]*|dist|node_modules)/")
_TESTS = frozenset({"it", "test", "specify", "xit", "xtest", "xspecify", "fit"})
_GROUPS = frozenset({"describe", "suite", "context", "xdescribe", "xcontext", "fdescribe"})
_HOOKS = frozenset({"before", "beforeEach", "beforeAll"})
_SKIPS = frozenset({"skip", "todo", "fixme"})
_FAILS = frozenset({"fails", "failing", "fail"})
_LOOSE = frozenset({"toBeDefined", "toBeTruthy", "anything", "exist", "toBeInstanceOf"})
_CHAIN_ENDS = frozenset({"expect", "end", "then", "catch"})


def is_test_file(path: str) -> bool:
    return bool(_NAMED.search(path) or (_SOURCE.search(path) and model.is_in_test_folder(path)))


@dataclass(frozen=True)
class _Scope:
    end: int
    around: Function  # The name, marks and cases that the tests in it inherit.


def read(path: str, text: str, budget: Budget) -> Suite:
    suite = _File(Tokens(text, LEXER, budget)).read()
    is_named = _NAMED.search(path) or "__tests__/" in path
    if not is_named:  # Mocha runs any file in its folder, and Jest only those so named.
        suite.mark_all(Counter([Mark(model.NOT_COLLECTED.text, path.rpartition("/")[0])]))
    if _NOT_ENTERED.search(path):
        suite.mark_all(Counter([model.NOT_COLLECTED]))
    return suite


class _File:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._suite, self._uses = tokens, Suite(), Counter(tokens.words)
        self._reader = Reader(tokens, Dialect(_assertion, _mark, _loop, _swallowed))
        self._scopes = [_Scope(len(tokens) + 1, Function("", 0, is_test=False))]

    def read(self) -> Suite:
        at = 0
        while at < len(self._tokens):
            while self._scopes[-1].end <= at:
                self._scopes.pop()
            at = self._step(at) if self._tokens[at].isidentifier() else at + 1
        return self._suite

    def _step(self, at: int) -> int:
        tokens, word, around = self._tokens, self._tokens[at], self._scopes[-1].around
        is_own = tokens[at - 1] != "." or tokens[at - 2] == "Deno"
        if word in _TESTS | _GROUPS | {"expect"} and tokens[at - 1] in ("const", "let", "function"):
            is_import = {"require", "import", "extend"} & {*tokens.between(at, at + 7)}
            around.marks[Mark(f"has its `{word}` replaced")] += not is_import
        elif word in _TESTS | _GROUPS and is_own:
            return self._test_or_group(at)
        elif word in _HOOKS and tokens[at + 1] == "(":
            around.marks += self._reader.marks_in(at, end := tokens.after(at + 1))
            return end
        elif word == "if" and tokens[at + 1] == "(":
            block = tokens.after(at + 1)
            end = tokens.after(block + (tokens[block] != "{"))
            if tokens[block] == "return" or tokens[block + 1] == "return":
                around.marks[model.conditional(tokens.key(at, block))] += len(self._scopes) > 1
            self._enter(end).marks[model.conditional(tokens.key(at, block))] += 1
        elif word == "return" and (tokens[at + 1] == ";" or tokens.starts_line(at + 1)):
            around.marks[model.SKIPPED] += 1
        elif loop := _loop(tokens, at):
            end = tokens.after(tokens.after(at + 1)) if word == "for" else tokens.after(at + 1)
            self._reader.tables.add(self._enter(end), *loop)
        elif body := _body_of_function(tokens, at):
            name = tokens[at + 1]
            helper = self._reader.read(
                Function(name, tokens.line(at), False), body, tokens.after(body)
            )
            self._suite.functions.append(helper)
            is_unused = self._uses[name] == 1 and tokens[at - 1] != "export"
            self._enter(tokens.after(body)).marks[model.NOT_COLLECTED] += is_unused
        elif mark := self._reader.mark_at(at):
            around.marks[mark] += 1
        return at + 1

    def _enter(self, end: int, name: str = "") -> Function:
        inner = self._inheriting(name, 0, is_test=False)
        self._scopes.append(_Scope(min(end, self._scopes[-1].end), inner))
        return inner

    def _inheriting(self, name: str, line: int, *, is_test: bool) -> Function:
        around = self._scopes[-1].around
        scope = f"{around.scope}{around.name} > " if around.name else around.scope
        self._tokens.budget.spend(len(around.cases) + len(around.marks) + len(scope) // 8)
        function = Function(name, line, is_test, scope, cases=+around.cases, marks=+around.marks)
        self._tokens.budget.spend(len(around.unknown_cases))
        function.unknown_cases |= around.unknown_cases
        function.unknown_parameters |= around.unknown_parameters
        return function

    def _test_or_group(self, start: int) -> int:
        tokens, word = self._tokens, self._tokens[start]
        modifiers, opener = _modifiers(tokens, start)
        if tokens[opener] != "(" or not (arguments := tokens.items(opener)):
            return start + 1
        name, end = tokens.key(*arguments[0]).removeprefix('"'), tokens.after(opener)
        is_test = word in _TESTS and "describe" not in modifiers
        if is_test and not (arguments[1:] or tokens[opener + 1].startswith('"')):
            return start + 1
        line = tokens.line(start)
        function = self._inheriting(name, line, is_test=True) if is_test else self._enter(end, name)
        if arguments[2:] and tokens[arguments[1][0]] == "{":  # Options, as in { skip: true }.
            for first, last in tokens.items(arguments[1][0]):
                modifiers |= {} if tokens[last - 1] == "false" else {tokens[first]: (first, last)}
        for modifier, span in modifiers.items():
            if modifier in ("each", "for"):
                self._reader.tables.add_parameters(function, *span)
            elif modifier in ("skipIf", "runIf"):
                function.marks[model.conditional(f"{modifier} {tokens.key(*span)}")] += 1
        function.marks[model.SKIPPED] += word[0] == "x" or not _SKIPS.isdisjoint(modifiers)
        function.marks[model.MAY_FAIL] += not _FAILS.isdisjoint(modifiers)
        function.marks[model.conditional("")] += tokens[start - 1] in ("&&", "||", "?")
        if word[0] == "f" or "only" in modifiers:
            self._suite.switches.append((f'runs only "{name}", and skips the other tests', line))
        if not is_test:
            return arguments[0][1]
        self._suite.functions.append(self._reader.read(function, arguments[0][1], end))
        return end


def _modifiers(tokens: Tokens, start: int) -> tuple[dict[str, tuple[int, int]], int]:
    """Return what follows `it` with its arguments, as in `.each(rows)`, and the call after it."""
    modifiers, at = {}, start + 1
    while tokens[at] == "." or (tokens[at] == "[" and tokens[at + 1].startswith('"')):
        name, at = tokens[at + 1].removeprefix('"'), at + 2 + (tokens[at] == "[")
        if tokens[at] == "<":  # Type arguments.
            at = tokens.find(at, at + 200, "(")
        modifiers[name] = (at, at)
        if tokens[at].startswith('"'):
            modifiers[name], at = (at, at + 1), at + 1
        elif tokens[at] == "(" and tokens[tokens.after(at)] in ("(", "."):
            modifiers[name], at = (at + 1, tokens.after(at) - 1), tokens.after(at)
    return modifiers, at


def _body_of_function(tokens: Tokens, at: int) -> int:
    """Return where the body opens, if a function is given a name here, or else 0."""
    if tokens[at] == "function" and tokens[at + 1].isidentifier():
        body = tokens.find(at, tokens.after(at + 2) + 30, "{")
    elif tokens[at] == "const" and tokens[at + 2] == "=":
        opener = at + 3 + (tokens[at + 3] == "async")
        if tokens[opener] != "(":
            return 0
        body = tokens.find(opener, tokens.after(opener) + 8, "=>") + 1
    else:
        return 0
    return body if tokens[body] == "{" else 0


def _assertion(tokens: Tokens, at: int) -> Assertion | None:
    word = tokens[at]
    if word == "assert" and tokens[at + 1] in (".", "("):
        opener = tokens.find(at, at + 6, "(")
        found = bodies.call(tokens, at, opener)
        is_unary = tokens[opener - 1] in ("assert", "ok")
        return Assertion(at, found.end, tokens.items(opener)[:1]) if is_unary else found
    if word in ("expect", "expectTypeOf", "should") and tokens[at + 1] in ("(", ".", "<"):
        return _chain(tokens, at)
    if tokens[at - 2] == "t" and tokens[at - 1] == "." and tokens[at + 1] == "(":  # AVA and tape.
        return (
            None
            if word in ("log", "plan", "end", "test", *_SKIPS)
            else bodies.call(tokens, at, at + 1)
        )
    return bodies.helper_call(tokens, at)


def _chain(tokens: Tokens, start: int) -> Assertion | None:
    """Read a chain such as `expect(a).not.toBe(b)`."""
    at, names, operands = start + 1, [], []
    if tokens[at] == "." and tokens[start] == "expect" and tokens[at + 1] not in ("soft", "poll"):
        return None  # A matcher, such as expect.any(String).
    while tokens[at] == "(" or (tokens[at] == "." and tokens[at + 1] not in _CHAIN_ENDS):
        tokens.budget.spend(1)
        if tokens[at] == "(":
            operands += tokens.items(at)[:1]
            at = tokens.after(at)
        else:
            names.append(tokens[at + 1])
            at += 2
    if tokens[start - 1] == "." or tokens[start + 1] == "<":  # Its subject comes before it.
        return Assertion(start, at)
    is_loose = _LOOSE.intersection(names) or names[-2:] in (
        ["not", "toBeNull"],
        ["not", "toBeUndefined"],
    )
    return Assertion(start, at, operands, not is_loose) if names else None


def _mark(tokens: Tokens, at: int) -> Mark | None:
    is_call = tokens[at] in _SKIPS and tokens[at + 1] == "("
    is_ours = tokens[at - 1] != "." or tokens[at - 2] in ("this", "t", "ctx", "context", "test")
    return model.SKIPPED if is_call and is_ours else None


def _loop(tokens: Tokens, at: int) -> tuple[int, int] | None:
    if tokens[at] == "for" and tokens[at + 1] == "(":
        end = tokens.after(at + 1) - 1
        if (of := tokens.find(at + 2, end, "of", "<")) < end:
            return of + 1, tokens.find(of, end, ";")
    if tokens[at] == "forEach" and tokens[at - 1] == ".":
        return tokens.start_of_chain(at - 1), at - 1
    return None


def _swallowed(tokens: Tokens, at: int) -> int:
    if tokens[at] != "try" or tokens[handler := tokens.after(at + 1)] != "catch":
        return 0
    block = tokens.find(handler, len(tokens), "{")
    words = tokens.between(block, tokens.after(block))
    return 0 if {"throw", "expect", "assert", "done"}.intersection(words) else handler
