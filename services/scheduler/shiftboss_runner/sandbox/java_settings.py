"""Tells Maven of the sandbox's proxy, since Java ignores the usual variables.

The proxy is in global settings, so that the user's own file can be allowed or written beside it.
"""

import contextlib
import time
from pathlib import Path, PurePath
from urllib.parse import urlsplit
from xml.etree import ElementTree

from shiftboss_runner.sandbox import task_files, variables

_USERS = PurePath(".m2/settings.xml")
_GLOBAL = PurePath(".m2/sandbox-proxy.xml")
_START_UP = PurePath(".mavenrc")  # Maven before 3.9 takes no arguments from a variable.


def write(user_home: Path, private_home: Path, proxy: str) -> None:
    url = urlsplit(proxy)
    proxies = "".join(
        f"<proxy><id>{protocol}</id><protocol>{protocol}</protocol><host>{url.hostname}</host>"
        f"<port>{url.port}</port><nonProxyHosts>localhost|127.*</nonProxyHosts></proxy>"
        for protocol in ("http", "https")
    )
    settings = f"<settings><proxies>{proxies}</proxies></settings>"
    task_files.write_if_older(private_home, _GLOBAL, settings.encode(), time.time())
    start_up = f'set -- --global-settings "$HOME/{_GLOBAL}" "$@"\n'
    task_files.write_if_older(private_home, _START_UP, start_up.encode(), 0)
    if mirrors := _mirrors(original := user_home / _USERS):
        copy = f"<settings>{mirrors}</settings>".encode()
        task_files.write_if_older(private_home, _USERS, copy, original.stat().st_mtime)


def _mirrors(file: Path) -> str:
    """Return the user's mirrors. The rest of the file may hold passwords."""
    with contextlib.suppress(OSError, ElementTree.ParseError):
        # As text, since the parser refuses some encodings that Maven takes. A URL is ASCII in all.
        settings = ElementTree.fromstring(file.read_text("utf-8-sig", "replace"))
        if (mirrors := settings.find("{*}mirrors")) is not None:
            for element in mirrors.iter():
                element.tag = element.tag.rpartition("}")[2]
            return variables.without_log_ins(ElementTree.tostring(mirrors, encoding="unicode"))
    return ""
