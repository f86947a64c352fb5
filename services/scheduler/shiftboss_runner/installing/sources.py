"""Puts a release's files in a folder, with npm, with uv or from an archive."""

import hashlib
import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.units import MIB
from shiftboss_runner.installing import archives
from shiftboss_runner.installing.downloads import download
from shiftboss_runner.installing.releases import Archive, NpmPackage, PythonPackage, Release

_MAX_DOWNLOAD_BYTES = 2048 * MIB
_TOOL_ADVICE = {"npm": "install Node.js 22 or later", "uv": "install it, as with `pipx install uv`"}


def fetch(release: Release, folder: Path, environment: Mapping[str, str]) -> Path:
    """Install into an empty folder, and return the agent's program."""
    match source := release.source:
        case Archive():
            return _from_archive(source, release.program, folder)
        case NpmPackage():
            run_npm(folder, [f"{source.name}@{source.version}"], environment, source.runs_scripts)
            name = release.program or _main_command(folder / "node_modules" / source.name)
            program = folder / "node_modules" / ".bin" / name
        case PythonPackage():
            places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
            options = ["--quiet", *(["--python", source.python] if source.python else ())]
            _run("uv", ["tool", "install", *options, source.requirement], {**environment, **places})
            program = folder / "bin" / (release.program or source.name)  # As `uvx` has it.
    if not program.is_file():
        raise FailedPrecondition(
            f"{source.name} has no command that is clearly the agent's; install it yourself, and"
            f" give its `command` under [agents.{release.name}] in config.toml."
        )
    return program


def run_npm(
    folder: Path, packages: list[str], environment: Mapping[str, str], runs_scripts: bool = False
) -> None:
    options = ["--save-exact", "--no-audit", "--no-fund", "--no-update-notifier"]
    options += ["--loglevel=error", *(() if runs_scripts else ["--ignore-scripts"])]
    _run("npm", ["install", "--prefix", str(folder), *options, *packages], environment)


def _run(tool: str, arguments: list[str], environment: Mapping[str, str]) -> None:
    if not (program := shutil.which(tool, path=environment.get("PATH"))):
        raise FailedPrecondition(f"This needs {tool}, which was not found; {_TOOL_ADVICE[tool]}.")
    # Not in the user's directory, where a repository's files could choose the package or the
    # interpreter. The output goes to standard error, so that standard output holds only the result.
    command = [str(Path(program).absolute()), *arguments]
    if subprocess.run(command, cwd="/", env=environment, stdout=2, check=False).returncode:
        raise FailedPrecondition(f"{tool} failed, as it says above; mend that and run this again.")


def _main_command(package: Path) -> str:
    """Return the command that `npx` would run: the package's only one, or the one of its name."""
    match json.loads((package / "package.json").read_bytes()):
        case {"bin": dict(commands)} if len(set(map(str, commands.values()))) == 1:
            return Path(next(iter(commands))).name
    return package.name


def _from_archive(archive: Archive, program: str, folder: Path) -> Path:
    file = folder / "download"
    with file.open("w+b") as content:
        download(archive.url, content.write, _MAX_DOWNLOAD_BYTES)
        content.seek(0)
        found = hashlib.file_digest(content, "sha256").hexdigest()
    if archive.sha256 not in ("", found):
        raise FailedPrecondition(
            f"The download has the SHA-256 {found}, not the registry's, so it was not installed;"
            " try again later, and tell the agent's authors if that lasts."
        )
    unpacked = archives.unpack(file, archive.url, program, folder / "files")
    file.unlink(missing_ok=True)
    return unpacked
