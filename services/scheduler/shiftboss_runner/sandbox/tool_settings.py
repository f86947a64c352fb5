"""Copies the settings of the user's package managers into a task's home, without credentials.

With no copy, a package that is on the user's private index would be fetched from a public one.
"""

import contextlib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from shiftboss_runner.sandbox import task_files, variables

_PNPM = ".config/pnpm/rc"
_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", _PNPM, ".config/go/env"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc"),
    *(".config/pypoetry/config.toml", ".cargo/config.toml", ".gemrc"),
    *(".tool-versions", ".python-version", ".config/mise/config.toml"),
)
# Credentials, variables, and the caches and proxies in whose place a sandbox has its own.
_LEFT_OUT = re.compile(
    r"auth(?!or)|token|passw|secret|key\b|(?<!go)(?<!gono)proxy|^(env|vars|tasks)$"
    r"|cache([-_]?(dir|folder))?$|store-dir",
    re.IGNORECASE,
)
# Directly below these, the user chooses the names.
_NAMED = ("source", "registries", "repositories", "scopes", "npmScopes", "npmRegistries")
_CHANNEL_TOKEN = re.compile(r"(://[^/\s]+)/t/[^/\s]+")  # As in a private channel of conda's.
_INLINE_KEYS = re.compile(r"""[{,]\s*["']?([\w.-]+)["']?\s*:""")  # In YAML's flow style.
# A setting's name, as in `a = b`, `a: b`, `a "b"` and npm's `//host:443/:a=b`, and what it governs.
_SETTING = re.compile(
    r"""^([ \t]*)["']?(?://\S*:)?@?([\w.-]+(?::registry)?).*\n?(?:\1[ \t]+.*\n?)*""", re.MULTILINE
)
_CERTIFICATES = re.compile(
    r"""^\s*(?:cafile|cert|cainfo|ssl_verify|httpsCaFilePath)[\s=:"']+([~/][^"'\r\n]*)""",
    re.MULTILINE,
)


def copy(user_home: Path, private_home: Path, inherited: Mapping[str, str]) -> list[Path]:
    """Copy each file, and return the certificates that they name.

    A copy stays as it is if the task has changed it since the user did the original.
    """
    certificates = []
    for name in _FILES:
        text, time = "", 0.0
        with contextlib.suppress(OSError, ValueError):  # The tool itself could not read it either.
            original = _original(name, user_home, inherited)
            time = original.stat().st_mtime
            text = for_sandbox(name, original.read_text("utf-8-sig", "surrogateescape"))
        if name == _PNPM:  # Else pnpm finds no store on the worktree's mount, and makes one in it.
            text += f"\nstore-dir={user_home / '.cache/pnpm-store'}\n"
        if text:
            task_files.write_if_older(private_home, PurePath(name), os.fsencode(text), time)
        named = _CERTIFICATES.findall(text)
        certificates += [user_home / path.strip().removeprefix("~/") for path in named]
    return certificates


def for_sandbox(name: str, text: str) -> str:
    text = _CHANNEL_TOKEN.sub(r"\1", variables.without_log_ins(text))
    if not name.endswith(".toml"):
        return _kept_lines(text)
    import tomlkit

    return tomlkit.dumps(_kept(tomllib.loads(text)))


def _kept_lines(text: str, parent: str = "") -> str:
    def kept(setting: re.Match[str]) -> str:
        first, newline, below = setting[0].partition("\n")
        if _is_left_out(setting[2], parent) or any(map(_is_left_out, _INLINE_KEYS.findall(first))):
            return ""
        return first + newline + _kept_lines(below, setting[2])

    return _SETTING.sub(kept, re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text))


def _kept(value: Any, parent: str = "") -> Any:
    if isinstance(value, dict):
        return {k: _kept(inner, k) for k, inner in value.items() if not _is_left_out(k, parent)}
    return list(map(_kept, value)) if isinstance(value, list) else value


def _is_left_out(name: str, parent: str = "") -> bool:
    is_chosen = parent in _NAMED or name.endswith(":registry")
    return not is_chosen and bool(_LEFT_OUT.search(name))


def _original(name: str, user_home: Path, inherited: Mapping[str, str]) -> Path:
    for folder, variable in ((".config/", "XDG_CONFIG_HOME"), (".cargo/", "CARGO_HOME")):
        if name.startswith(folder) and (moved := inherited.get(variable)):
            return Path(moved, name.removeprefix(folder))
    return user_home / name
