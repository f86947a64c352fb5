"""DEPENDENCIES: changes to what a project installs, in manifests and lock files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shiftboss_common.text.plain import listing
from shiftboss_runner.scan import settings_files
from shiftboss_runner.scan.diff import SUBMODULE, Change, Diff, Finding
from shiftboss_runner.scan.settings_files import listed, table

Entries = Iterator[tuple[str, Any]]  # A package's name, and what is asked of it.

_REQUIREMENTS = re.compile(r"(?:requirements|constraints)[^/]{0,60}(?:/[^/]{1,60})?\.(?:txt|in)$")
_NAME = re.compile(r"-{0,2}[\w.-]+")
_PYTHON_LISTS = frozenset(
    {"dependencies", "optional-dependencies", "dev-dependencies", "dependency-groups", "requires"}
    | {"override-dependencies", "constraint-dependencies", "extra-dependencies"}
)
_PYTHON_SOURCES = frozenset({"sources", "source", "index", "index-url", "extra-index-url"})
_NODE_TABLES = (
    *("dependencies", "devDependencies", "peerDependencies", "optionalDependencies"),
    *("overrides", "resolutions", "require", "require-dev"),
)
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_SET_UP_LIST = re.compile(r"_requires?\s{0,9}=\s{0,9}[\[{]((?:[^\[\]{}]++|\[[^\[\]]*+\])*+)")
_POM_ENTRY = re.compile(r"<(?:dependency|plugin)>((?:[^<]++|<(?!/?(?:dependency|plugin)>))*+)")
# For these, it is enough to compare the lines that match.
_LINES = {
    "Gemfile": r"\s*(?:gem|source|git) ",
    "build.gradle": r".*[\"'][\w.-]++:[\w.-]++:",
    "build.gradle.kts": r".*[\"'][\w.-]++:[\w.-]++:",
    "Gemfile.lock": r" {4}\S|\s*remote:",
    "yarn.lock": r"\s+(?:resolved|resolution:|integrity|checksum:) (?!.*@workspace:)",
    "pnpm-lock.yaml": r"\s+resolution:|  ['/]?@?[\w./-]++[@/]\d",
    "bun.lock": r'.*"sha\d+-',
    "composer.lock": r'\s*"(?:url|reference)":',
    ".npmrc": r".*registry\s*=",
    ".yarnrc.yml": r"\s*npmRegistryServer",
    ".gitmodules": r"\s*url",
    **dict.fromkeys(("go.sum", "libs.versions.toml", "Pipfile.lock", "deno.lock"), r"\s*[^#\s]"),
    **dict.fromkeys(("flake.lock", "mix.lock", "Package.resolved", "bun.lockb"), r"\s*\S"),
}
_MAX_LINE_CHARACTERS = 500
_NAMES_SHOWN = 5


def is_lock_file(name: str) -> bool:
    return name.endswith((".lock", "-lock.json", "-lock.yaml", "shrinkwrap.json", "go.sum"))


def find(diff: Diff) -> Iterator[Finding]:
    packages = (c for c in diff.changes if c.name == "package.json" and c.old.exists)
    # The packages of one repository name each other's versions, which every release changes.
    own = {str(settings_files.json_object(change.old.text).get("name")) for change in packages}
    for change in diff.changes:
        if text := _described(change, own):
            yield Finding(change.path, text, phrase="changes dependencies in {}", noun="file")


def _described(change: Change, own: set[str]) -> str:
    if SUBMODULE in (change.old.mode, change.new.mode):
        return "changes which commit of a submodule is used"
    if not (reader := _reader_for(change)):
        return ""
    if not change.is_read:
        return "is too large to compare"
    before, after = (_grouped(reader(version.text), own) for version in (change.old, change.new))
    differing = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    if differing == [""]:
        return "changes what is installed"
    verbs = defaultdict(list)
    for name in filter(None, differing):
        verb = "adds" if name not in before else "changes" if name in after else "removes"
        verbs[verb].append(name)
    return "; ".join(f"{verb} {_some(names)}" for verb, names in sorted(verbs.items()))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return listing([*names[:_NAMES_SHOWN], f"{more:,} more"] if more > 0 else names)


def _grouped(entries: Entries, own: set[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for name, wanted in entries:
        text = repr(sorted(wanted.items()) if isinstance(wanted, dict) else wanted)
        if not (name in own and re.fullmatch(r"'(?:workspace:)?[\^~]?[\w.*+-]*'", text)):
            found[name].add(text)
    return found


def _reader_for(change: Change) -> Callable[[str], Entries] | None:
    if pattern := _LINES.get(change.name):
        return lambda text: _matching_lines(text, pattern)
    return _requirements if _REQUIREMENTS.search(change.path) else _READERS.get(change.name)


def _matching_lines(text: str, pattern: str) -> Entries:
    for line in text.split("\n"):
        if re.match(pattern, line[:_MAX_LINE_CHARACTERS]):
            yield "", line.strip()


def _requirements(text: str) -> Entries:
    for line in text.replace("\\\n", " ").split("\n"):
        line = "".join(f" {line}".partition(" #")[0].split())
        if name := _NAME.match(line):
            yield name[0], line[name.end() :].replace("'", '"')


def _pyproject(text: str) -> Entries:
    for keys, value in settings_files.flattened(settings_files.toml(text)):
        lists = [
            at for at, key in enumerate(keys) if key in _PYTHON_LISTS | {"packages", "dev-packages"}
        ]
        if keys[0] == "tool" and "packages" in keys:
            continue
        if lists and isinstance(value, list):
            yield from _requirements("\n".join(one for one in value if isinstance(one, str)))
            yield from (("", one) for one in value if not isinstance(one, str))
        elif lists and keys[lists[0] + 1 :] not in ((), ("python",)):
            yield keys[lists[0] + 1], (keys[lists[0] + 2 :], value)
        elif _PYTHON_SOURCES.intersection(keys[:3]) and {"uv", "poetry", "pdm", "source"} & {
            *keys[:2]
        }:
            yield "where packages come from", (keys, value)


def _set_up_py(text: str) -> Entries:
    for found in _SET_UP_LIST.findall(text):
        yield from _requirements("\n".join(re.findall(r"[\"']([^\"'\n]*)[\"']?", found)))


def _set_up_cfg(text: str) -> Entries:
    for (section, key), value in settings_files.ini(text).items():
        if key in ("install_requires", "setup_requires") or section == "options.extras_require":
            yield from _requirements(value)


def _package_json(text: str) -> Entries:
    package = settings_files.json_object(text)
    for key in _NODE_TABLES:
        yield from table(package.get(key)).items()
    yield from table(table(package.get("pnpm")).get("overrides")).items()
    for name, command in table(package.get("scripts")).items():
        if name in _INSTALL_SCRIPTS:
            yield f"the {name} script", command


def _package_lock(text: str) -> Entries:
    lock = settings_files.json_object(text)
    for path, entry in table(lock.get("packages")).items():
        if "node_modules/" in path:
            pinned = [table(entry).get(key) for key in ("version", "resolved", "integrity")]
            yield path.rpartition("node_modules/")[2], pinned
    if "packages" not in lock:
        yield from table(lock.get("dependencies")).items()


def _toml_lock(text: str) -> Entries:
    """Read the lock file of Cargo, uv, Poetry or PDM, without the project's own packages."""
    entries = list(map(table, listed(settings_files.toml(text).get("package"))))
    is_cargo = not any("description" in one or "summary" in one for one in entries)
    for entry in entries:
        source = entry.get("source")
        if (source or not is_cargo) and not {"editable", "virtual"} & {*table(source)}:
            files = [entry.get("sdist"), *listed(entry.get("wheels") or entry.get("files"))]
            hashes = sorted(str(table(file).get("hash")) for file in files)
            yield (
                str(entry.get("name")),
                [entry.get("version"), source, entry.get("checksum"), hashes],
            )


