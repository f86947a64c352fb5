"""A desktop's image, and the files that are copied into each container."""

import contextlib
import hashlib
import io
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shiftboss_common.processes import signals
from shiftboss_desktops.providers import faults
from shiftboss_desktops.providers.container_settings import ContainerSettings
from shiftboss_desktops.providers.contract import DesktopError
from shiftboss_desktops.providers.guest import layout

if TYPE_CHECKING:
    from docker import APIClient

_GUEST = Path(layout.__file__).parent
_CONTAINERFILE = _GUEST / "Containerfile"
_BUILD_SECONDS = 1800
_BUILDER_LABEL = "shiftboss.built-by"
# Podman puts one of these before a name that has no registry.
_OWN_NAME = re.compile(r"(?:localhost/|docker\.io/library/)?(shiftboss-desktop:[0-9a-f]{12})")


def obtain(api: "APIClient", settings: ContainerSettings, home: str) -> str:
    """Return the image's id. Shiftboss's own image is built if it is missing."""
    name = settings.image or _own_name(settings)
    if found := _id_of(api, name):
        return found
    if settings.image:
        raise DesktopError(
            f"The engine has no image {name}. Pull or build it, "
            "or remove `image` from [desktops.container] in config.toml."
        )
    steps = api.build(
        fileobj=io.BytesIO(_CONTAINERFILE.read_bytes()),
        tag=name,
        labels={_BUILDER_LABEL: home},
        buildargs={"BASE_IMAGE": settings.base_image},
        forcerm=True,
        decode=True,
        timeout=_BUILD_SECONDS,
    )
    log = "".join(step.get("stream") or step.get("error") or "" for step in steps)
    if built := _id_of(api, name):
        return built
    raise faults.with_log(f"Its image could not be built on {settings.base_image}.", log.encode())


def prune(api: "APIClient", settings: ContainerSettings, home: str) -> None:
    """Remove the images that this home built for an earlier recipe or base."""
    from docker.errors import APIError

    wanted = (_own_name(settings), settings.image.rpartition("/")[2])
    for image in api.images(filters={"label": f"{_BUILDER_LABEL}={home}"}):
        # Match the name too, since an image that the user built on ours inherits the label.
        for tag in image["RepoTags"] or ():
            if (own := _OWN_NAME.fullmatch(tag)) and own[1] not in wanted:
                with contextlib.suppress(APIError):  # A container still uses the image.
                    api.remove_image(tag)


def copy_files(api: "APIClient", container: str, session_files: Mapping[str, bytes]) -> None:
    """Copy the guest programs and the session's secrets into a container.

    Secrets that are passed as files do not appear in `docker inspect`.
    """
    root, folder = Path(layout.CONTAINER_ROOT), Path(layout.CONTAINER_FOLDER)
    sources = {f"{_GUEST.name}/{path.name}": path for path in _GUEST.glob("*.py")}
    # The module's parent folders need no `__init__.py` in the container, since Python treats them
    # as namespace packages.
    sources[f"{signals.__name__.replace('.', '/')}.py"] = Path(signals.__file__)
    files = [(root / name, path.read_bytes(), 0o644) for name, path in sources.items()]
    files += [(folder / name, content, 0o600) for name, content in session_files.items()]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content, mode in files:
            entry = tarfile.TarInfo(str(path.relative_to("/")))
            entry.size, entry.mode = len(content), mode
            tar.addfile(entry, io.BytesIO(content))
    api.put_archive(container, "/", archive.getvalue())


def _own_name(settings: ContainerSettings) -> str:
    version = hashlib.sha256(
        _CONTAINERFILE.read_bytes() + settings.base_image.encode()
    ).hexdigest()[:12]
    return f"shiftboss-desktop:{version}"


def _id_of(api: "APIClient", name: str) -> str | None:
    from docker.errors import NotFound

    try:
        return str(api.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]
    except NotFound:
        return None
