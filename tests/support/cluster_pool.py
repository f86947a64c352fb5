"""A Shiftboss whose pool is the tests' cluster, and a way to observe and block its pods' tasks."""

import json
import socket
import threading
import time
from pathlib import Path

from tests.support import cluster_images
from tests.support.cluster import HOST
from tests.support.instance import free_ports

POOL = "cluster"
# Where a pod has the scripted agent and the mock model, given `with_support`.
SUPPORT = "/opt/tests/support"
_SUPPORT_FILES = ("scripted_agent.py", "mock_model.py", "model_apis.py", "forwarding.py")


def configure_pool(boss, cluster, namespace, more="", *, template=None, **settings):
    """Give an instance the pool POOL, and have it listen where pods reach it."""
    settings = {
        "kubeconfig": str(cluster.kubeconfig),
        "namespace": namespace,
        "image": cluster_images.RUNNER,
        **settings,
    }
    if template:
        settings["pod_template"] = str(boss.home / "pod.yaml")
        (boss.home / "pod.yaml").write_text(json.dumps(template))
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    server = f'[server]\nlisten = "{HOST}:{free_ports(1)[0]}"'
    boss.configure("\n".join([server, f"[pools.{POOL}]", *lines, more]))
    return boss


def with_support(cluster, namespace):
    """Return a pod template that mounts SUPPORT."""
    files = [f"--from-file={Path(__file__).with_name(name)}" for name in _SUPPORT_FILES]
    cluster.kubectl("create", "configmap", "support", "--namespace", namespace, *files)
    runner = {"name": "runner", "volumeMounts": [{"name": "support", "mountPath": SUPPORT}]}
    volume = {"name": "support", "configMap": {"name": "support"}}
    return {"spec": {"containers": [runner], "volumes": [volume]}}


class Checkpoint:
    """Records each command that connects from a pod, and blocks the command until released."""

    def __init__(self):
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.calls = []  # Of (name, moment).
        self._held, self._open, self._lock = [], False, threading.Lock()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def command(self, name):
        return f"bash -c 'exec 3<>/dev/tcp/{HOST}/{self.port}; echo {name} >&3; cat <&3'"

    @property
    def names(self):
        return [name for name, _ in self.calls]

    def open(self):
        """Release the commands that are waiting, and all later ones."""
        with self._lock:
            self._open = True
            while self._held:
                self._held.pop().close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        self.open()

    def _listen(self):
        while True:
            try:
                caller, (address, _) = self._listener.accept()
            except OSError:
                return
            if address == HOST:  # It ran outside the cluster, which must not count.
                caller.close()
                continue
            name = caller.recv(100).decode().strip()
            with self._lock:
                self._held.append(caller)
                self.calls.append((name, time.perf_counter()))
            if self._open:
                self.open()
