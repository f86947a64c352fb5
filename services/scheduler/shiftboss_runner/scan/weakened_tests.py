"""TESTS_WEAKENED, from the tests themselves: pairs each test with what became of it."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from shiftboss_common.text.plain import counted
from shiftboss_common.text.units import MIB
from shiftboss_runner.scan.diff import Change, Diff, Finding, Version
from shiftboss_runner.scan.suites import go, javascript, model, python, rust
from shiftboss_runner.scan.suites.model import Function, Mark, Suite
from shiftboss_runner.scan.suites.tokens import Budget, TooMuch

_LANGUAGES = (python, javascript, go, rust)
_MAX_CHARACTERS = MIB
_SIMILAR = 0.7  # The share of its words that a renamed and edited test keeps.
_MAX_COMPARISONS = 100_000
_HELPER_DEPTH = 3
_WORD = re.compile(r"\w+")
_TEST_FILE = re.compile(r"(?:[a-z]Tests?|[_.](?:test|spec))\.\w+$|\.(?:bats|feature)$|(?:^|/)test_")
_NO_TEST_DATA = (".md", ".rst", ".gitignore", ".gitkeep", ".lock", "package.json", "tsconfig.json")
_PAIRINGS: Sequence[Callable[[Function], Hashable]] = (
    lambda f: (f.path, f.scope, f.name, f.body),
    lambda f: (f.name, f.body),
    lambda f: (f.path, f.scope, f.name),
    lambda f: f.body,
    lambda f: (f.scope, f.name),
    lambda f: (f.path, f.name),
)


@dataclass
class _Side:
    """The changed files, at the start or at the head."""

    suites: dict[str, Suite] = field(default_factory=lambda: defaultdict(Suite))

    def functions(self, *, is_test: bool) -> list[Function]:
        every = (one for suite in self.suites.values() for one in suite.functions)
        return [one for one in every if one.is_test == is_test]


def find(diff: Diff, checked_paths: Sequence[str], budget: Budget) -> Iterator[Finding]:
    """`checked_paths` are those that the check names, outside which a test may not run."""
    for change in diff.changes:
        if not change.is_read and change.old.exists and _is_for_tests(change.path):
            yield Finding(
                change.path, "could not be compared", phrase="may weaken {}", noun="test file"
            )
    old, new = _Side(), _Side()
    changes = [change for change in diff.changes if change.is_read]
    for change in changes:
        old.suites[change.path] = _read(change.path, change.old, checked_paths, budget)
        new.suites[change.path] = _read(change.path, change.new, checked_paths, budget)
    _mark_undeclared_modules(changes, new)
    for side in (old, new):
        _inline_helpers(side, budget)
    yield from _compare(old.functions(is_test=True), new.functions(is_test=True))
    yield from _in_helpers(old.functions(is_test=False), new.functions(is_test=False))
    yield from _in_files(changes, old, new)
    yield from _in_other_files([c for c in changes if not old.suites[c.path].tests], changes)


def _read(path: str, version: Version, checked_paths: Sequence[str], budget: Budget) -> Suite:
    language = next((one for one in _LANGUAGES if one.is_test_file(path)), None)
    if language is None or not version.exists:
        return Suite()
    if language is rust and "test" not in path + version.text and "mod " not in version.text:
        return Suite()
    if len(version.text) > _MAX_CHARACTERS:
        raise TooMuch
    suite: Suite = language.read(path, version.text, budget)
    for function in suite.functions:
        function.path = path
    is_checked = any(f"/{one}/" in f"/{path}/" for one in checked_paths)
    is_found = language is not python or model.is_in_test_folder(path)
    suite.mark_all(Counter({Mark("has left the test folders"): not is_found}))
    suite.mark_all(Counter({Mark("has left the paths that the check names"): not is_checked}))
    return suite


def _mark_undeclared_modules(changes: Sequence[Change], new: _Side) -> None:
    """Cargo builds a new file only if it is a crate's root, or a `mod` line names it."""
    declared = {"lib", "main"}.union(*(suite.modules for suite in new.suites.values()))
    for change in changes:
        if change.path.endswith(".rs") and not change.old.exists:
            is_root = change.path.split("/")[-2:-1] in (["tests"], ["bin"])
            if not is_root and _module_of(change.path) not in declared:
                new.suites[change.path].mark_all(Counter([model.NOT_COLLECTED]))


