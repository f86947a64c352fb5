"""Proposals for npm, pnpm, yarn and Bun."""

import re
import shlex
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from shiftboss_runner.onboarding.proposals import Folder, Part, Proposal, in_folder, in_turn, table

MANIFESTS = ("package.json",)
_LOCK_FILES = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_TEST_SCRIPTS = ("test", "test:ci", "test:run", "test:once", "test:unit", "tests")
_OTHER_CHECKS = ("check", "typecheck", "build")
_PLACEHOLDER = re.compile(r"""\s*((echo\s("[^"]*"|'[^']*'|[^&;|])*+|exit \d|true|:)[\s&;]*)*+""")
_WATCH_FLAG = re.compile(r"(?<!\S)--(watch(?:All)?)(?:=true)?(?![^\s&;|\"'])(?!\s+false)")
_WATCHER = re.compile(
    r"\b(nodemon|cypress open|(vitest|tsx|deno) (watch|dev)|karma start(?!.*--single-run)"
    r"|(tsc|mocha|vitest|ava)\b[^&;|]* -w)\b|(?<!\S)--ui\b"
)
_CALL = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?: run| run-script)? ([\w:.-]+)")
# On install, these would write to the hooks and settings that a worktree shares with the checkout.
_HOOK_INSTALLERS = {"husky": "HUSKY=0", "simple-git-hooks": "SKIP_INSTALL_SIMPLE_GIT_HOOKS=1"}


def detect(folder: Folder) -> Part | None:
    package = folder.json("package.json")
    declared, _, version = str(package.get("packageManager", "")).partition("@")
    locked = [name for name, files in _LOCK_FILES.items() if any(file in folder for file in files)]
    usual = "pnpm" if "pnpm-workspace.yaml" in folder else "npm"
    manager = declared if declared in _LOCK_FILES else next(iter(locked), usual)
    version = version.partition("+")[0] if declared == manager else ""
    program = _program(folder, manager, version)
    needed = table(package, "dependencies") | table(package, "devDependencies")
    # CI=true turns off prompts, and the watch mode that test runners enter by themselves.
    quiet = " ".join(
        ["CI=true", *(off for tool, off in _HOOK_INSTALLERS.items() if tool in needed)]
    )
    options = _install_options(folder, manager, version, manager in locked)
    first, *others = (f"{quiet} {program} {option}" for option in options)
    members = _members(folder, package)
    checks = [*_checks(f"CI=true {program}", package, members)] or [""]
    proposals = [Proposal(first, check) for check in checks]
    proposals += [Proposal(other, checks[0], other_installer=True) for other in others]
    return Part(manager, proposals, covers_subfolders=bool(members))


def _program(folder: Folder, manager: str, version: str) -> str:
    if manager == "npm" or folder.has_program(manager) or not folder.has_program("npx"):
        return manager
    if manager == "yarn" and _is_modern_yarn(folder, version):
        return "npx --yes corepack yarn"  # npm's package `yarn` has only version 1.
    return f"npx --yes {shlex.quote(f'{manager}@{version}' if version else manager)}"


def _is_modern_yarn(folder: Folder, version: str) -> bool:
    return ".yarnrc.yml" in folder or (bool(version) and not version.startswith("1."))


def _install_options(folder: Folder, manager: str, version: str, is_locked: bool) -> list[str]:
    if manager == "npm":
        unlocked = "install --no-package-lock"
        return ["ci", unlocked] if is_locked else [unlocked, f"{unlocked} --legacy-peer-deps"]
    if manager == "yarn" and _is_modern_yarn(folder, version):
        return ["install --immutable" if is_locked else "install --no-immutable"]
    unlocked = "install --no-save" if manager == "bun" else "install --no-lockfile"
    return ["install --frozen-lockfile", unlocked] if is_locked else [unlocked]


def _members(folder: Folder, package: dict[str, Any]) -> dict[PurePosixPath, dict[str, Any]]:
    """Return the package.json of each package of a workspace."""
    listed = table(package, "workspaces").get("packages", package.get("workspaces"))
    patterns = [str(pattern) for pattern in listed] if isinstance(listed, list) else []
    yaml = re.search(r"^packages:(.*(\n[\s#-].*)*)", folder.text("pnpm-workspace.yaml"), re.M)
    patterns += re.findall(r"[!\w.*@][\w./*@-]*", re.sub("#.*", "", yaml[1])) if yaml else []

    def matches(path: PurePosixPath, pattern: str) -> bool:
        wanted = PurePosixPath(pattern)
        is_deep_enough = "**" in pattern or len(wanted.parts) == len(path.parts)
        return is_deep_enough and fnmatchcase(str(path), str(wanted))

    paths = (PurePosixPath(file).parent for file in folder.matching("*/package.json"))
    return {
        path: folder.json(f"{path}/package.json")
        for path in paths
        if any(matches(path, pattern) for pattern in patterns)
        and not any(matches(path, pattern[1:]) for pattern in patterns if pattern.startswith("!"))
    }


def _checks(
    program: str, package: dict[str, Any], members: Mapping[PurePosixPath, dict[str, Any]]
) -> Iterator[str]:
    scripts = _scripts(package)
    tests = [*_runs(program, scripts, _TEST_SCRIPTS)]
    in_members = in_turn(
        in_folder(path, next(_runs(program, _scripts(member), _TEST_SCRIPTS), ""))
        for path, member in members.items()
    )
    if not (tests := tests or [in_members] * bool(in_members)):
        yield from _runs(program, scripts, _OTHER_CHECKS)
        return
    build = next(_runs(program, scripts, ("build",)), "")
    # If the install builds, tests could pass on that build, which is older than the agent's work.
    on_install = (_expanded(scripts, name) for name in ("prepare", "postinstall", "prepublish"))
    is_built_on_install = re.search(r"build|\b(tsc|tsup|babel|rollup)\b", " ".join(on_install))
    if is_built_on_install and not build:
        build = next(_runs(program, scripts, ("prepare", "postinstall", "prepublish")), "")
    for test in tests:
        if not is_built_on_install:
            yield test
        if build:
            yield f"{build} && {test}"


def _scripts(package: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, text in table(package, "scripts").items() if isinstance(text, str)}


def _runs(program: str, scripts: Mapping[str, str], names: tuple[str, ...]) -> Iterator[str]:
    """Yield a command for each of these scripts that does something, and ends by itself."""
    for name in names:
        own, whole = scripts.get(name, ""), _expanded(scripts, name)
        if _PLACEHOLDER.fullmatch(own) or _WATCHER.search(whole):
            continue
        # An added option reaches only the script's last command.
        last = re.split(r"[&;|]", own)[-1]
        flags = _WATCH_FLAG.findall(whole)
        if flags and not (flags == _WATCH_FLAG.findall(last) and re.search("jest|vitest", last)):
            continue
        if re.search(r"\bng test\b(?!.*watch)", last):
            flags = ["watch"]
        dashes = ["--"] if flags and program.endswith(" npm") else []
        yield " ".join([program, "run", name, *dashes, *(f"--{flag}=false" for flag in flags)])


def _expanded(scripts: Mapping[str, str], name: str) -> str:
    """Return the text of a script, and of those that it calls."""
    names = [name]
    for known in names:
        called = [f"pre{known}", f"post{known}", *_CALL.findall(scripts.get(known, ""))]
        names += [one for one in dict.fromkeys(called) if one in scripts and one not in names]
    return " ; ".join(scripts.get(known, "") for known in names)
