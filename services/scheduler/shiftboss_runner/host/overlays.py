"""Makes an overlay: a worktree's own virtual environment, on top of a Python of the user's.

An overlay can import all the user's packages, but what is installed goes into the overlay, and an
editable install of the project leads to the worktree.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from shiftboss_runner.host import worktree_files
from shiftboss_runner.host.counterparts import Counterparts
from shiftboss_runner.host.interpreters import Interpreter

# Python reads .pth files in the order of their names, and these must follow the overlay's own.
_PTH_PREFIX = "zz-inherited-"
_QUOTED_PATH = re.compile(r"""(?<=['"])/[^'"\n\0]*""")
# How setuptools' files for namespace packages find the folder that they are in.
_OWN_FOLDER = "sys._getframe(1).f_locals['sitedir']"


def leads_to_checkout(python: Interpreter, counterparts: Counterparts) -> bool:
    """Return whether a Python would import code from another checkout of the project."""
    for site in python.site_folders:
        editables = _Editables(python, site, counterparts)
        paths = (line for file in site.glob("*.pth") for line in _pth_lines(file))
        moves = any(editables.translated(path) != path for path in paths)
        if moves or any(editables.modules()) or any(editables.links()):
            return True
    return False


def make(overlay: Path, python: Interpreter, counterparts: Counterparts) -> None:
    """Make or refresh an overlay. Whatever has been installed in it stays."""
    base = python.executable.resolve()
    settings = f"home = {base.parent}\ninclude-system-site-packages = false\n"
    worktree_files.write(overlay / "pyvenv.cfg", f"{settings}version = {python.version}\n")
    worktree_files.make_folder(overlay / "bin")
    for name in ("python", "python3", f"python{python.version.rpartition('.')[0]}"):
        (overlay / "bin" / name).unlink(missing_ok=True)
        (overlay / "bin" / name).symlink_to(base)
    own, translated = overlay / python.site_in_venv, overlay / "editables"
    shutil.rmtree(translated, ignore_errors=True)
    for folder in (own, translated):
        worktree_files.make_folder(folder)
    texts = [str(translated)]
    for site in python.site_folders:
        editables = _Editables(python, site, counterparts)
        for name, text in editables.modules():
            worktree_files.write(translated / name, text)
        for name, target in editables.links():
            with contextlib.suppress(FileExistsError):
                (translated / name).symlink_to(target)
        # A folder that a .pth file names is importable, but its own .pth files are not read.
        texts.append(str(site))
        for file in sorted(site.glob("[!.]*.pth")):
            texts.append("\n".join(map(editables.translated, _pth_lines(file))))
    for old in own.glob(f"{_PTH_PREFIX}*"):
        old.unlink()
    for number, text in enumerate(texts):
        worktree_files.write(own / f"{_PTH_PREFIX}{number:04}.pth", f"{text}\n")


class _Editables:
    """The editable installs in one site-packages, in the forms that build backends give them."""

    def __init__(self, python: Interpreter, site: Path, counterparts: Counterparts) -> None:
        self._prefix = python.prefix.resolve()
        self._site = site
        self._counterparts = counterparts

    def translated(self, line: str) -> str:
        """Translate a line of a .pth file."""
        return self._path(line) if line.startswith("/") else self._code(line)

    def modules(self) -> Iterator[tuple[str, str]]:
        """Yield the name and translated code of each import hook that names the checkout."""
        for file in self._site.glob("_*editable*.py"):
            if (code := self._code(original := _text(file))) != original:
                yield file.name, code

    def links(self) -> Iterator[tuple[str, str]]:
        """Yield the name and translated target of each package that links to the checkout."""
        for link in filter(Path.is_symlink, self._site.iterdir()):
            if (target := self._path(original := os.path.realpath(link))) != original:
                yield link.name, target

    def _code(self, code: str) -> str:
        return _QUOTED_PATH.sub(lambda match: self._path(match[0]), code)

    def _path(self, path: str) -> str:
        # The environment may itself be in the checkout, and the worktree has no copy of it.
        is_installed = Path(os.path.realpath(path)).is_relative_to(self._prefix / "lib")
        return path if is_installed else self._counterparts.of(path)


def _pth_lines(file: Path) -> Iterator[str]:
    """Yield a .pth file's paths and statements, in a form that is right in any folder."""
    for line in _text(file).splitlines():
        if line.startswith(("import ", "import\t")):
            yield line.replace(_OWN_FOLDER, repr(str(file.parent)))
        elif line.strip() and not line.startswith("#"):
            yield os.path.normpath(file.parent / line.rstrip())


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:  # Python skips such a file too.
        return ""
