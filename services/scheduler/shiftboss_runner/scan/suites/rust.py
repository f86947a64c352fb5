"""Reads Rust's tests, inline ones too."""

import re
from collections import Counter

from shiftboss_runner.scan.suites import bodies, model
from shiftboss_runner.scan.suites.bodies import Assertion, Dialect, Reader
from shiftboss_runner.scan.suites.model import Function, Mark, Suite
from shiftboss_runner.scan.suites.tokens import SLASH_COMMENTS, Budget, Tokens, TooMuch, lexer

_RAW = [rf'b?r{"#" * n}"[\s\S]*?(?:"{"#" * n}|\Z)' for n in range(4)]
_STRINGS = [*_RAW, r'"(?:[^"\\]+|\\[\s\S])*"?', r"b?'(?:[^'\\\n]|\\.[^'\n]{0,9})'"]
_LEXER = lexer(SLASH_COMMENTS, "|".join(_STRINGS))
_TESTS = frozenset({"test", "rstest", "test_case", "wasm_bindgen_test", "quickcheck"})
_ASSERTING_MACRO = re.compile(r"(?:debug_|prop_)?assert|eq|panic$|unreachable$")
_LOOSE = frozenset({"is_ok", "is_some"})
_MAX_DEPTH = 50


def is_test_file(path: str) -> bool:
    return path.endswith(".rs")


def read(path: str, text: str, budget: Budget) -> Suite:
    tokens, suite = Tokens(text, _LEXER, budget), Suite()
    reader = Reader(tokens, Dialect(_assertion, lambda *_: None, _loop, lambda *_: 0))
    is_for_tests = model.is_in_test_folder(path) or "test" in path.rpartition("/")[2]
    suite.functions = _in_module(reader, suite, (0, len(tokens)), "", is_for_tests)
    return suite


def _in_module(
    reader: Reader, suite: Suite, span: tuple[int, int], scope: str, is_for_tests: bool
) -> list[Function]:
    tokens, shared = reader.tokens, Counter[Mark]()
    functions: list[Function] = []
    attributes: list[int] = []
    if scope.count("::") > _MAX_DEPTH:
        raise TooMuch
    for at in tokens.outer(*span):
        word, name = tokens[at], tokens[at + 1]
        if word == "[" and tokens[at - 1] == "#":
            attributes.append(at)
        elif word == "[" and tokens[at - 2] == "#":
            shared += _marks(tokens, [at])
        elif word == "fn":
            function = _function(reader, at, span[1], attributes, scope)
            functions += [function] if function.is_test or is_for_tests else []
        elif word == "mod":
            marks = _marks(tokens, attributes)
            has_tests = "test" in name or any(tokens[one + 3] == "test" for one in attributes)
            if tokens[at + 2] == "{":
                inside = (at + 3, tokens.after(at + 2) - 1)
                inner = _in_module(
                    reader, suite, inside, f"{scope}{name}::", is_for_tests or has_tests
                )
                functions += _marked(tokens, inner, marks)
            else:
                suite.modules.add(name)
                if (has_tests or is_for_tests) and not marks:
                    suite.test_modules.add(name)
        elif name == "!" and is_for_tests and tokens[at + 2] in ("(", "{"):
            functions += _marked(
                tokens, _in_macro(reader, suite, at, scope), _marks(tokens, attributes)
            )
        if word in (";", "{"):
            attributes = []
    return _marked(tokens, functions, shared)


def _in_macro(reader: Reader, suite: Suite, at: int, scope: str) -> list[Function]:
    """Return the tests in a macro such as `proptest! {}`, or the one in `case!(name, ...)`."""
    tokens, end = reader.tokens, reader.tokens.after(at + 2) - 1
    if tokens[at + 3].isidentifier() and tokens[at + 4] == ",":
        return [reader.read(Function(tokens[at + 3], tokens.line(at), True, scope), at + 5, end)]
    return _in_module(reader, suite, (at + 3, end), f"{scope}{tokens[at]}::", is_for_tests=True)


def _marked(tokens: Tokens, functions: list[Function], marks: Counter[Mark]) -> list[Function]:
    tokens.budget.spend(len(functions) * len(marks))
    Suite(functions).mark_all(marks)
    return functions


def _function(reader: Reader, at: int, end: int, attributes: list[int], scope: str) -> Function:
    tokens = reader.tokens
    names = [tokens[tokens.find(one + 1, tokens.after(one) - 1, "(") - 1] for one in attributes]
    function = Function(tokens[at + 1], tokens.line(at), not _TESTS.isdisjoint(names), scope)
    for one, name in zip(attributes, names, strict=True):
        if name == "test_case" or tokens[one + 1] == "case":
            function.cases[tokens.key(one, tokens.after(one))] += 1
    function.marks += _marks(tokens, attributes)
    body = tokens.find(at, end, "{", ";")
    return reader.read(function, body, tokens.after(body))


def _marks(tokens: Tokens, attributes: list[int]) -> Counter[Mark]:
    marks = Counter[Mark]()
    for at in attributes:
        name, key = tokens[at + 1], tokens.key(at + 1, tokens.after(at) - 1)
        if name == "ignore" or (name == "cfg_attr" and " ignore" in key):
            marks[model.SKIPPED] += 1
        elif name == "should_panic":
            marks[model.MAY_FAIL] += 1
        elif name == "cfg" and key != "cfg test":
            marks[model.conditional(key)] += 1
    return marks


def _assertion(tokens: Tokens, at: int) -> Assertion | None:
    word = tokens[at]
    if tokens[at + 1] != "!":
        return None if word == "expect" else bodies.helper_call(tokens, at)
    if not _ASSERTING_MACRO.match(word):
        return None
    end, operands = tokens.after(at + 2), tokens.items(at + 2)
    if word != "assert":
        return Assertion(at, end, operands[:2] if word.endswith("_eq") else ())
    is_loose = any(tokens[last - 3] in _LOOSE for _, last in operands[:1])
    return Assertion(at, end, operands[:1], not is_loose)


def _loop(tokens: Tokens, at: int) -> tuple[int, int] | None:
    if tokens[at] != "for":
        return None
    end = tokens.find(at, len(tokens), "{", ";", "}")
    return (source + 1, end) if (source := tokens.find(at, end, "in")) < end else None
