"""Lays out a sandbox's own side of its network: the relay, its ports, and how programs find it."""

import json
import shutil
import socket
import sys
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from shiftboss_common.contracts.hosts import LOCALHOST, Host
from shiftboss_runner.host import ports
from shiftboss_runner.keeper import contract
from shiftboss_runner.sandbox import variables
from shiftboss_runner.sandbox.network import relay
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_FOLDER = Path("/run/shiftboss-network")
_PROXY_PORT = 17431  # No known server's, and below the runs' own ranges and the ephemeral one.
PROXY_URL = f"http://127.0.0.1:{_PROXY_PORT}"
_FIRST_UNPRIVILEGED_PORT = 1024
_FIRST_STAND_IN = ip_address("127.77.0.1")
_HOSTS_FILE = Path("/etc/hosts")
_RELAY, _NODE_PRELOAD = "relay.py", "quiet_proxy_warning.cjs"


class _Forward(NamedTuple):
    address: str  # Where the relay listens, on the host's own port.
    host: Host


def prepare(folder: Path, allowed: Iterable[Host], request: Request) -> Grant:
    """Fill the folder, within the keeper's, that the sandbox is shown."""
    forwards = list(_forwards(allowed, request.first_port))
    lines = [f"127.0.0.1 {_PROXY_PORT}", *(f"{at} {host.port} {host}" for at, host in forwards)]
    (folder / relay.FORWARDS).write_text("\n".join(lines))
    shutil.copyfile(Path(__file__).with_name(_RELAY), folder / _RELAY)
    # Under this name the relay is spared by a task's `pkill python`.
    python, link = Path(sys.executable).resolve(), folder / "shiftboss-relay"
    link.unlink(missing_ok=True)
    link.symlink_to(python)
    (signal_file := folder.parent / contract.SIGNAL).touch()
    to_keeper = Mount(Path(relay.SIGNAL_FILE), signal_file, writable=True)
    return Grant(
        mounts=[Mount(_FOLDER, folder), to_keeper, *_hosts_file(folder, forwards)],
        programs=[python, Path(sys.base_prefix, "bin")],
        variables=lead_to_proxy(PROXY_URL, request, folder, _FOLDER),
        wrapper=[str(_FOLDER / link.name), "-I", "-S", "-B", str(_FOLDER / _RELAY)],
    )


def _forwards(allowed: Iterable[Host], first_port: int) -> Iterator[_Forward]:
    """Yield the ports that work without a proxy, for clients such as a database's."""
    taken = {_PROXY_PORT, *(range(first_port, first_port + ports.COUNT) if first_port else ())}
    stand_ins: dict[str, str] = {}
    for host in dict.fromkeys(Host(LOCALHOST, h.port) if h.is_localhost else h for h in allowed):
        # Nothing in a sandbox may listen on a privileged port.
        if host.port in taken or host.port < _FIRST_UNPRIVILEGED_PORT:
            continue
        if host.is_localhost:
            yield from (_Forward("127.0.0.1", host), _Forward("::1", host))
        elif host.is_loopback:
            yield _Forward(host.name, host)
        elif not (host.address or host.is_wildcard):
            address = stand_ins.setdefault(host.name, str(_FIRST_STAND_IN + len(stand_ins)))
            yield _Forward(address, host)


def _hosts_file(folder: Path, forwards: Iterable[_Forward]) -> list[Mount]:
    """Give each forwarded name its address inside, and the machine's own name one that works."""
    if not _HOSTS_FILE.is_file():
        return []
    names = {socket.gethostname().lower(): "127.0.0.1"}
    names |= {host.name: address for address, host in forwards if not host.is_loopback}
    names.pop(LOCALHOST, None)
    lines = []
    for line in _HOSTS_FILE.read_text(errors="replace").splitlines():
        words = [word for word in line.partition("#")[0].split() if word.lower() not in names]
        lines += [" ".join(words)] if len(words) > 1 else []
    lines += [f"{address} {name}" for name, address in names.items()]
    (folder / "hosts").write_text("\n".join([*lines, ""]))
    return [Mount(_HOSTS_FILE.resolve(), folder / "hosts")]


def lead_to_proxy(url: str, request: Request, folder: Path, shown_at: Path) -> dict[str, str]:
    """Return the variables that make programs use the proxy. One names a file put in `folder`."""
    shutil.copyfile(Path(__file__).with_name(_NODE_PRELOAD), folder / _NODE_PRELOAD)
    kept = variables.kept(request.variables, request.task.env)
    own = f"localhost,.localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,{socket.gethostname()}"
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": own}
    preload = json.dumps(str(shown_at / _NODE_PRELOAD), ensure_ascii=False)  # It may have spaces.
    options = f"--require={preload} {kept.get('NODE_OPTIONS', '')}".strip()
    # Node.js, Yarn and Gradle ignore the usual variables, unless they are told.
    node = {"NODE_USE_ENV_PROXY": "1", "NODE_OPTIONS": options}
    yarn = {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    proxy = urlsplit(url)
    java = [
        f"-D{p}.proxyHost={proxy.hostname} -D{p}.proxyPort={proxy.port}" for p in ("http", "https")
    ]
    gradle = {"GRADLE_OPTS": " ".join([*java, kept.get("GRADLE_OPTS", "")]).strip()}
    return usual | {name.upper(): value for name, value in usual.items()} | node | yarn | gradle
