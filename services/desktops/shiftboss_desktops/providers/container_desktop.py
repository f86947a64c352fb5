"""One desktop's container, home volume and X authority. Every method blocks."""

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftboss_common.home import write_private
from shiftboss_desktops.providers import container_image, faults, keys
from shiftboss_desktops.providers.container_settings import ContainerSettings
from shiftboss_desktops.providers.contract import DesktopError, Screen, Spec
from shiftboss_desktops.providers.guest import layout

if TYPE_CHECKING:
    from docker import APIClient

Listed = Mapping[str, Any]

HOME_LABEL = "shiftboss.home"
DESKTOP_LABEL = "shiftboss.desktop"
_CONFIG_HASH_LABEL = "shiftboss.shape"
_NETWORK_LABEL = "shiftboss.network"
_PORTS = (layout.CONTAINER_VNC_PORT, layout.CONTAINER_X_PORT)
_HOST_NAME = "desktop"
_PORT_TAKEN = re.compile("address already in use|port is already allocated")
_POLL_SECONDS = 0.1
_START_MINUTES = 30  # This includes installing the desktop's packages.
_STOP_SECONDS = 10


class ContainerDesktop:
    def __init__(self, api: "APIClient", folder: Path, home: str, id: str) -> None:
        self._api = api
        self._name = f"shiftboss-{home}-{id}"
        self._labels = {HOME_LABEL: home, DESKTOP_LABEL: id}
        self._xauthority = folder / f"{id}.xauthority"

    def screen(self, container: Listed) -> Screen | None:
        ports = {port["PrivatePort"]: port.get("PublicPort") for port in container["Ports"] or ()}
        vnc_port, x_port = map(ports.get, _PORTS)
        if not (_is_up(container) and vnc_port and x_port):
            return None
        # X clients add 6000 to a display's number, so any published port has one.
        return Screen(vnc_port, f"127.0.0.1:{x_port - layout.X_PORTS}", str(self._xauthority))

    def create(self, spec: Spec, image: str, settings: ContainerSettings) -> None:
        if not self._find():
            self._prepare(spec, image, settings)

    def start(self, spec: Spec, image: str, settings: ContainerSettings) -> Screen:
        from docker.errors import APIError

        if (container := self._find()) and _is_up(container):
            if _is_offline(container) == spec.sandboxed:
                self._unpause(container)
                return self._await_ready(container["Id"])
            self.stop()
        id = self._prepare(spec, image, settings)
        try:
            self._api.start(id)
        except APIError as error:
            # Podman chooses the ports when it makes a container, and they may since be in use.
            if not _PORT_TAKEN.search(str(error)):
                raise
            self._api.remove_container(id, force=True)
            self._api.start(id := self._prepare(spec, image, settings))
        return self._await_ready(id)

    def stop(self) -> None:
        if (container := self._find()) and _is_up(container):
            self._unpause(container)
            self._api.stop(container["Id"], timeout=_STOP_SECONDS)

    def delete(self) -> None:
        from docker.errors import NotFound

        self.stop()
        if container := self._find():
            self._api.remove_container(container["Id"], force=True)
        with contextlib.suppress(NotFound):
            if self._is_ours(self._api.inspect_volume(self._name)):
                self._api.remove_volume(self._name)
        self._xauthority.unlink(missing_ok=True)

    def _find(self) -> Listed | None:
        labels = [f"{name}={value}" for name, value in self._labels.items()]
        found = self._api.containers(all=True, filters={"label": labels})
        return next(filter(self._is_ours, found), None)

    def _is_ours(self, resource: Listed) -> bool:
        return self._labels.items() <= (resource["Labels"] or {}).items()

    def _unpause(self, container: Listed) -> None:
        if container["State"] == "paused":
            self._api.unpause(container["Id"])

    def _prepare(self, spec: Spec, image: str, settings: ContainerSettings) -> str:
        """Return the id of a stopped container that matches the spec, with new credentials.

        An existing container that does not match is replaced.
        """
        network = layout.OFFLINE if spec.sandboxed else layout.ONLINE
        arguments = [network, str(spec.width), str(spec.height), *spec.packages]
        described = json.dumps([image, arguments, settings.memory, settings.cpus])
        config_hash = hashlib.sha256(described.encode()).hexdigest()[:12]
        container = self._find()
        if container and container["Labels"].get(_CONFIG_HASH_LABEL) != config_hash:
            self._api.remove_container(container["Id"], force=True)
            container = None
        labels = {_CONFIG_HASH_LABEL: config_hash, _NETWORK_LABEL: network}
        id = container["Id"] if container else self._make(image, arguments, settings, labels)
        cookie = keys.new_cookie()
        write_private(self._xauthority, keys.xauthority(cookie))
        files = {
            layout.PASSWORD: keys.password_file(spec.password),
            layout.XAUTHORITY: keys.xauthority(cookie, layout.CONTAINER_DISPLAY, _HOST_NAME),
            layout.READY: b"",
        }
        container_image.copy_files(self._api, id, files)
        return str(id)

    def _make(
        self, image: str, arguments: list[str], settings: ContainerSettings, labels: dict[str, str]
    ) -> str:
        if not self._is_ours(self._api.create_volume(self._name, labels=self._labels)):
            raise DesktopError(f"Shiftboss did not make the volume {self._name}. Remove it.")
        offline = labels[_NETWORK_LABEL] == layout.OFFLINE
        made = self._api.create_container(
            image,
            name=self._name,
            # Without -s, root would run code from the volume if the image sets HOME to it.
            entrypoint=["python3", "-B", "-s", "-m", "guest.in_container"],
            command=arguments,
            working_dir=layout.CONTAINER_ROOT,
            user="root",
            hostname=_HOST_NAME,
            labels=self._labels | labels,
            ports=list(_PORTS),
            host_config=self._api.create_host_config(
                binds=[f"{self._name}:{layout.CONTAINER_HOME}"],
                port_bindings=dict.fromkeys(_PORTS, ("127.0.0.1", None)),
                mem_limit=settings.memory,
                nano_cpus=round(settings.cpus * 1e9),
                shm_size=settings.memory // 2,  # Browsers crash with the usual 64 MB.
                security_opt=["no-new-privileges"],
                cap_add=["NET_ADMIN"] if offline else None,  # For root to set up the firewall.
                # Podman's default can be the machine's own network, which the firewall would close.
                network_mode="bridge" if offline else None,
            ),
        )
        return str(made["Id"])

    def _await_ready(self, id: str) -> Screen:
        deadline = time.monotonic() + _START_MINUTES * 60
        what = "It ended while it was starting."
        while (container := self._find()) and (screen := self.screen(container)):
            if self._is_ready(id):
                cookie = keys.cookie_in(self._xauthority.read_bytes())
                display = int(screen.display.partition(":")[2])
                write_private(self._xauthority, keys.xauthority(cookie, display))
                return screen
            if time.monotonic() > deadline:
                what = f"It was not ready after {_START_MINUTES} minutes."
                break
            time.sleep(_POLL_SECONDS)
        self.stop()
        # With `tail`, Podman 4 jumbles the words of a line.
        raise faults.with_log(what, self._api.logs(id))

    def _is_ready(self, id: str) -> bool:
        from docker.errors import APIError

        try:
            chunks, status = self._api.get_archive(id, f"{layout.CONTAINER_FOLDER}/{layout.READY}")
        except APIError:
            return False
        list(chunks)  # Podman holds the container's lock until the chunks are read.
        return bool(status and status["size"])


def _is_offline(container: Listed) -> bool:
    return bool(container["Labels"].get(_NETWORK_LABEL) == layout.OFFLINE)


def _is_up(container: Listed) -> bool:
    return container["State"] in ("running", "paused")
