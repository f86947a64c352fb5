"""Validates and normalises the hosts and paths that a project allows its sandboxes."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from shiftboss.scheduler.v1 import sandbox_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.workspaces_pb2 import Project, ProjectLists
from shiftboss_common.contracts import hosts
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line

_MAX_HOSTS = 200
_MAX_PATHS = 100
_MAX_PATH_BYTES = 1024


def normalise(lists: Project | ProjectLists) -> None:
    """Rewrite each host and path in its normal form, once, or raise for one that is not valid."""
    lists.allowed_hosts[:] = _normal(lists.allowed_hosts, _host)
    lists.allowed_read_paths[:] = _normal(lists.allowed_read_paths, _path)
    lists.allowed_write_paths[:] = _normal(lists.allowed_write_paths, _path)


def check_lengths(project: Project) -> None:
    if len(project.allowed_hosts) > _MAX_HOSTS:
        raise InvalidArgument(
            f"A project allows at most {_MAX_HOSTS} hosts; remove some, or cover several with one"
            " such as *.example.com."
        )
    if max(len(project.allowed_read_paths), len(project.allowed_write_paths)) > _MAX_PATHS:
        raise InvalidArgument(
            f"A project allows at most {_MAX_PATHS} paths to read and {_MAX_PATHS} to write; remove"
            " some, or allow the folder that holds several."
        )


def is_one_host(text: str) -> bool:
    """Return whether text that a task chose is a host in normal form, and no wildcard."""
    return any(str(host) == text and not host.is_wildcard for host in hosts.parse_valid([text]))


def can_be_allowed(blocked: Blocked) -> bool:
    if blocked.kind == sandbox_pb2.BLOCKED_KIND_HOST:
        return is_one_host(blocked.target)
    is_path = blocked.kind in (sandbox_pb2.BLOCKED_KIND_READ, sandbox_pb2.BLOCKED_KIND_WRITE)
    try:
        return is_path and _path(blocked.target) == blocked.target
    except InvalidArgument:
        return False


def _normal(entries: Iterable[str], parse: Callable[[str], str]) -> list[str]:
    return list(dict.fromkeys(map(parse, entries)))


def _host(text: str) -> str:
    return str(hosts.parse(text.strip()))


def _path(text: str) -> str:
    if not text.isprintable() or len(text.encode()) > _MAX_PATH_BYTES:
        raise InvalidArgument(
            f"An allowed path is up to {_MAX_PATH_BYTES:,} bytes of printable characters; allow a"
            " folder above it instead."
        )
    shown = one_line(text, 200)
    if not (text == "~" or text.startswith(("/", "~/"))):
        raise InvalidArgument(f'The path "{shown}" is relative; start it with / or ~/.')
    # PurePosixPath would keep two leading slashes.
    path = PurePosixPath(f"/{text.lstrip('/')}" if text.startswith("/") else text)
    if ".." in path.parts:
        raise InvalidArgument(f'The path {shown} holds ".."; write it without that.')
    # /proc leads to every process's files and environment.
    if len(path.parts) == 1 or path.is_relative_to("/proc"):
        raise InvalidArgument(
            f"Allowing {shown} would undo the sandbox; allow only the folder that the tasks need,"
            " or run them with --no-sandbox."
        )
    return str(path)
