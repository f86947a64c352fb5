"""The manifests in deploy/kubernetes, used as docs/kubernetes.md says."""

import contextlib
import json
import shutil
import signal
import subprocess

import pytest

from shiftboss_common.processes import signals
from tests.support import cluster_images
from tests.support.checks import wait_until
from tests.support.cluster import NODE
from tests.support.real_agents import hits
from tests.support.repositories import ISOLATED, make_repository

# The cluster has no DNS, so the Service gets a fixed address and the pods a line in /etc/hosts.
SERVICE_ADDRESS = "10.96.0.10"
SERVER = ("--namespace", "shiftboss")


@pytest.fixture
def deployed(cluster, tmp_path):
    folder = shutil.copytree(cluster_images.ROOT / "deploy" / "kubernetes", tmp_path / "manifests")
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("shiftboss-runner", cluster_images.RUNNER))
    with (folder / "pod.yaml").open("a") as template:
        alias = {"ip": SERVICE_ADDRESS, "hostnames": ["shiftboss.shiftboss.svc"]}
        print(f"  hostAliases: [{json.dumps(alias)}]", file=template)
    name, tag = cluster_images.SERVER.split(":")
    fix = [{"op": "add", "path": "/spec/clusterIP", "value": SERVICE_ADDRESS}]
    overlay = {
        "resources": [folder.name],
        "images": [{"name": "shiftboss-server", "newName": name, "newTag": tag}],
        "patches": [{"target": {"kind": "Service"}, "patch": json.dumps(fix)}],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    add_volume(cluster)
    cluster.kubectl("apply", "--kustomize", tmp_path)
    wait_for_server(cluster)
    yield

    cluster.kubectl("delete", "--kustomize", tmp_path, "--wait=false")


@pytest.mark.usefixtures("deployed")
def test_the_server_in_the_cluster_runs_a_laptops_task_and_outlasts_its_pod(
    cluster, checkpoint, boss
):
    def inside(*arguments):
        return cluster.kubectl("exec", *SERVER, "shiftboss-0", "--", "shiftboss", *arguments)

    first = inside("run", "-a", "shell", "--machine", "cluster", "echo first-$((6 * 7))").strip()
    inside("wait", first)

    boss.environment |= ISOLATED
    make_repository(boss.work)
    work = f"{checkpoint.command('it')}; cp README copy; git add copy; git commit -m Copy"
    with port_forward(cluster):
        boss("join", "-d", inside("invite", "--with-login", "--address", "127.0.0.1").strip())
        id = boss.shell(work, "--worktree", "--machine", "cluster")
        wait_until(lambda: checkpoint.calls)

    cluster.kubectl("delete", *SERVER, "pod/shiftboss-0")
    wait_for_server(cluster)
    checkpoint.open()

    inside("wait", id)
    with port_forward(cluster):
        wait_until(lambda: boss("merge", id, status=None).returncode == 0)
        assert hits(boss, "first-42")
    assert (boss.work / "copy").read_text() == "hello\n"
    assert checkpoint.names == ["it"]
    wait_until(lambda: not cluster.get("jobs,pods,secrets", "--namespace", "shiftboss-runs"))
    log = cluster.kubectl("logs", *SERVER, "shiftboss-0")
    assert "Traceback" not in log and "forbidden" not in log.lower(), log


@contextlib.contextmanager
def port_forward(cluster):
    command = ["kubectl", "port-forward", *SERVER, "service/shiftboss", "7422"]
    with subprocess.Popen(command, env=cluster.environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"Forwarding")
            yield
        finally:
            signals.send(process, signal.SIGTERM)


def add_volume(cluster):
    """Stand in for a storage class, with a folder that only root can write to."""
    (cluster.folder / "volume").mkdir()
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(cluster.folder / "volume")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    cluster.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": spec}
    )


def wait_for_server(cluster):
    wait = ("wait", *SERVER, "pod/shiftboss-0", "--timeout=3m")
    cluster.kubectl(*wait, "--for=create")
    cluster.kubectl(*wait, "--for=condition=Ready")
