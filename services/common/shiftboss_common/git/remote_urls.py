"""Parses the URLs of git remotes, and drops any credentials in them."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

_SCP_LIKE = re.compile(r"(?:[^/]*@)?(\[[0-9a-fA-F:]+\]|[^/:@]+):(.*)")
_HOST = re.compile(r"\w[\w.-]*|[0-9a-f:]+", re.ASCII)
_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~%+-]+)*", re.ASCII)
_SCHEMES = {"http": "http", "https": "https", "git": "git"} | dict.fromkeys(
    ("ssh", "git+ssh", "ssh+git"), "ssh"
)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_CHARACTERS = 1000


@dataclass(frozen=True)
class RemoteUrl:
    scheme: str  # http, https, ssh or git.
    host: str  # In lower case, and without brackets.
    port: int | None  # None for the default port of HTTP or HTTPS.
    path: str  # Empty, or with a leading slash. It has no final slash.

    @property
    def is_web(self) -> bool:
        return self.scheme in _DEFAULT_PORTS

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def parse(text: str) -> RemoteUrl | None:
    """Return a URL without its user, password, query and fragment. None if it names no host."""
    if len(text) > _MAX_CHARACTERS or not text.isprintable():
        return None
    if "://" not in text and (found := _SCP_LIKE.fullmatch(text)):
        text = f"ssh://{found[1]}/{found[2].lstrip('/')}"
    try:
        parts = urlsplit(text)
        port, host, path = parts.port, parts.hostname or "", parts.path.rstrip("/")
    except ValueError:
        return None
    if not (parts.scheme in _SCHEMES and _HOST.fullmatch(host) and _PATH.fullmatch(path)):
        return None
    scheme = _SCHEMES[parts.scheme]
    return RemoteUrl(scheme, host, None if port == _DEFAULT_PORTS.get(scheme) else port, path)