def _cargo(text: str) -> Entries:
    def within(values: Mapping[str, Any]) -> Entries:
        for key in ("dependencies", "dev-dependencies", "build-dependencies", "replace"):
            for name, wanted in table(values.get(key)).items():
                asked = dict(wanted) if isinstance(wanted, dict) else {"version": wanted}
                if "path" in asked:  # It is one of the project's own crates.
                    asked.pop("version", None)
                yield name, asked

    manifest = settings_files.toml(text)
    for values in (manifest, manifest.get("workspace"), *table(manifest.get("target")).values()):
        yield from within(table(values))
    for patches in table(manifest.get("patch")).values():
        yield from table(patches).items()


def _go_mod(text: str) -> Entries:
    block = ""
    for line in text.split("\n"):
        words = line.partition("//")[0].split()
        if words[-1:] in (["("], [")"]):
            block = words[0] if words[1:] else ""
        elif words:
            verb, *rest = [block, *words] if block else words
            if rest and verb in ("require", "replace", "exclude", "tool"):
                yield rest[0], (verb, rest[1:])


def _pom(text: str) -> Entries:
    for entry in _POM_ENTRY.findall(text):
        name = entry.partition("<artifactId>")[2].partition("<")[0]
        yield name.strip(), "".join(entry.split())


_READERS: dict[str, Callable[[str], Entries]] = {
    **dict.fromkeys(("pyproject.toml", "Pipfile"), _pyproject),
    **dict.fromkeys(("package.json", "composer.json"), _package_json),
    **dict.fromkeys(("package-lock.json", "npm-shrinkwrap.json"), _package_lock),
    **dict.fromkeys(("Cargo.lock", "uv.lock", "poetry.lock", "pdm.lock"), _toml_lock),
    "setup.py": _set_up_py,
    "setup.cfg": _set_up_cfg,
    "Cargo.toml": _cargo,
    "go.mod": _go_mod,
    "pom.xml": _pom,
}
