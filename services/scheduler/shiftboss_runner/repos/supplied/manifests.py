"""Recognises the files that a project's set-up is likely to read."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.locked", "*.lockfile", "*-lock.json", "*-lock.y*ml", "*.lock.*"),
    *("npm-shrinkwrap.json", "pylock*.toml", "go.sum", "go.work.sum", "Package.resolved"),
)
_MANIFESTS = (
    *_LOCK_FILES,
    *("*-lock.*", "package.json", "pnpm-workspace.yaml", "deno.json*", "bunfig.toml"),
    *(".npmrc", ".yarnrc*", ".nvmrc"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "uv.toml", "pixi.toml"),
    *("*requirements*.txt", "*requirements*.in", "constraints*.txt", "environment.y*ml"),
    *("Cargo.toml", "rust-toolchain*", "go.mod", "go.work*", "build.zig.zon"),
    *("Gemfile", "*.gemspec", "composer.json", "cpanfile", "mix.exs", "rebar.config"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml", "*.sbt", "deps.edn", "project.clj"),
    *("*.??proj", "Directory.*.props", "packages.config", "global.json"),
    *("Package.swift", "Podfile", "pubspec.yaml"),
    *("*.cabal", "cabal.project*", "stack.yaml", "package.yaml", "*.opam", "Project.toml"),
    *("conanfile.*", "vcpkg.json", "MODULE.bazel", "*.nix", "Brewfile"),
    *(".tool-versions", ".*-version", "*mise.toml"),
)
_MANIFEST_FOLDERS = {"requirements", "patches"}
# The files that a program reads without their being named.
_READ_BY = {
    "make": ("[Mm]akefile", "GNUmakefile", "*.mk"),
    "just": ("[Jj]ustfile", ".justfile"),
    "task": ("[Tt]askfile.y*ml",),
    "rake": ("Rakefile",),
    "cmake": ("CMakeLists.txt", "*.cmake"),
}
_WORD = re.compile(r"""[^\s'"`;&|()<>=,]+""")


def is_lock_file(path: str) -> bool:
    return any(fnmatchcase(PurePosixPath(path).name, pattern) for pattern in _LOCK_FILES)


def affects_set_up(path: str, command: str) -> bool:
    """Return whether a file is a dependency manifest or a lock file, or the command names it."""
    file, words = PurePosixPath(path), _WORD.findall(command)
    # Only a word's last part counts, since the command may change its directory first.
    named = {PurePosixPath(word).name for word in words} - {"*"}
    patterns = [*_MANIFESTS, *named, *(one for name in named for one in _READ_BY.get(name, ()))]
    return (
        file.parent.name in _MANIFEST_FOLDERS
        or any(fnmatchcase(file.name, pattern) for pattern in patterns)
        or (not _WORD.fullmatch(file.name) and file.name in command)
    )
