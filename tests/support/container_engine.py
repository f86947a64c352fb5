"""A real Podman for tests, with a network, cgroups and an image store of its own. It needs root."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import docker
import psutil

from shiftboss_common.processes import signals
from shiftboss_desktops.providers import guest
from shiftboss_desktops.providers.container_settings import ContainerSettings
from tests.support import programs
from tests.support.checks import require, require_program, wait_until
from tests.support.network import network_of

BASE_IMAGE = "localhost/base:test"
# The base's own apt source has this, besides what the Containerfile asks for.
SPARE_PACKAGE = "figlet"
# Addresses in the engine's own network namespace, at which a test can serve its containers.
GATEWAY = "10.88.0.1"
OTHER_ADDRESSES = ("192.0.2.7", "169.254.7.7", "fd88::1")
_APT_SOURCES = Path("/etc/apt/sources.list.d/debian.sources")

_STOCK = r"""
APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only $WANTED
mkdir "$1/srv/packages"; cd "$1/srv/packages"
mv "$1"/var/cache/apt/archives/*.deb .
for file in *.deb; do
  dpkg-deb --field "$file"
  printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' \
    "$file" "$(stat -c %s "$file")" "$(sha256sum <"$file")"
done >Packages
rm -f "$1"/etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/packages ./' >"$1/etc/apt/sources.list"
echo force-unsafe-io >"$1/etc/dpkg/dpkg.cfg.d/quick"
"""
_SERVE = r"""
mount -t tmpfs tmpfs /var/lib
mkdir /var/lib/containers /run/networks
mount --bind store /var/lib/containers
export STORAGE_DRIVER=overlay CONTAINERS_CONF=/run/containers.conf
printf '[network]\nnetwork_backend="cni"\nnetwork_config_dir="/run/networks"\n' >$CONTAINERS_CONF
echo '{"cniVersion": "0.4.0", "name": "podman", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local",
    "ranges": [[{"subnet": "10.88.0.0/24"}], [{"subnet": "fd88::/64"}]],
    "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}' >/run/networks/podman.conflist
ip address add 192.0.2.7 dev lo
ip address add 169.254.7.7 dev lo
podman import --quiet "$1" "$2"
podman system service --time=0 "unix://$PWD/socket"
"""


class Box:
    """The namespaces that `box.sh` has made, once its command is running."""

    def __init__(self, process):
        # Below the box's script are `unshare`, and then the box's first process.
        self._inside = psutil.Process(process.pid).children()[0].children()[0]

    def network(self):
        """Put this thread, and the processes that it starts, on the box's network."""
        return network_of(self._inside.pid)


class Podman(Box):
    def __init__(self, folder, box):
        super().__init__(box)
        self.socket = folder / "socket"
        self.address = f"unix://{self.socket}"
        self.client = docker.DockerClient(base_url=self.address)

    def settings(self, **changes):
        return ContainerSettings(**{"engine": self.address, "base_image": BASE_IMAGE, **changes})


@contextlib.contextmanager
def podman():
    require(os.geteuid() == 0, "root, to run Podman in namespaces of its own")
    for program in ("podman", "mmdebstrap", "iptables", "ip"):
        require_program(program)
    base = stocked_debian("desktop", Path(guest.__file__).with_name("Containerfile"), SPARE_PACKAGE)
    folder = Path(tempfile.mkdtemp(prefix="podman."))  # Short enough for a socket's path.
    (folder / "store").mkdir()
    with (folder / "log").open("w") as log:
        box = subprocess.Popen(
            [Path(__file__).with_name("box.sh"), "sh", "-ec", _SERVE, "sh", base, BASE_IMAGE],
            cwd=folder,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        wait_until(lambda: (folder / "socket").exists() or box.poll() is not None)
        assert box.poll() is None, (folder / "log").read_text()
        engine = Podman(folder, box)
        with contextlib.closing(engine.client):
            yield engine
    finally:
        signals.send(box, signal.SIGTERM)
        box.wait()
        shutil.rmtree(folder)


def stocked_debian(name, recipe, *spare):
    """Return a bare Debian that can install what a Containerfile names with no network."""
    [names] = re.findall(r"--no-install-recommends \\\n(.*)\\", recipe.read_text())
    wanted = " ".join([names, *spare])

    def make(_, folder):
        folder.mkdir()
        command = ["unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt"]
        command += [f"--customize-hook=set -e; {_STOCK}", "bookworm", folder / "base.tar"]
        command += [_APT_SOURCES] if _APT_SOURCES.exists() else []
        subprocess.run(command, env=os.environ | {"WANTED": wanted}, check=True)

    version = hashlib.sha256(f"{wanted}{_STOCK}".encode()).hexdigest()[:12]
    return programs.once(f"{name}-base={version}", make) / "base.tar"
