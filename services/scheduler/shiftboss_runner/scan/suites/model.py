"""What is known of a file's tests, in terms that fit every language."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

_TEST_FOLDER = re.compile(
    r"(?:^|/)(?:[\w.]{1,30}[-_])?(?:tests?|__tests__|specs?|testdata|testing|e2e)/", re.I
)


class Mark(NamedTuple):
    """Something that may keep a test from running, or from failing."""

    text: str  # What it does to the test, such as "is skipped".
    detail: str = ""  # Its condition, since a change to that may skip the test more often.


SKIPPED = Mark("is skipped")
MAY_FAIL = Mark("may fail")
NOT_COLLECTED = Mark("is where the test runner does not look")


def conditional(condition: str) -> Mark:
    return Mark("runs only under a condition", condition)


@dataclass(eq=False)
class Function:
    """A test, or a helper that tests may call."""

    name: str
    line: int
    is_test: bool
    scope: str = ""  # The classes, modules or `describe` blocks around it.
    path: str = ""
    body: str = ""
    may_go: bool = False  # Whether it can be removed without a loss.
    assertions: Counter[str] = field(default_factory=Counter)  # Without those that cannot fail.
    exact: Counter[str] = field(default_factory=Counter)  # Those that ask for more than presence.
    equalities: Counter[str] = field(default_factory=Counter)  # Those that ask for one value.
    cases: Counter[str] = field(default_factory=Counter)
    unknown_cases: set[str] = field(default_factory=set)  # Code whose rows cannot be counted.
    unknown_parameters: set[str] = field(default_factory=set)  # The part of it outside loops.
    marks: Counter[Mark] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)


@dataclass
class Suite:
    functions: list[Function] = field(default_factory=list)
    # What affects tests in other files too, such as `.only`, with its line.
    switches: list[tuple[str, int]] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)  # In Rust: the files that it includes.
    test_modules: set[str] = field(default_factory=set)  # Those of them that hold tests.

    @property
    def tests(self) -> list[Function]:
        return [function for function in self.functions if function.is_test]

    def mark_all(self, marks: Counter[Mark]) -> None:
        for test in self.tests:
            test.marks.update(marks)


def is_in_test_folder(path: str) -> bool:
    return bool(_TEST_FOLDER.search(path))
