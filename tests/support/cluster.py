"""A real one-node Kubernetes for tests, in namespaces and cgroups of its own. It needs root.

To run one test on it: `make test-cluster ONLY=evicted`, or

    .venv/bin/pytest tests/cluster/test_jobs.py -k evicted

The fixtures are in tests/cluster/conftest.py. Each start builds the images from the source as it is
then. Pods reach the test's servers at HOST. Services work, but there is no DNS and no registry.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shiftboss_common.processes import signals
from tests.support import cluster_images, programs
from tests.support.container_engine import Box

HOST = "10.244.0.1"
NODE = "node1"
_VERSION = "1.34.3"
_FROM_DEBIAN = ("containerd", "runc", "containernetworking-plugins", "catatonit")
_NEEDED = ("podman", "mmdebstrap", "iptables", "ip", "openssl")


class Cluster(Box):
    def __init__(self, folder, box, path):
        super().__init__(box)
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"  # An administrator's. Its context is "test".
        self.environment = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}

    def kubectl(self, *arguments, input="", check=True):
        """Return what kubectl prints. Call it on the cluster's `network`."""
        return self._run("kubectl", *arguments, input=input, check=check)

    def get(self, *arguments):
        """Return the objects that `kubectl get` lists."""
        return json.loads(self.kubectl("get", *arguments, "--output=json"))["items"]

    def create(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--filename=-", input=json.dumps(listed))

    def load(self, archive):
        """Give the node the images that were saved in a file, and remove the file."""
        socket = f"/proc/{self._inside.pid}/root/run/containerd/containerd.sock"
        self._run("ctr", "--address", socket, "--namespace=k8s.io", "images", "import", archive)
        archive.unlink()

    def _run(self, *command, input="", check=True):
        done = subprocess.run(
            list(map(str, command)),
            env=self.environment,
            input=input,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0 or not check, f"{done.stdout}{done.stderr}"
        return done.stdout


@contextlib.contextmanager
def kubernetes():
    """Start a cluster that has the images SERVER and RUNNER of `cluster_images`."""
    if os.geteuid() or not all(map(shutil.which, _NEEDED)):
        raise programs.Unavailable(f"a cluster needs root, and {', '.join(_NEEDED)}")
    conda = programs.once(f"kubernetes={_VERSION}", _install_kubernetes)
    debian = programs.once("containerd", _unpack_containerd)
    path = f"{conda}/bin:{debian}/usr/bin:{debian}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
    # Short enough for a socket's path.
    with tempfile.TemporaryDirectory(prefix="cluster.") as name, ThreadPoolExecutor() as builder:
        folder, here = Path(name), Path(__file__).parent
        built = builder.submit(cluster_images.build_quick, folder / "images.tar")
        with (folder / "log").open("w") as log:
            box = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", here / "box.sh", here / "cluster.sh"],
                cwd=folder,
                env={"PATH": path, "HOME": folder, "DEBIAN": debian},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            while not (folder / "ready").exists():  # The script has its own timeout.
                assert box.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            cluster = Cluster(folder, box, path)
            built.result()
            cluster.load(folder / "images.tar")
            yield cluster
        finally:
            signals.send(box, signal.SIGTERM)
            box.wait()


def _install_kubernetes(_, folder):
    others = (f"kubernetes-client={_VERSION}", "etcd")
    programs.conda_install(f"kubernetes-server={_VERSION}", folder, *others)


def _unpack_containerd(_, folder):
    """The packages are not installed, so that no system service appears."""
    folder.mkdir()
    download = ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *_FROM_DEBIAN]
    subprocess.run(download, cwd=folder, check=True)
    for package in list(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        package.unlink()