def _module_of(path: str) -> str:
    return path.removesuffix(".rs").removesuffix("/mod").rpartition("/")[2]


def _inline_helpers(side: _Side, budget: Budget) -> None:
    """Count a helper's assertions as its callers', so that extracting one loses nothing."""
    helpers = side.functions(is_test=False)
    anywhere = {helper.name: helper for helper in helpers}
    local = {(helper.path, helper.name): helper for helper in helpers}
    done: set[Function] = set()

    def inline(function: Function, depth: int) -> None:
        if function in done or depth > _HELPER_DEPTH:
            return
        done.add(function)
        for name, times in function.calls.items():
            helper = local.get((function.path, name)) or anywhere.get(name)
            if helper and helper is not function:
                inline(helper, depth + 1)
                budget.spend(len(helper.assertions) + len(helper.cases))
                for key, count in helper.assertions.items():
                    function.assertions[key] += count * times
                    function.exact[key] += helper.exact[key] * times
                    function.equalities[key] += helper.equalities[key] * times
                function.cases.update(helper.cases)
                function.marks[model.SKIPPED] += helper.marks[model.SKIPPED]

    for function in [*helpers, *side.functions(is_test=True)]:
        inline(function, 0)


def _compare(old: list[Function], new: list[Function]) -> Iterator[Finding]:
    pairs, removed, added = _paired(old, new)
    # What one test loses and another gains has only moved.
    gained = Counter[str]()
    for before, after in pairs:
        gained.update((after.assertions + after.cases) - (before.assertions + before.cases))
    for test in added:
        if not any(
            test.marks[mark] for mark in (model.SKIPPED, model.MAY_FAIL, model.NOT_COLLECTED)
        ):
            gained.update(test.assertions + test.cases)
    for test in removed:
        had = test.assertions + test.cases
        if test.assertions.total() and all(gained[key] >= count for key, count in had.items()):
            gained.subtract(had)
        elif not test.may_go:
            text = f"{_title(test)} is removed"
            yield Finding(test.path, text, test.line, True, "removes {}", "test")
    for before, after in pairs:
        if marks := after.marks - before.marks:
            text = f"{_title(after)} {next(iter(marks)).text}"
            yield Finding(after.path, text, after.line, phrase="disables {}", noun="test")
        elif loss := _loss(before, after, gained):
            text = f"{_title(after)} {loss}"
            yield Finding(after.path, text, after.line, phrase="weakens {}", noun="test")


def _paired(
    old: list[Function], new: list[Function]
) -> tuple[list[tuple[Function, Function]], list[Function], list[Function]]:
    """Return each old test with its new form, then the old and the new tests that are left."""
    pairs: dict[Function, Function] = {}
    for key in _PAIRINGS:
        waiting: defaultdict[Hashable, deque[Function]] = defaultdict(deque)
        for test in new:
            waiting[key(test)].append(test)
        pairs |= {test: same.popleft() for test in old if (same := waiting.get(key(test)))}
        taken = set(pairs.values())
        old, new = [t for t in old if t not in pairs], [t for t in new if t not in taken]
    if len(old) * len(new) <= _MAX_COMPARISONS:
        words = {test: set(_WORD.findall(test.body)) for test in [*old, *new]}
        for test in old:
            shares = {one: _share(words[test], words[one]) for one in new}
            best = max(shares, key=shares.__getitem__, default=None)
            if best and shares[best] >= _SIMILAR:
                pairs[test] = best
                new.remove(best)
    return list(pairs.items()), [test for test in old if test not in pairs], new


def _share(one: set[str], other: set[str]) -> float:
    common = len(one & other)
    return common / (len(one) + len(other) - common or 1)


