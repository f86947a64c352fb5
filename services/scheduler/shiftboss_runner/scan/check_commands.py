"""Follows a check through make, just and npm, to the recipes, scripts and paths that it uses."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shiftboss_runner.scan import settings_files
from shiftboss_runner.scan.suites.model import is_in_test_folder
from shiftboss_runner.scan.suites.tokens import Budget

MAKEFILES = ("GNUmakefile", "makefile", "Makefile", "justfile", "Justfile", ".justfile")
RECIPE_FILES = (*MAKEFILES, "package.json", "pyproject.toml")
_WORD = re.compile(r"[\w./:@+*-]+")
_COMMAND_END = re.compile(r"[;&|\n(`]")
_VARIABLE = re.compile(r"(?:export |override )?([\w.-]+)[ \t]*+(?:::?|[?+!])?=")
_LAUNCHERS = re.compile(
    r"(?:\S*/)?(?:(?:ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|bun|deno|ruby|perl|source|\.|exec|env"
    r"|uv|poetry|pdm|npx|run|time|timeout|then|do|\d+|-.*|\w+=.*|\$.*)"
)
# These change what every recipe does.
_GENERAL = (
    "SHELL",
    ".SHELLFLAGS",
    "MAKEFLAGS",
    ".IGNORE",
    ".ONESHELL",
    "PYTEST_ADDOPTS",
    "GOFLAGS",
)
_REMARKS = ("#", "$(info ", "$(warning ")
_FIRST = "the first target"
_MAX_PATHS = 50


@dataclass(frozen=True)
class Reach:
    words: frozenset[str]  # Every word of the check, and of what it runs.
    programs: frozenset[str]
    test_paths: Sequence[str]

    def runs(self, path: str) -> bool:
        """A check may change its directory first, so the end of the path is enough."""
        names = path.split("/")
        return any("/".join(names[-count:]) in self.programs for count in range(1, 9))


def reach_of(checks: Sequence[str], recipes: Mapping[str, str], budget: Budget) -> Reach:
    commands = [check for check in checks if check]
    words = {"test"} | _words(commands)
    if any(re.search(r"\b(?:make|just)(?: +-\S+)* *(?:$|[;&|])", one) for one in commands):
        words.add(_FIRST)
    package = settings_files.json_object(recipes.get("package.json", ""))
    for _ in range(2):  # A recipe may run a script, and a script a recipe.
        found = [*scripts_in(package, words, budget).values()]
        for name in MAKEFILES:
            found += recipes_in(recipes.get(name, ""), words, budget).values()
        words |= _words(found)
    programs = {program for command in [*commands, *found] for program in _programs(command)}
    programs |= {"noxfile.py"} if "nox" in words else set()
    pyproject = settings_files.flattened(settings_files.toml(recipes.get("pyproject.toml", "")))
    named = _words([*commands, *found, *(str(v) for k, v in pyproject if k[-1] == "testpaths")])
    paths = {_as_path(word.partition("*")[0].removesuffix("...")) for word in named}
    tests = sorted(path for path in paths if is_in_test_folder(f"{path}/"))
    return Reach(frozenset(words), frozenset(programs), tests[:_MAX_PATHS])


def scripts_in(
    package: Mapping[str, Any], words: Collection[str], budget: Budget
) -> dict[str, str]:
    """Return the scripts of a package.json that these words name, and those that they run."""
    scripts = {k: str(v) for k, v in settings_files.table(package.get("scripts")).items()}

    def named_by(word: str) -> list[str]:
        if word.endswith(":*"):
            budget.spend(len(scripts))
            return [name for name in scripts if name.startswith(word[:-1])]
        return [f"pre{word}", word, f"post{word}"]

    found, waiting = {}, list(words)
    while waiting:
        budget.spend(1)
        for name in named_by(waiting.pop()):
            if name in scripts and name not in found:
                found[name] = scripts[name]
                waiting += _WORD.findall(scripts[name])
    return dict(sorted(found.items()))


def recipes_in(text: str, words: Collection[str], budget: Budget) -> dict[str, str]:
    """Return the targets and variables that these words name, and those that they use."""
    budget.spend(len(text) // 4 + len(words))
    definitions = _definitions(text, budget)
    found, waiting = {}, [*words, *_GENERAL]
    while waiting:
        if (name := waiting.pop()) in definitions and name not in found:
            found[name] = "\n".join(definitions[name])
            waiting += _WORD.findall(found[name])
    return dict(sorted(found.items()))


def _definitions(text: str, budget: Budget) -> dict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    names: list[str] = []
    for line in text.replace("\\\n", " ").split("\n"):
        if not (plain := " ".join(line.partition(" #")[0].split())) or plain.startswith(_REMARKS):
            continue
        if variable := None if line[0] == "\t" else _VARIABLE.match(line):
            names, plain = [variable[1]], plain.partition("=")[2].strip()
        elif not line[0].isspace() and ":" in plain:
            targets, _, plain = plain.partition(":")
            names = targets.lstrip("@").split()
            if names and names[0][0] != "." and _FIRST not in found:
                found[_FIRST] = names[:1]
        budget.spend(len(names) * (1 + len(plain) // 8))
        for name in names:
            found[name].append(plain.strip())
    return found


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}


def _programs(command: str) -> Iterator[str]:
    for part in _COMMAND_END.split(command):
        words = [word.strip("\"')") for word in part.lstrip(" \t@-+").split()]
        program = next((word for word in words if not _LAUNCHERS.fullmatch(word)), "")
        if "-m" in words:
            yield f"{program.replace('.', '/')}.py"
        if "/" in program or "." in program:
            yield _as_path(program)
        yield from (_as_path(word) for word in words if word.endswith(".sh"))


def _as_path(word: str) -> str:
    return "/".join(
        name for name in word.split("/") if name not in ("", ".", "..") and "$" not in name
    )
