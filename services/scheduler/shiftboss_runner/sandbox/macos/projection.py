"""Expresses a sandbox's mounts without any: as rules on real paths, links and variables."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path

from shiftboss_runner.sandbox import task_files
from shiftboss_runner.sandbox.spec import Mount, Spec

# Besides `tools.SYSTEM`. Not all of /System, which holds the volume with the users' files, nor of
# /Library or /private/var, which hold keychains, applications' data and temporary files.
SYSTEM = (
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Applications"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Fonts"),
    *("/Library/Java", "/Library/Perl", "/Library/Python", "/Library/Ruby"),
    *("/Library/Preferences/com.apple.dt.Xcode.plist", "/Library/Application Support/ClaudeCode"),
    *("/private/var/db/dyld", "/private/var/db/timezone", "/private/var/select"),
)
# Among those, Homebrew keeps the data of the user's services here, such as PostgreSQL's.
HIDDEN = ("/opt/homebrew/var", "/usr/local/var")
_CERTIFICATES = "/etc/ssl/cert.pem"


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


def rules(spec: Spec) -> Iterator[tuple[Path, Access, Access]]:
    """Yield each real path where access changes, with that around it and its own, outermost first.

    A rule that changes nothing is left out, since its path may be one that the task can redirect.
    """
    wanted: dict[Path, Access] = {}
    for mount, point in _with_points(spec.mounts):
        if mount.source is None or _is_moved(mount):  # It covers what is really there.
            wanted.setdefault(Path(os.path.realpath(mount.path)), Access.NONE)
        if mount.source is not None:
            access = Access.WRITE if mount.writable else Access.READ
            wanted[mount.source] = max(access, wanted.get(mount.source, access))
        elif point:
            wanted.setdefault(point[0] / point[1], Access.NONE)
    for path in sorted(wanted):
        around = next((wanted[outer] for outer in path.parents if outer in wanted), Access.NONE)
        if wanted[path] != around:
            yield path, around, wanted[path]


def make_links(mounts: Sequence[Mount]) -> None:
    """Make a link for each mount that lies in one of the task's own folders, such as its home."""
    for mount, point in _with_points(mounts):
        if point and mount.source:
            task_files.link(*point, mount.source)


def variables(spec: Spec) -> dict[str, str]:
    """Return the environment, with HOME and each other path changed to where its files are."""
    # macOS finds its trusted certificates through services that a sandbox may not use.
    found = {"SSL_CERT_FILE": _CERTIFICATES} if Path(_CERTIFICATES).exists() else {}
    # zsh, Claude Code and Xcode's tools each ignore TMPDIR.
    found |= {"TMPDIR": "/tmp", "TMPPREFIX": "/tmp/zsh", "CLAUDE_CODE_TMPDIR": "/tmp"}
    found |= {"xcrun_db": "/tmp/xcrun_db", **spec.variables}
    found = {name: real(spec, value) for name, value in found.items()}
    return found | {"JAVA_TOOL_OPTIONS": _java_options(found)}


def real(spec: Spec, text: str) -> str:
    """Return where a path inside really is. Any other text stays as it is."""
    is_path = text.startswith("/") and os.pathsep not in text
    if is_path and (mount := spec.mount_at(Path(text))) and mount.source and _is_moved(mount):
        return str(mount.source / Path(text).relative_to(mount.path))
    return text


def _java_options(variables: Mapping[str, str]) -> str:
    # Java would reach the proxy at ::ffff:127.0.0.1, which is not "localhost" to Seatbelt.
    options = ["-Djava.net.preferIPv4Stack=true"]
    for name, variable in (("user.home", "HOME"), ("java.io.tmpdir", "TMPDIR")):
        if folder := variables.get(variable):  # Java asks the system, and ignores these.
            options.append(shlex.quote(f"-D{name}={folder}"))
    return " ".join([*options, variables.get("JAVA_TOOL_OPTIONS", "")]).strip()


def _is_moved(mount: Mount) -> bool:
    return mount.source not in (mount.path, Path(os.path.realpath(mount.path)))


def _with_points(mounts: Sequence[Mount]) -> Iterator[tuple[Mount, tuple[Path, Path] | None]]:
    """Yield each mount, with the task's own folder that it lies in, if any, and its path there."""
    outers: list[Mount] = []
    for mount in mounts:
        outer = next((m for m in reversed(outers) if m.path in mount.path.parents), None)
        point = None
        if outer and outer.source and outer.writable:
            inner = mount.path.relative_to(outer.path)
            if mount.writable and mount.source == outer.source / inner:
                continue  # A folder that is mounted on itself.
            point = (outer.source, inner) if _is_moved(outer) else None
        outers.append(mount)
        yield mount, point
