"""Reads Go's tests, with or without testify."""

import re
from collections import Counter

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

_LEXER = lexer(SLASH_COMMENTS, rf"{DOUBLE_QUOTED}|{SINGLE_QUOTED}|`[^`]*`?")
_TEST = re.compile(r"(?:Test|Example|Fuzz)(?![a-z])")
_CONSTRAINT = re.compile(r"^//(?:go:build| \+build) (.*)", re.M)
_OUTPUT = re.compile(r"// ?(?:Unordered o|O)utput:")
_NOT_BUILT = re.compile(r"(?:^|/)(?:[._]|testdata/|vendor/)")
_PLATFORM = re.compile(
    r"_(aix|android|darwin|dragonfly|freebsd|illumos|ios|js|linux|netbsd|openbsd|plan9|solaris"
    r"|wasip1|windows|zos|386|amd64|arm|arm64|loong64|mips\w{0,4}|ppc64\w{0,2}|riscv64|s390x|wasm)"
    r"_test\.go$"
)
_FAILURES = frozenset({"Error", "Errorf", "Fatal", "Fatalf", "Fail", "FailNow"})
_TESTING = frozenset({"t", "tb", "b", "f", "tt"})
_LOOSE = frozenset({"NotNil", "NotEqual", "NotEmpty", "NotZero", "IsType"})


def is_test_file(path: str) -> bool:
    return path.endswith("_test.go")


def read(path: str, text: str, budget: Budget) -> Suite:
    tokens, suite = Tokens(text, _LEXER, budget), Suite()
    reader = Reader(tokens, Dialect(_assertion, _mark, _loop, lambda tokens, at: 0))
    for at in tokens.outer(0, len(tokens)):
        if tokens[at] == "func" and tokens.starts_line(at):
            suite.functions.append(function := _function(reader, at))
            if function.name in ("TestMain", "init") and _decides_the_result(function):
                suite.switches.append(
                    (f"{function.name} may pass without the tests", function.line)
                )
    header = text[: tokens.offsets[0]] if len(tokens) else ""
    constraints = _CONSTRAINT.findall(header)[:1] + _PLATFORM.findall(path)
    marks = Counter(Mark("is behind a build constraint", one.strip()) for one in constraints)
    marks[model.NOT_COLLECTED] += bool(_NOT_BUILT.search(path))
    suite.mark_all(marks)
    return suite


def _function(reader: Reader, at: int) -> Function:
    tokens, is_method = reader.tokens, reader.tokens[at + 1] == "("
    named = tokens.after(at + 1) if is_method else at + 1
    body = tokens.find(named, len(tokens), "{")
    while tokens[body - 1] in ("struct", "interface"):
        body = tokens.find(tokens.after(body), len(tokens), "{")
    name, end = tokens[named], min(tokens.after(body), len(tokens))
    is_test = bool(_TEST.match(name)) and name != "TestMain"
    scope = f"{tokens[named - 2]}." if is_method else ""
    function = reader.read(Function(name, tokens.line(at), is_test, scope), body, end)
    function.cases["a subtest"] += function.calls["Run"]
    if name.startswith("Example") and body < end:
        function.assertions["its output"] += bool(_OUTPUT.search(tokens.source(body, end)))
    return function


def _decides_the_result(function: Function) -> bool:
    has_run = function.name != "TestMain" or re.search(r"\. Run|Main", function.body)
    return not has_run or "os . Exit 0" in function.body or "test.run" in function.body


def _assertion(tokens: Tokens, at: int) -> Assertion | None:
    word, owner = tokens[at], tokens[at - 2] if tokens[at - 1] == "." else ""
    if tokens[at + 1] != "(":
        return None
    if word in _FAILURES and owner in _TESTING:
        return Assertion(at, tokens.after(at + 1))
    if owner in ("assert", "require") and word != "New":
        operands = [span for span in tokens.items(at + 1) if tokens.key(*span) not in _TESTING]
        count = 1 if word in ("True", "False") else 2
        return Assertion(at, tokens.after(at + 1), operands[:count], word not in _LOOSE)
    if owner in ("s", "suite") and word in ("Equal", "True", "False", "NoError", "Nil", "Len"):
        return bodies.call(tokens, at, at + 1)
    return bodies.helper_call(tokens, at)


def _mark(tokens: Tokens, at: int) -> Mark | None:
    is_skip = tokens[at] in ("Skip", "Skipf", "SkipNow") and tokens[at + 1] == "("
    return model.SKIPPED if is_skip and tokens[at - 1] == "." else None


def _loop(tokens: Tokens, at: int) -> tuple[int, int] | None:
    if tokens[at] == "for":
        end = tokens.find(at, len(tokens), "{")
        bound = tokens.find(at, end, "<", "<=")
        return (bound + 1, tokens.find(bound, end, ";")) if bound < end else None
    if tokens[at] != "range":
        return None
    end = tokens.find(at, len(tokens), "{")
    while tokens[tokens.after(end)] == "{":  # That was a literal, or its type.
        end = tokens.after(end)
    return at + 1, end
