"""Reads the Agent Client Protocol's registry. Strangers write its entries, so each is checked."""

import difflib
import json
import platform
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_common.text.plain import listing, one_line
from shiftboss_common.text.units import MIB
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.installing import table
from shiftboss_runner.installing.downloads import download
from shiftboss_runner.installing.releases import Archive, NpmPackage, PythonPackage, Release

URL = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json"

_MAX_BYTES = 16 * MIB
_NEAR_NAMES = 5
_LISTED_NAMES = 100
_ID = re.compile(r"[a-z][a-z0-9-]{0,63}")
_VERSION = r"[0-9]+\.[0-9]+\.[0-9]+[0-9A-Za-z.+-]{0,50}"
# Only a name and a version or tag: npm and uv would also take an option, a URL or a local path.
_NPM = re.compile(r"((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:@([\w.+^~-]+))?", re.ASCII)
_PYTHON = re.compile(r"([A-Za-z0-9][\w.-]*)(\[[\w,.-]+\])?(?:(?:==|@)(\w[\w.+]*))?", re.ASCII)
_FILE = re.compile(r"\.(tgz|tar|gz|zip|whl)\b", re.IGNORECASE)
_MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}

_Word = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")]


class _Start(BaseModel):
    args: list[_Word] = Field(default=[], max_length=50)
    env: dict[_Variable, _Word] = Field(default={}, max_length=50)


class _Package(_Start):
    package: _Word


class _Binary(_Start):
    archive: Annotated[str, Field(max_length=1000, pattern=r"^https?://[!-~]+$")]
    cmd: Annotated[_Word, Field(min_length=1)]
    sha256: Annotated[str, Field(pattern=r"^[0-9A-Fa-f]{64}$")] | None = None


class _Distribution(BaseModel):
    npx: _Package | None = None
    uvx: _Package | None = None
    binary: dict[str, _Binary] = {}


class _Entry(BaseModel):
    id: str
    version: Annotated[str, Field(pattern=f"^{_VERSION}$")]
    distribution: _Distribution
    name: str = ""
    description: str = ""
    authors: list[str] = []
    license: str = ""
    repository: str = ""
    website: str = ""


def find(name: str, url: str) -> Release:
    """Return the release to install for a name, from our own table or else the registry."""
    if release := table.RELEASES.get(table.own_name(name)):
        return release
    try:
        entries = read(url)
    except FailedPrecondition as error:
        others = f"Without the registry, you can install {listing(table.RELEASES)}."
        raise FailedPrecondition(f"{error} {others}") from None
    if name not in entries:
        raise NotFound(f'The registry has no agent "{one_line(name, 70)}"; {_near(name, entries)}')
    return release_of(entries[name], this_platform())


def read(url: str) -> dict[str, dict[str, Any]]:
    """Return the entries by id. They are checked one by one, so a bad one spoils no other."""
    content = bytearray()
    download(url, content.extend, _MAX_BYTES)
    try:
        index, fault = json.loads(content), 'it has no list of "agents"'
    except (ValueError, RecursionError) as error:
        index, fault = None, f"it is not JSON: {error}"
    match index:
        case {"agents": list(agents)}:
            named = (e for e in agents if isinstance(e, dict) and isinstance(e.get("id"), str))
            return {e["id"]: e for e in named if _ID.fullmatch(e["id"]) and e["id"] != SHELL}
    raise FailedPrecondition(
        f"{one_line(url, 300)} is not a registry of agents ({fault}); check its URL."
    )


def this_platform() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_MACHINES.get(machine, machine)}"


def release_of(given: Mapping[str, Any], platform_name: str) -> Release:
    """Choose among an entry's distributions. One that has a checksum and needs no tool is best."""
    try:
        entry = _Entry.model_validate(given)
    except ValidationError as error:
        place = one_line(".".join(map(str, error.errors()[0]["loc"])), 100)
        raise _unusable(given["id"], f"has a missing or invalid {place}") from None
    offered = entry.distribution
    binary = offered.binary.get(platform_name)
    if binary and (binary.sha256 or not (offered.npx or offered.uvx)):
        archive = Archive(binary.archive, (binary.sha256 or "").lower())
        return replace(_release(entry, archive, binary), program=binary.cmd)
    if offered.npx:
        if not (found := _NPM.fullmatch(offered.npx.package)) or _FILE.search(found[0]):
            raise _unusable(entry.id, "does not name a plain npm package")
        version = found[2] if re.fullmatch(_VERSION, found[2] or "") else entry.version
        return _release(entry, NpmPackage(found[1], version), offered.npx)
    if offered.uvx:
        if not (found := _PYTHON.fullmatch(offered.uvx.package)) or _FILE.search(found[0]):
            raise _unusable(entry.id, "does not name a plain Python package")
        version = found[3] if (found[3] or "")[:1].isdigit() else entry.version
        return _release(entry, PythonPackage(found[1], version, found[2] or ""), offered.uvx)
    raise _unusable(entry.id, f"has nothing that Shiftboss can install on {platform_name}")


def _release(entry: _Entry, source: NpmPackage | PythonPackage | Archive, start: _Start) -> Release:
    about = {
        "Agent": f"{entry.name}: {entry.description}".strip(": "),
        "By": ", ".join(entry.authors),
        "Licence": entry.license,
        "Website": entry.repository or entry.website,
    }
    shown = {heading: one_line(text, 200) for heading, text in about.items() if text}
    version = entry.version if isinstance(source, Archive) else source.version
    return Release(entry.id, version, source, "", start.args, start.env, shown)


def _unusable(id: str, fault: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"The registry's entry for {id} {fault}; install the agent yourself, and give its `command`"
        f" under [agents.{id}] in config.toml."
    )


def _near(name: str, entries: Mapping[str, Mapping[str, Any]]) -> str:
    word = name[:100].lower()
    titles = {id: str(entry.get("name")).lower() for id, entry in entries.items()}
    names = sorted({*table.RELEASES, *titles})
    near = [id for id in names if word in id or word in titles.get(id, "")]
    near += difflib.get_close_matches(word, names, _NEAR_NAMES, cutoff=0.7)
    if near := list(dict.fromkeys(map(table.own_name, near)))[:_NEAR_NAMES]:
        return f"did you mean {listing(near, 'or')}?"
    return f"use {listing(sorted(set(map(table.own_name, names)))[:_LISTED_NAMES], 'or')}."
