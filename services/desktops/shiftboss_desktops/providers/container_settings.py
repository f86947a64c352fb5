"""The [desktops.container] table of config.toml."""

from pydantic import Field, field_validator

from shiftboss_common.settings import Section, Size
from shiftboss_common.text.units import GIB, MIB, format_size

_MIN_MEMORY = 128 * MIB


class ContainerSettings(Section):
    # Empty: DOCKER_HOST, Docker's current context, or one of Docker's and Podman's usual sockets.
    engine: str = ""
    # Empty: the one that Shiftboss builds from its Containerfile, on `base_image`.
    image: str = Field(default="", pattern=r"^([A-Za-z0-9][A-Za-z0-9._:/@-]*)?$")
    base_image: str = Field(
        default="debian:bookworm-slim", pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/@-]*$"
    )
    memory: Size = 2 * GIB
    cpus: float = Field(default=1.0, ge=0.1, le=1024)

    @field_validator("engine")
    @classmethod
    def _is_a_socket(cls, engine: str) -> str:
        # A desktop's ports are published on the engine's loopback, so it must be this machine's.
        if engine and not engine.startswith("unix:///"):
            raise ValueError("write a socket of this machine, like unix:///run/podman/podman.sock")
        return engine

    @field_validator("memory")
    @classmethod
    def _holds_a_desktop(cls, memory: int) -> int:
        if memory < _MIN_MEMORY:
            raise ValueError(f"a desktop needs at least {format_size(_MIN_MEMORY)}")
        return memory
