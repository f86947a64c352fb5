"""Finds the folders of the user's tools, so that a sandbox can show those and little else."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/nix/store", "/gnu/store", "/snap", "/var/lib/dpkg", "/var/cache/fontconfig"),
    *("/var/lib/ca-certificates", "/var/lib/gems", "/var/lib/texmf"),
)
# Below the home folder: tools that no PATH leads to.
_IN_HOME = (".rustup", ".local/lib", ".local/share/fonts", ".fonts")
# Folders below the home that hold much else beside their `bin`.
_MIXED = (".", ".local", ".local/share", ".config", ".cache", ".cargo", "go", ".bun", ".docker")
_LOCATIONS = (
    *("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "CONDA_PREFIX", "DOTNET_ROOT"),
    *("ANDROID_HOME", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "npm_config_cafile"),
)
_LIBRARIES = ("lib", "lib64", "libexec", "share")
# Beside a `bin`, any of these shows that the programs need the folder around it.
_SIGNS = (
    *(*_LIBRARIES, "pyvenv.cfg", "tools", "toolchains"),
    *("gems", "packages", "autoload.php"),
)
_MANAGERS = ("shims", "Cellar", "libexec")  # These install themselves with `git clone`.
_CROWDED = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")  # Their links stay among the system's files.


def own_python() -> list[Path]:
    """Return what a Python program of Shiftboss's needs in order to start."""
    return [Path(sys.executable), *(Path(entry) for entry in sys.path if entry.startswith("/"))]


def find(
    variables: Mapping[str, str],
    users_path: str,
    programs: Iterable[Path],
    home: Path,
    untrusted: Sequence[Path],
) -> set[Path]:
    """Return the folders and files of the tools on the PATH, and of the given programs.

    Nothing in the `untrusted` folders is followed, since a task can point a link there at a secret.
    """
    finder = _Finder(home, untrusted, _paths(variables.get("GOPATH", "")))
    for folder in _paths(f"{variables.get('PATH', '')}{os.pathsep}{users_path}"):
        finder.add_search_folder(folder)
    for program in programs:
        finder.add(program)
    for path in (p for name in _LOCATIONS for p in _paths(variables.get(name, ""))):
        finder.show(path)
    for name in _IN_HOME:
        finder.show(home / name)
    return finder.found


def _paths(value: str) -> Iterator[Path]:
    return (Path(os.path.normpath(p)) for p in value.split(os.pathsep) if p.startswith("/"))


class _Finder:
    def __init__(self, home: Path, untrusted: Sequence[Path], mixed: Iterable[Path]) -> None:
        self.found: set[Path] = set()
        self._seen: set[Path] = set()
        self._untrusted = untrusted
        homes = self._homes = {home, home.resolve()}
        self._mixed = {Path(os.path.normpath(top / name)) for top in homes for name in _MIXED}
        self._mixed |= {*mixed, *(parent for top in homes for parent in top.parents)}
        self._mixed |= {Path("/tmp"), Path("/var"), Path("/run"), Path("/home"), Path("/mnt")}

    def show(self, path: Path) -> bool:
        if path in self._mixed or not self._is_trusted(path) or not os.path.exists(path):  # noqa: PTH110
            return False
        self.found.add(path)
        return True

    def add_search_folder(self, folder: Path) -> None:
        if str(folder) in _CROWDED or not self._is_trusted(folder):
            return
        self.add(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    self._follow(Path(entry.path))

    def add(self, path: Path, *, is_linked: bool = False) -> None:
        """Show a program or a folder of programs, with the installation around it."""
        if path in self._seen or not self._is_trusted(path):
            return
        self._seen.add(path)
        folder = path if os.path.isdir(path) else path.parent  # noqa: PTH112
        prefix = _installation(folder)
        if prefix and _is_project(prefix):  # Its other files are the user's other work.
            for name in (folder.name, *_LIBRARIES):
                self.show(prefix / name)
        elif prefix and self.show(prefix):
            self._add_base_python(prefix)
        elif (is_linked and self._is_personal(folder)) or not self.show(folder):
            self.show(path)
        self._follow(path)

    def _follow(self, link: Path) -> None:
        with contextlib.suppress(OSError):
            target = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
            self.add(target, is_linked=True)

    def _is_personal(self, folder: Path) -> bool:
        """Return whether a folder is among the user's own files, as ~/Downloads is."""
        inside = (folder.relative_to(home) for home in self._homes if home in folder.parents)
        return any(not path.parts[0].startswith(".") for path in inside)

    def _add_base_python(self, folder: Path) -> None:
        if os.path.exists(folder / "pyvenv.cfg"):  # noqa: PTH110
            self.add(folder / "bin" / "python")

    def _is_trusted(self, path: Path) -> bool:
        both = (path, Path(os.path.realpath(path.parent), path.name))
        return not any(one.is_relative_to(top) for one in both for top in self._untrusted)


def _installation(folder: Path) -> Path | None:
    """Return the folder that a folder of programs is part of, if its name tells of one."""
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    has_parts = folder.name in ("bin", "sbin") and _has_any(folder.parent, _SIGNS)
    return folder.parent if has_parts or folder.name in ("shims", "condabin") else None


def _is_project(folder: Path) -> bool:
    """Return whether a folder is a repository, or holds some, and is no tool that installs so."""
    return not _has_any(folder, _MANAGERS) and (
        _has_any(folder, [".git"]) or any(folder.glob("*/.git"))
    )


def _has_any(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)  # noqa: PTH110
