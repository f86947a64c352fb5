"""The files that stay hidden in a sandbox, even inside a folder that it can see."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shiftboss_common.contracts import agent_accounts

# Below the home folder. Most of it is never shown, but a tool's folder may hold a log-in too.
_IN_HOME = (
    *(".ssh", ".gnupg", ".netrc", ".pgpass", ".password-store", ".git-credentials", ".pki"),
    *(".aws", ".azure", ".kube", ".oci", ".vault-token", ".docker/config.json", ".docker/run"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml"),
    *(".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".composer/auth.json", ".hex/hex.config"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".local/share/opencode"),
    *(".copilot", ".qwen", ".vibe"),
    *(".config/opencode", ".config/gh", ".config/glab-cli", ".config/gcloud", ".config/sops"),
    *(".config/git/credentials", ".config/google-chrome", ".config/chromium", ".mozilla"),
    *(".local/share/keyrings", ".local/share/uv/credentials", "Library/Keychains"),
)
# Each of these moves one of the above.
_VARIABLES = (
    *("GNUPGHOME", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR", "CLOUDSDK_CONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AZURE_CONFIG_DIR", "SSH_AUTH_SOCK"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "XAUTHORITY", "COPILOT_HOME", "QWEN_HOME", "VIBE_HOME"),
)


def find(home: Path, inherited: Mapping[str, str]) -> set[Path]:
    """Return the real paths of the credentials and sockets that exist."""
    named = (part for name in _VARIABLES for part in inherited.get(name, "").split(os.pathsep))
    paths = [
        *(home / name for name in _IN_HOME),
        *(Path(path) for path in named if path.startswith("/")),
        *map(Path, agent_accounts.log_in_folders(inherited)),
        Path("/etc/environment"),
        *_private_to_owner("/etc"),
        *_sockets(),
    ]
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110


def of_shiftboss(home: Path, token_files: Iterable[str], inherited: Mapping[str, str]) -> set[Path]:
    """Return the real paths of Shiftboss's home and token files, which no allowance shows."""
    names = (*token_files, inherited.get("SHIFTBOSS_TOKEN_FILE", ""))
    paths = (home, *(home / os.path.expanduser(name) for name in names))  # noqa: PTH111
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110


def of_gh(home: Path, inherited: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(inherited.get("GH_CONFIG_DIR") or home / ".config/gh"))


def is_in_home(path: Path, home: Path) -> bool:
    """Return whether a real path is in one of the home's folders of credentials."""
    return any(path.is_relative_to(os.path.realpath(home / name)) for name in _IN_HOME)


def _private_to_owner(folder: str) -> Iterator[Path]:
    """Yield what not every user may read, such as the machine's own keys if the user is root."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # It has gone, which must not end the search.
                if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    yield from _private_to_owner(entry.path)


def _sockets() -> Iterator[Path]:
    """Yield the machine's Unix sockets, since a read-only mount does not stop a connection."""
    with contextlib.suppress(OSError):
        lines = Path("/proc/net/unix").read_bytes().splitlines()
        for name in {line.split(None, 7)[-1] for line in lines}:
            if name.startswith(b"/") and _is_socket(path := Path(os.fsdecode(name))):
                yield path


def _is_socket(path: Path) -> bool:
    try:
        return path.is_socket()
    except OSError:  # It is in another user's folder.
        return False
