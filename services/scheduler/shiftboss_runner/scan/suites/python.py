"""Reads tests for pytest and unittest."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shiftboss_runner.scan.suites import bodies, model
from shiftboss_runner.scan.suites.bodies import Assertion, Dialect, Reader
from shiftboss_runner.scan.suites.model import Function, Mark, Suite
from shiftboss_runner.scan.suites.tokens import (
    DOUBLE_QUOTED,
    SINGLE_QUOTED,
    Budget,
    Tokens,
    TooMuch,
    lexer,
)

_LONG_STRINGS = [rf"{q * 3}(?:[^{q}\\]+|\\[\s\S]|{q}(?!{q * 2}))*(?:{q * 3})?" for q in "\"'"]
LEXER = lexer(r"#[^\n]*", "|".join([*_LONG_STRINGS, DOUBLE_QUOTED, SINGLE_QUOTED]))
_COLLECTED = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$")
_NOT_ENTERED = re.compile(r"(?:^|/)(?:\.[^/]*|build|dist|venv|node_modules)/")
_SKIPS = frozenset({"skip", "skipTest", "SkipTest", "importorskip", "__unittest_skip__"})
_SKIPS_IF = frozenset({"skipif", "skipIf", "skipUnless"})
_HARMLESS_MARKS = frozenset(
    {"parametrize", "usefixtures", "filterwarnings", "asyncio", "anyio", "trio", "timeout"}
    | {"django_db"}
)
_RAISES = frozenset({"raises", "warns", "deprecated_call", "fail"})
_LOOSE = frozenset({"assertIsNotNone", "assertIsInstance", "assertNotEqual", "assert_called"})
_BROAD = frozenset({"Exception", "BaseException", "AssertionError"})
_SKIPPING_NAME = re.compile("skip|xfail|^requires?_|^needs_", re.I)
_SET_UP = re.compile(r"(?:async)?set_?up", re.I)
_MAX_DEPTH = 100  # Python's own limit.


def is_test_file(path: str) -> bool:
    is_named = _COLLECTED.search(path) or path.rpartition("/")[2] == "conftest.py"
    return path.endswith(".py") and bool(is_named or model.is_in_test_folder(path))


@dataclass
class Statement:
    start: int  # After its decorators.
    header_end: int
    end: int  # After its block.
    indent: int
    decorators: list[tuple[int, int]]
    block: list["Statement"] = field(default_factory=list)


def statements(tokens: Tokens) -> list[Statement]:
    top = Statement(0, 0, len(tokens), -1, [])
    outer = tokens.outer(0, len(tokens))
    starts = [at for at in outer if _begins_statement(tokens, at)]
    opened, decorators = [top], []
    for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False):
        if tokens[start] == "@":
            decorators.append((start + 1, end))
            continue
        offset = tokens.offsets[start]
        indent = offset - tokens.text.rfind("\n", 0, offset) - 1
        while opened[-1].indent >= indent:
            opened.pop()
        statement = Statement(start + (tokens[start] == "async"), end, end, indent, decorators)
        opened[-1].block.append(statement)
        for parent in opened:
            parent.end = end
        opened.append(statement)
        decorators = []
        if len(opened) > _MAX_DEPTH:
            raise TooMuch
    return top.block


def _begins_statement(tokens: Tokens, at: int) -> bool:
    if at == 0:
        return True
    text, before = tokens.text, tokens.offsets[at - 1]
    line_start = text.rfind("\n", before, tokens.offsets[at]) + 1
    is_first = line_start and not text[line_start : tokens.offsets[at]].strip()
    return bool(is_first) and tokens[at - 1] != "\\"


def read(path: str, text: str, budget: Budget) -> Suite:
    tokens = Tokens(text, LEXER, budget)
    suite = Suite(list(_Module(tokens).functions()))
    if not _COLLECTED.search(path) or _NOT_ENTERED.search(path):
        suite.mark_all(Counter([model.NOT_COLLECTED]))
    return suite


class _Module:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._top = tokens, statements(tokens)
        self._reader = Reader(tokens, Dialect(_assertion, _mark, _loop, _swallowed))
        self._aliases: dict[str, Counter[Mark]] = {}  # As in `on_linux = pytest.mark.skipif(...)`.
        for one in self._top:
            if tokens[one.start] == "def" and one.block and tokens[one.block[-1].start] == "return":
                self._reader.tables.returns[tokens[one.start + 1]] = one.block[-1].start + 1
        classes = (one for one in self._top if tokens[one.start] == "class")
        self._inherited = {word for one in classes for word in self._bases(one)}

    def functions(self) -> Iterator[Function]:
        return self._in_block(self._top, "")

    def _in_block(self, block: list[Statement], scope: str) -> Iterator[Function]:
        tokens, shared = self._tokens, Counter[Mark]()
        defined: dict[str, list[Function]] = {}  # A second definition replaces the first.
        guarded: list[Function] = []
        for one in block:
            word, name = tokens[one.start], tokens[one.start + 1]
            if word == "def":
                defined[name] = [function := self._function(one, scope)]
                if _SET_UP.match(name) or "autouse" in self._decorating(one):
                    shared[model.SKIPPED] += function.marks[model.SKIPPED]
                shared[Mark("is chosen by load_tests", function.body)] += name == "load_tests"
            elif word == "class":
                defined[name] = self._class(one, scope)
            elif one.block and "__main__" not in tokens.key(one.start, one.header_end):
                condition = model.conditional(tokens.key(one.start, one.header_end))
                guarded += self._marked(list(self._in_block(one.block, scope)), [condition])
                if not any(tokens[inner.start] in ("def", "class") for inner in one.block):
                    shared += self._reader.marks_in(one.start, one.end)
            elif word == "del":
                for deleted in tokens.between(one.start, one.end):
                    for function in guarded + [f for fs in defined.values() for f in fs]:
                        function.marks[model.SKIPPED] += deleted == function.name
                    tokens.budget.spend(len(defined) + len(guarded))
                    defined.pop(deleted, None)
            elif name == "=" and word not in ("pytestmark", "__test__", "__unittest_skip__"):
                marks = self._reader.marks_in(one.start, one.end)
                is_call = "importorskip" in tokens.between(one.start, one.end)
                shared += marks if is_call else Counter()
                self._aliases[word] = marks
                if word not in tokens.between(one.start + 1, one.end) or marks:
                    defined.pop(word, None)
            elif not one.block and word not in ("import", "from"):
                marks = self._marks_of(one.start, one.end)
                if word in defined and name == ".":
                    self._marked(defined[word], marks)
                else:
                    shared += marks
        everything = [*(function for group in defined.values() for function in group), *guarded]
        return iter(self._marked(everything, shared))

    def _marked(
        self, functions: list[Function], marks: Counter[Mark] | list[Mark]
    ) -> list[Function]:
        self._tokens.budget.spend(len(functions) * len(marks))
        for function in functions:
            if function.is_test:
                function.marks.update(marks)
        return functions

    def _function(self, one: Statement, scope: str) -> Function:
        tokens, name = self._tokens, self._tokens[one.start + 1]
        is_test = name.startswith("test") and "fixture" not in self._decorating(one)
        function = Function(name, tokens.line(one.start), is_test, scope)
        colon = tokens.find(one.start, one.end, ":")
        self._reader.read(function, colon + 1, one.end)
        function.calls.update({tokens[start] for start, _ in tokens.items(one.start + 2)})
        if is_test and any(tokens[inner.start] == "yield" for inner in one.block):
            function.marks[model.SKIPPED] += 1
        self._decorate(function, one)
        return function

    def _class(self, one: Statement, scope: str) -> list[Function]:
        tokens, name, bases = self._tokens, self._tokens[one.start + 1], self._bases(one)
        functions = list(self._in_block(one.block, f"{scope}{name}."))
        is_case = any("Test" in base or "Case" in base for base in bases)
        is_collected = is_case or name.startswith("Test")
        if is_collected and (parents := sorted({*bases} - {"unittest", "TestCase"})):
            # The class stands for the tests that it inherits, which may be in any file.
            heir = Function(name, tokens.line(one.start), True, scope, body=" ".join(parents))
            has_mixin = any(parent.endswith(("Mixin", "Tests")) for parent in parents)
            heir.may_go = not has_mixin and any(function.is_test for function in functions)
            functions.append(heir)
        whole = Function(name, 0, is_test=False)
        self._decorate(whole, one)
        needs_case = not bases and any("assertEqual" in f.calls for f in functions)
        has_constructor = not is_case and any(f.name == "__init__" for f in functions)
        if name not in self._inherited and (not is_collected or needs_case or has_constructor):
            whole.marks[Mark("is in a class that the test runner does not collect")] += 1
        tokens.budget.spend(len(functions) * len(whole.cases))
        for function in self._marked(functions, whole.marks):
            function.cases.update(whole.cases if function.is_test else {})
        return functions

    def _bases(self, one: Statement) -> list[str]:
        words = self._tokens.between(one.start + 2, self._tokens.after(one.start + 2))
        return [word for word in words if word.isidentifier() and word != "object"]

    def _decorating(self, one: Statement) -> set[str]:
        return {word for span in one.decorators for word in self._tokens.between(*span)[:12]}

    def _decorate(self, function: Function, one: Statement) -> None:
        tokens = self._tokens
        for start, end in one.decorators:
            function.marks += (marks := self._marks_of(start, end))
            opener = tokens.find(start, end, "(")
            name, arguments = tokens[opener - 1], tokens.items(opener)
            if name == "parametrize":
                tables = arguments[1:2]
            else:
                tables = [
                    span for span in arguments if name == "expand" or tokens[span[0]] == "params"
                ]
            for table in tables:
                self._reader.tables.add_parameters(function, *table)
            if _SKIPPING_NAME.search(name) and not marks:
                function.marks[model.SKIPPED] += 1

    def _marks_of(self, start: int, end: int) -> Counter[Mark]:
        marks = self._reader.marks_in(start, end)
        for word in self._tokens.between(start, end):
            marks.update(self._aliases.get(word, ()))
        return marks


def _end_of_line(tokens: Tokens, start: int) -> int:
    later = tokens.outer(start + 1, len(tokens))
    return next(
        (at for at in later if tokens[at] == ";" or _begins_statement(tokens, at)), len(tokens)
    )


def _assertion(tokens: Tokens, at: int) -> Assertion | None:
    word = tokens[at]
    if word == "assert":
        end = tokens.find(at + 1, _end_of_line(tokens, at), ",")
        words = tokens.between(at + 1, end)
        is_loose = (
            words[-3:] == ["is", "not", "None"]
            or words[-2:] == [">=", "0"]
            or words[:1] in (["isinstance"], ["hasattr"], ["callable"])
            or len(words) == 1
        )
        return Assertion(at, end, [(at + 1, end)], is_exact=not is_loose)
    if word == "AssertionError" and tokens[at - 1] == "raise":
        return Assertion(at, at + 1)
    if tokens[at + 1] != "(":
        return None
    if word in _RAISES:
        return Assertion(at, tokens.after(at + 1), is_exact=tokens[at + 2] not in _BROAD)
    if word.startswith("assert") and tokens[at - 2] == "self":
        found = bodies.call(tokens, at, at + 1, is_exact=word not in _LOOSE)
        is_unary = word in ("assertTrue", "assertFalse")
        return Assertion(at, found.end, tokens.items(at + 1)[:1]) if is_unary else found
    return (
        None
        if word.startswith("check_") and tokens[at - 1] == "."
        else bodies.helper_call(tokens, at)
    )


def _mark(tokens: Tokens, at: int) -> Mark | None:
    word, is_attribute = tokens[at], tokens[at - 1] == "."
    is_ours = tokens[at - 2] in ("pytest", "mark", "unittest", "self") or not is_attribute
    if word in _SKIPS and is_ours and (is_attribute or tokens[at + 1] == "(" or word != "skip"):
        return model.SKIPPED
    if word == "__test__" and tokens[at + 2] != "True":
        return model.SKIPPED
    if word in _SKIPS_IF and tokens[at + 1] == "(":
        condition = [tokens.key(*span) for span in tokens.items(at + 1)[:1]]
        return Mark("is skipped under a condition", "".join(condition))
    if word in ("xfail", "expectedFailure"):
        return model.MAY_FAIL
    if word == "globals" and tokens[at + 1] == "(":
        return Mark("may be removed through globals()")
    if is_attribute and tokens[at - 2] == "mark" and word not in _HARMLESS_MARKS:
        return Mark(f"is marked {word}, which a check may leave out")
    return None


def _loop(tokens: Tokens, at: int) -> tuple[int, int] | None:
    if tokens[at] != "for" or not tokens.starts_line(at):
        return None
    end = tokens.find(at, len(tokens), ":", ")", "]", "}")
    return (tokens.find(at, end, "in") + 1, end) if tokens[end] == ":" else None


def _swallowed(tokens: Tokens, at: int) -> int:
    if tokens[at] == "suppress" and _BROAD.intersection(tokens.between(at, tokens.after(at + 1))):
        return _end_of_line(tokens, _end_of_line(tokens, at)) + 1
    if tokens[at] != "try":
        return 0
    handler = tokens.find(at, len(tokens), "except", "finally")
    colon = tokens.find(handler, len(tokens), ":")
    caught = tokens.between(handler + 1, colon)
    is_broad = tokens[handler] == "except" and (not caught or _BROAD.intersection(caught))
    is_raised = "raise" in tokens.between(colon, _end_of_line(tokens, _end_of_line(tokens, colon)))
    return handler if is_broad and not is_raised else 0