def _loss(before: Function, after: Function, gained: Counter[str]) -> str:
    def is_lost(old: Counter[str], new: Counter[str]) -> bool:
        if (missing := old.total() - new.total()) <= 0:
            return False
        moved = (old - new) & gained
        if moved.total() >= missing:
            gained.subtract(moved)
        return moved.total() < missing

    had, has = before.assertions.total(), after.assertions.total()
    if is_lost(before.assertions, after.assertions):
        return f"has {counted(has, 'assertion')} that can fail, and had {had:,}"
    strictness = (before.exact, after.exact), (before.equalities, after.equalities)
    if had <= has and any(is_lost(*pair) for pair in strictness):
        return "has a looser assertion in place of an exact one"
    had_parameters = before.cases or before.unknown_parameters
    if had_parameters and after.unknown_parameters - before.unknown_parameters:
        return "takes its cases from other code, and may have fewer"
    is_unknown = after.unknown_cases - before.unknown_cases
    if not is_unknown and is_lost(before.cases, after.cases):
        return f"has {counted(after.cases.total(), 'case')}, and had {before.cases.total():,}"
    return ""


def _in_helpers(old: list[Function], new: list[Function]) -> Iterator[Finding]:
    """Compare the helpers and fixtures, whose callers may be in files that have not changed."""
    known = {(one.path, one.scope, one.name): one for one in old}
    for after in new:
        if before := known.get((after.path, after.scope, after.name)):
            marks = after.marks - before.marks if before.assertions else Counter()
            if loss := next(iter(marks)).text if marks else _loss(before, after, Counter()):
                text = f"{_title(after)} {loss}"
                yield Finding(after.path, text, after.line, phrase="weakens {}", noun="test helper")


def _in_files(changes: Sequence[Change], old: _Side, new: _Side) -> Iterator[Finding]:
    known = Counter(text for suite in old.suites.values() for text, _ in suite.switches)
    deleted = {_module_of(change.path) for change in changes if not change.new.exists}
    declared = set[str]().union(*(suite.test_modules for suite in new.suites.values()))
    for change in changes:
        for text, line in new.suites[change.path].switches:
            known[text] -= 1
            if known[text] < 0:
                yield Finding(
                    change.path, text, line, phrase="narrows the tests in {}", noun="place"
                )
        lost = old.suites[change.path].test_modules - new.suites[change.path].test_modules
        for name in sorted(lost - deleted - (declared if not change.new.exists else set())):
            text = f"the tests of `mod {name}` are left out of the build"
            yield Finding(change.path, text, phrase="narrows the tests in {}", noun="place")


def _in_other_files(others: Sequence[Change], every: Sequence[Change]) -> Iterator[Finding]:
    """Find test data, and tests in other languages, that are deleted or lose a quarter or more."""
    gained: Counter[str] | None = None
    for change in others:
        if not _is_for_tests(change.path):
            continue
        before, after = _words(change.old), _words(change.new)
        if (missing := before.total() - after.total()) * 4 < before.total() or not missing:
            continue
        if gained is None:
            gained = Counter()
            for one in every:
                if _is_for_tests(one.path):
                    gained.update(_words(one.new) - _words(one.old))
        moved = (before - after) & gained
        gained.subtract(moved)
        if (missing - moved.total()) * 4 >= before.total():
            share = round(100 * missing / before.total())
            text = f"loses {share}% of its content" if change.new.exists else "is deleted"
            yield Finding(change.path, text, phrase="cuts {}", noun="test file")


def _is_for_tests(path: str) -> bool:
    is_named = model.is_in_test_folder(path) or _TEST_FILE.search(path)
    return bool(is_named) and not path.endswith(_NO_TEST_DATA)


def _words(version: Version) -> Counter[str]:
    return Counter(match[0] for match in _WORD.finditer(version.text))


def _title(function: Function) -> str:
    title = f"{function.scope}{function.name}"
    return f'"{title}"' if " " in title else title
