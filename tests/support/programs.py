"""Installs the outside programs that tests drive, at pinned versions, under .cache/tools.

Usage: python -m tests.support.programs NAME...
"""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from shiftboss_runner.host.profiles import BUILT_IN
from shiftboss_runner.installing.table import RELEASES
from shiftboss_runner.sandbox.macos import srt

TOOLS = Path(__file__).parents[2] / ".cache" / "tools"
TYPESCRIPT_EXAMPLE = Path(__file__).parents[2] / "examples" / "typescript"
OLDEST_NODE = 22
FROM_CONDA = {
    "node": "nodejs=22",
    "grpcurl": "grpcurl=1.9.3",
    "geckodriver": "geckodriver=0.37.1",
    "gitea": "gitea=1.25.5",
    "pueue": "pueue=4.0.3",
    "rg": "ripgrep=15.2.0",
    "git-lfs": "git-lfs=3.7.1",
    "lefthook": "lefthook=2.1.4",
    "pre-commit": "pre-commit=4.7.0",
    "uv": "uv=0.12.21",
    "newest-python": "python=3.15",
    "newest-git": "git=2.56",
    "oldest-git": "git=2.38",
    # 3.35 will do too, but a Python that was built with a later one cannot load it.
    "oldest-sqlite": "sqlite=3.36",
}
_CONDA_FILES = {
    "newest-python": "bin/python",
    "newest-git": "bin/git",
    "oldest-git": "bin/git",
    "oldest-sqlite": "lib/libsqlite3.so.0",
}
_ANY_VERSION = ("node", "grpcurl")  # A benchmark's peer is always the pinned one.
# OpenCode's command is put in place by an install script, so this is the binary that it would link.
_OPENCODE_BUILD = "x64-baseline" if platform.machine() == "x86_64" else "arm64"
_NOT_IN_BIN = {"opencode": f"opencode-linux-{_OPENCODE_BUILD}/bin/opencode"}
_AGENTS = {  # The very ones that `shiftboss setup` installs.
    name: (f"{one.source.name}@{one.version}", _NOT_IN_BIN.get(name, f".bin/{one.program}"))
    for name, one in RELEASES.items()
    if name != "vibe"
}
FROM_NPM = {profile.name: _AGENTS[profile.name] for profile in BUILT_IN}
# For the projects in tests. A path that ends in a package's name is its folder, which a project can
# depend on with "file:", and so install without a network.
_PROJECT_TOOLS = {
    "husky": ("husky@9.1.7", "husky"),
    "husky-8": ("husky@8.0.3", "husky"),
    "pnpm": ("pnpm@10.18.0", ".bin/pnpm"),
    "srt": (srt.PACKAGE, ".bin/srt"),
}
_PAGE_SCRIPTS = {"axe": ("axe-core@4.14.1", "axe-core/axe.min.js")}


class Unavailable(Exception):
    """Says why a tool cannot be installed here."""


def installed(name):
    """Return a tool's program, installing it if it is missing."""
    if name == "typescript":
        return _example_packages() / ".bin" / "tsc"
    if name == "vibe":
        return once(f"mistral-vibe={RELEASES[name].version}", _wheel_install) / "bin/vibe-acp"
    if name == "npm":
        return Path(shutil.which("npm", path=_path_with_node()))
    if from_npm := (_AGENTS | _PROJECT_TOOLS | _PAGE_SCRIPTS).get(name):
        package, program = from_npm
        return once(package, _npm_install) / "node_modules" / program
    if name in _ANY_VERSION and (program := _on_this_machine(name)):
        return Path(program)
    return once(FROM_CONDA[name], conda_install) / _CONDA_FILES.get(name, f"bin/{name}")


def _example_packages():
    """Return a node_modules with what the TypeScript example's package.json asks for."""
    manifest = (TYPESCRIPT_EXAMPLE / "package.json").read_bytes()

    def install(package, folder):
        folder.mkdir()
        (folder / "package.json").write_bytes(manifest)
        npm(package, folder)

    name = f"typescript-example@{hashlib.sha256(manifest).hexdigest()[:12]}"
    return once(name, install) / "node_modules"


def _on_this_machine(name):
    """Return a usable copy of the tool that is already on this machine, if there is one.

    Any grpcurl will do, as will a recent Node.js with npm. An installed agent is never used.
    """
    program = shutil.which(name)
    if program and name == "node":
        version = subprocess.check_output([program, "--version"], text=True)
        usable = int(version.lstrip("v").split(".")[0]) >= OLDEST_NODE and shutil.which("npm")
        return program if usable else None
    return program


def once(package, install):
    """Install into a folder named for the package, unless already done. Other callers wait."""
    folder = TOOLS / package.rpartition("/")[2].replace("=", "@")
    done = folder / ".installed"
    TOOLS.mkdir(parents=True, exist_ok=True)
    with (TOOLS / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)  # What an interrupted install left.
            install(package, folder)
            done.touch()
    return folder


def conda_install(package, folder, *others):
    if not shutil.which("micromamba"):
        raise Unavailable(f"{package} is not on the PATH, nor is micromamba to install it")
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    _run(package, ["micromamba", "create", *options, "--prefix", folder, package, *others])


def _wheel_install(package, folder):
    conda_install("python=3.13", folder)
    # Only wheels, so that none of an agent's code runs while it could reach the network.
    options = ["--quiet", "--only-binary", ":all:", "--python", folder / "bin/python"]
    _run(package, [installed("uv"), "pip", "install", *options, package.replace("=", "==")])


def _npm_install(package, folder):
    npm(package, folder, package)


def _path_with_node():
    return f"{installed('node').parent}{os.pathsep}{os.environ['PATH']}"


def npm(package, folder, *wanted):
    path = _path_with_node()
    # With no install scripts, none of an agent's code runs while it could reach the network.
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    _run(package, ["npm", "install", *options, "--prefix", folder, *wanted], PATH=path)


def _run(package, command, **variables):
    print(f"Installing {package} for the tests…", flush=True)
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Unavailable(f"{command[0]} could not install {package}: {done.stderr.strip()}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            installed(name)
        except Unavailable as why:
            print(f"The tests that need {name} cannot run: {why}.", file=sys.stderr)
