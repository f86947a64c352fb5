"""A real pool whose pods are `shiftboss serve run` processes. Only Kubernetes is a stand-in."""

import asyncio
import contextlib
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

from shiftboss_access.certificates import OwnCertificates, server_credentials
from shiftboss_cli.daemon.serve.config import Config
from shiftboss_cli.daemon.serve.pools import pools_of
from shiftboss_common.clock import SystemClock
from shiftboss_common.contracts.pods import CREDENTIAL_VARIABLE
from shiftboss_common.processes import signals
from shiftboss_common.rpc.remote import Address
from shiftboss_common.rpc.serving import serve
from shiftboss_scheduler.kubernetes.api import Listing
from shiftboss_scheduler.kubernetes.manifests import CONTAINER, RUN_LABEL, Blueprint
from tests.support.checks import eventually
from tests.support.instance import free_ports

POOL = "farm"
_COMMAND = (sys.executable, "-P", "-m", "shiftboss_cli", "serve", "run")


class Pods:
    """A pod starts only when a test calls `start`."""

    def __init__(self, stack, host, folder):
        self.objects = defaultdict(dict)  # By kind, then by run.
        self._stack, self._host, self._folder = stack, host, folder
        self._address = Address("127.0.0.1", free_ports(1)[0])
        self._certificates = OwnCertificates(stack.home, self._address, SystemClock())
        self._changes = defaultdict(asyncio.Queue)
        self._unstarted = asyncio.Queue()
        self._started = []

    async def open(self):
        """Start the stack, with the pool in it."""
        pool = {"context": "none", "namespace": "runs", "image": "none"}
        pool["agents"] = list(self._stack.agents)
        pool["server_address"] = str(self._address)
        config = Config(pools={POOL: pool}, agents=self._stack.agents)
        self._stack.pools = pools_of(self._stack.home, config, self._certificates.remote)
        await self._stack.start()
        await self.listen()

    async def listen(self):
        tls, host = server_credentials(self._certificates), self._host
        serving = serve(self._stack.services, str(self._address), host.guard, tls)
        self.port = await host.enter(serving)

    async def start(self, *wrapper, run=None):
        """Start the pod of the next Job, or a second one for a run."""
        run = run or await asyncio.wait_for(self._unstarted.get(), 60)
        (folder := self._folder / f"pod-{len(self._started)}").mkdir()
        for name, text in self.objects["Secret"][run]["stringData"].items():
            (folder / name).write_text(text)
        variables = self._stack.environment | {
            "HOME": str(folder),
            "SHIFTBOSS_HOME": str(folder / "home"),
            CREDENTIAL_VARIABLE: str(folder / "credential.json"),
        }
        program, *arguments = (*wrapper, *_COMMAND)
        process = await asyncio.create_subprocess_exec(
            shutil.which(program), *arguments, env=variables, stderr=subprocess.PIPE
        )
        self._started.append(SimpleNamespace(run=run, process=process))
        self.show(run, running={})
        return self._started[-1]

    async def exit_of(self, pod):
        """Return a pod's exit status and log, and only then tell the driver that it has ended."""
        _, logged = await asyncio.wait_for(pod.process.communicate(), 60)
        assert b"Traceback" not in logged, logged.decode()
        self.show(pod.run, terminated={"exitCode": pod.process.returncode})
        return pod.process.returncode, logged.decode()

    async def removed(self, pod):
        await eventually(lambda: pod.run not in self.objects["Job"])

    def show(self, run, **state):
        status = {"containerStatuses": [{"name": CONTAINER, "state": state}]}
        self._put({"kind": "Pod", "metadata": {"labels": {RUN_LABEL: run}}, "status": status})

    async def close(self):
        for process in (pod.process for pod in self._started):
            if process.returncode is None:
                signals.send(process, signal.SIGKILL)
            await process.wait()

    @contextlib.asynccontextmanager
    async def checked_cluster(self, name, owner, settings, *_):
        yield self, Blueprint(name, owner, settings, {})

    async def create(self, manifest):
        manifest["metadata"]["uid"] = manifest["metadata"]["name"]
        self._put(manifest)
        if manifest["kind"] == "Secret":
            self._unstarted.put_nowait(_run_of(manifest))
        return manifest

    async def list(self, kind, labels=None, fields=None):
        wanted, found = (labels or {}).get(RUN_LABEL), self.objects[kind].items()
        return Listing([each for run, each in found if wanted in (None, run)], "1")

    async def watch(self, kind, labels, version):
        while True:
            yield await self._changes[kind].get()

    async def delete_job(self, name):
        for kind in ("Job", "Pod"):
            if gone := self.objects[kind].pop(name.removeprefix("shiftboss-"), None):
                self._changes[kind].put_nowait(("DELETED", gone))

    def _put(self, found):
        self.objects[found["kind"]][_run_of(found)] = found
        self._changes[found["kind"]].put_nowait(("MODIFIED", found))


def _run_of(found):
    return found["metadata"]["labels"][RUN_LABEL]
