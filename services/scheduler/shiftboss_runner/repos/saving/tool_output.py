"""Recognises installed packages and caches, by names and marks that only tools give them.

A folder such as `build` or `vendor` is not among them, since people write those too.
"""

import os
from enum import Enum, auto
from pathlib import Path, PurePosixPath

_CACHES = {
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".pytype"),
    *(".coverage", ".ipynb_checkpoints", ".tox", ".nox", ".eggs"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".turbo", ".nyc_output", ".sass-cache"),
    *(".next", ".nuxt", ".svelte-kit", ".angular", ".docusaurus"),
    *(".gradle", ".dart_tool", ".zig-cache", ".stack-work", "CMakeFiles", ".DS_Store"),
}
_CACHE_ENDINGS = (".pyc", ".tsbuildinfo")
_BUILD_ENDINGS = (".egg-info", "CMakeCache.txt", "cmake_install.cmake")
_CACHE_MARKS = ("CACHEDIR.TAG", "CMakeCache.txt")
_PACKAGES = {"node_modules", "bower_components", ".pnpm-store", "__pypackages__", ".terraform"}
_PACKAGE_MARKS = ("conda-meta/history",)
_VENV_MARK = "pyvenv.cfg"
_VENV_PARTS = {"bin", "etc", "include", "lib", "lib64", "man", "share", _VENV_MARK}
# A test's input may imitate anything.
_FIXTURES = {"fixtures", "__fixtures__", "testdata"}


class Kind(Enum):
    CACHE = auto()
    PACKAGES = auto()


def kind_of(top: Path, path: str) -> Kind | None:
    """Return what a file or folder is, without regard to the folders above it."""
    whole = top / path
    if whole.name in _CACHES or whole.name.endswith(_CACHE_ENDINGS):
        return Kind.CACHE
    if not _FIXTURES.isdisjoint(PurePosixPath(path).parts):
        return None
    if whole.name.endswith(_BUILD_ENDINGS):
        return Kind.CACHE
    if whole.name in _PACKAGES or _is_of_venv(top, whole):
        return Kind.PACKAGES
    if not os.path.isdir(whole):  # noqa: PTH112 - Unlike pathlib, this never raises.
        return None
    if any(os.path.lexists(whole / mark) for mark in _PACKAGE_MARKS):
        return Kind.PACKAGES
    if os.path.lexists(whole / "CMakeLists.txt"):  # `cmake .` builds among the source.
        return None
    return Kind.CACHE if any(os.path.lexists(whole / mark) for mark in _CACHE_MARKS) else None


def _is_of_venv(top: Path, path: Path) -> bool:
    """Return whether it is a virtual environment, or part of one that shares its folder."""
    if os.path.lexists(path / _VENV_MARK):
        names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
        return names <= {*_VENV_PARTS, *_CACHE_MARKS}
    in_venv = path.parent != top and os.path.lexists(path.parent / _VENV_MARK)
    return in_venv and path.name in _VENV_PARTS
