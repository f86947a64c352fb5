"""Tells Maven and Gradle of the sandbox's proxy, since Java ignores the usual variables."""

import contextlib
import time
from pathlib import Path, PurePath
from urllib.parse import urlsplit
from xml.etree import ElementTree

from shiftboss_runner.sandbox import task_files, variables

_MAVEN = PurePath(".m2/settings.xml")
_GRADLE = PurePath(".gradle/gradle.properties")
_DIRECT = "localhost|127.*"
_PROTOCOLS = ("http", "https")


def write(user_home: Path, private_home: Path, proxy: str) -> None:
    url = urlsplit(proxy)
    values = {"Host": url.hostname or "", "Port": str(url.port)}
    lines = [f"systemProp.{p}.proxy{name}={v}" for p in _PROTOCOLS for name, v in values.items()]
    lines.append(f"systemProp.http.nonProxyHosts={_DIRECT}\n")
    task_files.write_if_older(private_home, _GRADLE, "\n".join(lines).encode(), time.time())
    proxies = "".join(
        f"<proxy><id>{protocol}</id><protocol>{protocol}</protocol><host>{url.hostname}</host>"
        f"<port>{url.port}</port><nonProxyHosts>{_DIRECT}</nonProxyHosts></proxy>"
        for protocol in _PROTOCOLS
    )
    settings = f"<settings><proxies>{proxies}</proxies>{_mirrors(user_home / _MAVEN)}</settings>"
    task_files.write_if_older(private_home, _MAVEN, settings.encode(), time.time())


def _mirrors(file: Path) -> str:
    """Return the user's mirrors. The rest of the file may hold passwords."""
    with contextlib.suppress(OSError, ElementTree.ParseError):
        if (mirrors := ElementTree.parse(file).find("{*}mirrors")) is not None:
            for element in mirrors.iter():
                element.tag = element.tag.rpartition("}")[2]
            return variables.without_log_ins(ElementTree.tostring(mirrors, encoding="unicode"))
    return ""
