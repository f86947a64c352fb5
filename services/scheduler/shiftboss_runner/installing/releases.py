"""One version of an agent, and the ways in which it is distributed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class NpmPackage:
    name: str
    version: str
    runs_scripts: bool = True  # As `npx` does. Some packages only then have their program.

    def __str__(self) -> str:
        scripts = "which may run install scripts" if self.runs_scripts else "without its scripts"
        return f"the npm package {self.name}@{self.version}, {scripts}"


@dataclass(frozen=True)
class PythonPackage:
    name: str
    version: str
    extras: str = ""  # With their brackets.
    python: str = ""  # The versions of Python to choose from. By default, any that it supports.

    @property
    def requirement(self) -> str:
        return f"{self.name}{self.extras}=={self.version}"

    def __str__(self) -> str:
        return f"the Python package {self.requirement}, which may run build scripts"


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str

    def __str__(self) -> str:
        check = f"with the SHA-256 {self.sha256}" if self.sha256 else "with no checksum to check"
        return f"{self.url}, {check}"


@dataclass(frozen=True)
class Release:
    name: str  # For `-a`.
    version: str
    source: NpmPackage | PythonPackage | Archive
    program: str = ""  # A path in an archive, or a package's command. By default, its main one.
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # What the registry says about it, by heading.
    about: Mapping[str, str] = field(default_factory=dict)
    has_profile: bool = False  # Whether it is from our own table.
