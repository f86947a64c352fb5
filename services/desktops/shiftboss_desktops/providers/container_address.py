"""Finds the socket of this machine's container engine."""

from collections.abc import Callable, Mapping
from pathlib import Path

from shiftboss_common.text.plain import one_line
from shiftboss_desktops.providers.contract import ProviderDown

HOW_TO_START = (
    "Start Docker, or Podman's socket (systemctl --user start podman.socket), "
    "or name the socket as `engine` under [desktops.container] in config.toml."
)
_HOW_TO_CHOOSE = (
    "Choose another with `docker context use` or DOCKER_CONTEXT, "
    "or name the socket as `engine` under [desktops.container] in config.toml."
)
_SCHEME = "unix://"


def find(chosen: str, environment: Mapping[str, str], exists: Callable[[Path], bool]) -> str:
    if address := chosen or environment.get("DOCKER_HOST"):
        if not address.startswith(_SCHEME):
            raise ProviderDown(
                "DOCKER_HOST is not a unix:// socket, and desktops need an engine on this "
                f"machine. {HOW_TO_START}"
            )
        return address
    # Desktops cannot use a context on another machine, so in that case look for a local engine.
    if (address := _context_address(environment.get("DOCKER_CONTEXT"))).startswith(_SCHEME):
        return address
    home, runtime = environment.get("HOME"), environment.get("XDG_RUNTIME_DIR")
    usual = (
        "/var/run/docker.sock",
        home and f"{home}/.docker/run/docker.sock",
        home and f"{home}/.docker/desktop/docker.sock",
        runtime and f"{runtime}/docker.sock",
        runtime and f"{runtime}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    for path in usual:
        if path and exists(Path(path)):
            return _SCHEME + path
    raise ProviderDown(f"No container engine was found; install Docker or Podman. {HOW_TO_START}")


def _context_address(name: str | None) -> str:
    """Return the engine address of the named or current Docker context, or "" for the default."""
    from docker import ContextAPI

    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # The library raises a bare Exception for a damaged file.
        cause = one_line(str(error), 300)
        raise ProviderDown(
            f"Docker's context cannot be read ({cause}). {_HOW_TO_CHOOSE}"
        ) from error
    if context is None:
        missing = (
            f'Docker has no context "{name}".' if name else "Docker's current context is gone."
        )
        raise ProviderDown(f"{missing} {_HOW_TO_CHOOSE}")
    return "" if context.name == "default" else context.Host or ""
