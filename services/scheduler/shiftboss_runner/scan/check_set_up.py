"""TESTS_WEAKENED, from what decides which tests run: settings, hooks, and the check's commands."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from shiftboss_runner.scan import check_commands, settings_files
from shiftboss_runner.scan.check_commands import Reach
from shiftboss_runner.scan.diff import Change, Diff, Finding
from shiftboss_runner.scan.settings_files import listed
from shiftboss_runner.scan.suites import javascript, python
from shiftboss_runner.scan.suites.tokens import Budget, Tokens

_PYTEST_KEYS = frozenset(
    {"addopts", "testpaths", "norecursedirs", "python_files", "python_classes", "python_functions"}
    | {"xfail_strict", "strict_xfail", "asyncio_mode", "usefixtures"}
)
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "Cargo.toml", "go.mod")
_HOOK = re.compile(
    r"collect_ignore|pytest_(?:collect|ignore_collect|pycollect|runtest|pyfunc|generate_tests"
    r"|sessionfinish|cmdline|make_collect|load_initial|report_teststatus|plugins)|load_tests"
)
_STOPS = frozenset({"skip", "skipif", "xfail", "importorskip", "exit", "_exit", "SkipTest"})
_OPTIONS = frozenset({"keyword", "markexpr", "deselect", "ignore", "ignore_glob", "collectonly"})
# Python imports these in place of the test runner, or before it.
_SHADOWS = re.compile(r"(?:src/)?(?:pytest|unittest|sitecustomize)(?:\.py|/__(?:main|init)__\.py)")
_JS_SETTINGS = re.compile(
    r"(?:jest|vitest|vite|ava|playwright)\.(?:[\w-]+\.)?(?:config|workspace)\.\w+|\.mocharc\.\w+"
)
_JS_KEYS = frozenset(
    {"testMatch", "testRegex", "testPathIgnorePatterns", "modulePathIgnorePatterns", "testIgnore"}
    | {"testNamePattern", "roots", "root", "rootDir", "dir", "testDir", "projects", "workspace"}
    | {"include", "exclude", "includeSource", "passWithNoTests", "testRunner", "runner", "filter"}
    | {"testSequencer", "testResultsProcessor", "testFailureExitCode", "shard", "allowOnly"}
    | {
        "dangerouslyIgnoreUnhandledErrors",
        "coverageThreshold",
        "thresholds",
        "moduleFileExtensions",
    }
    | {"setupFiles", "setupFilesAfterEnv", "globalSetup", "globalTeardown", "files", "grep"}
)
_JS_UNRELATED = frozenset({"coverage", "build", "optimizeDeps", "plugins", "server", "deps"})
_CARGO_TARGET_KEYS = ("test", "doctest", "harness", "required-features")


def find(diff: Diff, reach: Reach, budget: Budget) -> Iterator[Finding]:
    new_go_files = [c.path for c in diff.changes if c.path.endswith(".go") and not c.old.exists]
    # The settings of a package that is added or deleted whole govern only its own tests.
    manifests = (c for c in diff.changes if c.name in _MANIFESTS and c.old.exists != c.new.exists)
    packages = {_folder(change) for change in manifests} - {""}
    for change in diff.changes:
        if not change.is_read:
            continue
        texts = []
        if change.old.exists == change.new.exists or _folder(change) not in packages:
            texts = [f"changes {name}" for name in _changed_settings(change, diff, reach, budget)]
        if change.name in _PYTEST_FILES and change.old.exists != change.new.exists:
            texts = texts or ["changes which file pytest takes its settings from"]
        if _SHADOWS.fullmatch(change.path) and not change.old.exists:
            texts.append("is imported in place of the test runner, or before it")
        if change.name == "go.mod" and "/" in change.path and not change.old.exists:
            budget.spend(len(new_go_files))
            if not any(path.startswith(f"{_folder(change)}/") for path in new_go_files):
                texts.append("takes its folder out of `go test ./...`")
        if change.old.exists and reach.runs(change.path) and not _holds_tests(change):
            texts.append("changes a script that the check runs")
        for text in texts:
            yield Finding(
                change.path, text, phrase="changes the check's set-up in {}", noun="place"
            )


def _folder(change: Change) -> str:
    return change.path.rpartition("/")[0]


def _changed_settings(change: Change, diff: Diff, reach: Reach, budget: Budget) -> list[str]:
    before, after = (_settings(change, one.text, reach, budget) for one in (change.old, change.new))
    if change.name in check_commands.MAKEFILES and not before:
        # A first recipe weakens nothing, unless its file takes the place of another.
        others = (
            diff.recipes.get(name) for name in check_commands.MAKEFILES if name != change.name
        )
        if _folder(change) or not any(others):
            return []
    if change.name == "package.json" and 'the script "test"' not in before:
        before = {**before, 'the script "test"': after.get('the script "test"')}
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def _holds_tests(change: Change) -> bool:
    """Such a file is judged by its tests, so that adding one to it is not flagged."""
    is_python = python.is_test_file(change.path) and "def test" in change.old.text
    is_javascript = javascript.is_test_file(change.path)
    return is_python or (is_javascript and bool(re.search(r"\b(?:it|test)\(", change.old.text)))


def _settings(change: Change, text: str, reach: Reach, budget: Budget) -> Mapping[str, Any]:
    """Return the parts of a file that have a say in the check, by their names."""
    name = change.name
    if name == "conftest.py" or (name == "__init__.py" and python.is_test_file(change.path)):
        return _hooks(Tokens(text, python.LEXER, budget))
    if name in ("pyproject.toml", "pytest.toml", ".pytest.toml"):
        return dict(_in_pyproject(settings_files.toml(text)))
    if name in ("pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg", ".coveragerc"):
        return dict(_in_ini(settings_files.ini(text), reach))
    if name == "package.json":
        return dict(_in_package(settings_files.json_object(text), reach, budget))
    if name in check_commands.MAKEFILES:
        recipes = check_commands.recipes_in(text, reach.words, budget)
        return {f"`{target}`, which the check uses": lines for target, lines in recipes.items()}
    if name.startswith(".mocharc") or name == "mocha.opts" or "vitest.workspace" in name:
        return {"which tests run": re.findall(r"[\w*./-]+", text)} if text else {}
    if _JS_SETTINGS.fullmatch(name):
        return _in_javascript(Tokens(text, javascript.LEXER, budget))
    if name == "Cargo.toml":
        return dict(_in_cargo(settings_files.toml(text), change))
    if change.path.endswith((".cargo/config.toml", ".cargo/config", ".config/nextest.toml")):
        wanted = {"runner", "alias", "default-filter", "rustc-wrapper"}
        flat = settings_files.flattened(settings_files.toml(text))
        return {".".join(keys): value for keys, value in flat if wanted.intersection(keys)}
    return {}


def _hooks(tokens: Tokens) -> dict[str, str]:
    found: dict[str, str] = {}
    for one in python.statements(tokens):
        words = tokens.between(one.start, one.end)
        hook = next(filter(_HOOK.match, words), "")
        pairs = pairwise(words)
        is_stop = any(a in _STOPS and b in ("(", ")") for a, b in pairs) and "__main__" not in words
        name = tokens[one.start + 1] if tokens[one.start] == "def" else ""
        decorators = [word for span in one.decorators for word in tokens.between(*span)]
        # A fixture that skips matters only if tests use it, and those are compared themselves.
        is_general = not name or name.startswith("pytest_") or "autouse" in decorators
        sets_option = name.startswith("pytest_") and not _OPTIONS.isdisjoint(words)
        if hook or sets_option or (is_stop and is_general):
            title = hook or name or "code that can skip tests"
            found[title] = found.get(title, "") + _without_types(tokens, one)
    return found


def _without_types(tokens: Tokens, one: python.Statement) -> str:
    start = tokens.find(one.start, one.end, ":") if tokens[one.start] == "def" else one.start
    return tokens.key(start, one.end)


def _in_pyproject(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for keys, value in settings_files.flattened(table):
        if "pytest" in keys[:2] and keys[-1] in _PYTEST_KEYS:
            yield f"pytest's {keys[-1]}", _words(value)
        elif keys[-1] == "fail_under":
            yield "the coverage that is required", value
        elif keys[0] == "tool" and keys[-1] == "test" and {"scripts", "tasks"}.intersection(keys):
            yield ".".join(keys), value


def _in_ini(values: Mapping[tuple[str, str], str], reach: Reach) -> Iterator[tuple[str, Any]]:
    for (section, key), value in values.items():
        if section in ("pytest", "tool:pytest") and key in _PYTEST_KEYS:
            yield f"pytest's {key}", _words(value)
        elif key == "fail_under":
            yield "the coverage that is required", value
        elif "tox" in reach.words and key in ("commands", "envlist", "env_list", "ignore_outcome"):
            yield f"tox's {key} in [{section}]", _words(value)


def _words(value: Any) -> list[str]:
    return sorted(" ".join(map(str, value if isinstance(value, list) else [value])).split())


def _in_package(
    table: Mapping[str, Any], reach: Reach, budget: Budget
) -> Iterator[tuple[str, Any]]:
    for name, command in check_commands.scripts_in(table, reach.words, budget).items():
        yield f'the script "{name}"', command
    for runner in ("jest", "vitest", "ava"):
        text = json.dumps(table.get(runner, {}))
        yield from _in_javascript(Tokens(text, javascript.LEXER, budget)).items()
    if "mocha" in table:
        yield "Mocha's settings", table["mocha"]


def _in_javascript(tokens: Tokens) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    at = 0
    while at < len(tokens):
        key, is_set = tokens[at].removeprefix('"'), tokens[at + 1] in (":", "=", ",", "}")
        if is_set and key in _JS_KEYS and tokens[at - 1] in ("{", ",", "."):
            end = tokens.find(at, len(tokens), ",", "}", ";")
            found.setdefault(f"the test runner's {key}", []).append(tokens.key(at + 1, end))
            at = end
        elif key in _JS_UNRELATED and tokens[at + 1] == ":":
            words = tokens.between(at, end := tokens.after(at + 2))
            at = at + words.index("thresholds") if "thresholds" in words else end
            if at < end:
                found["the coverage that is required"] = [tokens.key(at, tokens.after(at + 2))]
            at = end
        else:
            at += 1
    return found


def _in_cargo(table: Mapping[str, Any], change: Change) -> Iterator[tuple[str, Any]]:
    flat = dict(settings_files.flattened(table))
    for keys in (
        ("package", "autotests"),
        ("workspace", "default-members"),
        ("workspace", "exclude"),
    ):
        yield keys[1], flat.get(keys)
    earlier = dict(settings_files.flattened(settings_files.toml(change.old.text)))
    # Only what the manifest had is compared, since a new member or target takes nothing away.
    members = listed(flat.get(("workspace", "members")))
    for member in map(str, listed(earlier.get(("workspace", "members")))):
        is_kept = member in members or f"{member.rpartition('/')[0]}/*" in members
        yield f"the workspace's member {member}", is_kept
    for kind in ("lib", "bin", "test"):
        for target in listed(table.get(kind)):
            for key in _CARGO_TARGET_KEYS if isinstance(target, dict) else ():
                if target.get(key, True) is not True and (kind, key) != (
                    "bin",
                    "required-features",
                ):
                    yield f"`{key}` of the target {target.get('name', kind)}", target[key]
    paths = {str(t.get("path")) for t in listed(table.get("test")) if isinstance(t, dict)}
    for target in listed(earlier.get(("test",))):
        if isinstance(target, dict):
            yield f"the test target {target.get('name')}", str(target.get("path")) in paths
