"""Pods that do not start or do not last, and servers that go away."""

import asyncio
import contextlib
import json
import re
import socket
from dataclasses import replace

import pytest

from shiftboss_common.loops import in_background
from shiftboss_scheduler.kubernetes.checks import checked_cluster
from shiftboss_scheduler.kubernetes.manifests import Memory, job_for
from shiftboss_scheduler.kubernetes.object_cache import ObjectCache
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from tests.support.checks import eventually, wait_until
from tests.support.cluster_pool import POOL, SUPPORT, configure_pool, with_support
from tests.support.forwarding import forward
from tests.support.repositories import ISOLATED, git, make_repository

SMALL = ("--machine", POOL, "--memory", "100MiB")
IMPATIENT = {"pending_timeout": "20s", "pending_backoff": "1h"}
QUEUED, STARTING = "TASK_STATE_QUEUED", "TASK_STATE_STARTING"
SUCCEEDED, FAILED = "TASK_STATE_SUCCEEDED", "TASK_STATE_FAILED"
SCRIPTED = f'[agents.claude]\ncommand = ["python3", "{SUPPORT}/scripted_agent.py"]'


@pytest.fixture
def left(cluster, namespace):
    return lambda kinds="jobs,pods,secrets": cluster.get(kinds, "--namespace", namespace)


def waits(boss, id, state, words):
    def probe():
        task = boss.task(id)
        return task["state"] == state and words in task["waitReason"] and task

    task = wait_until(probe)
    assert task["waitCode"] == "WAIT_CODE_CLUSTER"
    return task


def evict(cluster, pod):
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))


def test_an_unschedulable_task_goes_back_and_holds_up_no_smaller_one(
    cluster, namespace, left, boss
):
    configure_pool(boss, cluster, namespace, **IMPATIENT).up()
    huge = boss.shell("true", "--machine", POOL, "--memory", "900GiB")

    waits(boss, huge, STARTING, "is unschedulable: 0/1 nodes are available: 1 Insufficient memory")
    assert waits(boss, huge, QUEUED, "Insufficient memory")["runCount"] == 0

    boss("wait", boss.shell("true", *SMALL))
    wait_until(lambda: not left())


def test_a_task_over_the_quota_says_so_and_starts_when_that_is_lifted(cluster, namespace, boss):
    cluster.kubectl("create", "quota", "small", "--hard=limits.memory=1Mi", "-n", namespace)
    wait_until(lambda: cluster.get("quota", "-n", namespace)[0]["status"])
    configure_pool(boss, cluster, namespace).up()
    id = boss.shell("true", *SMALL)

    waits(
        boss, id, STARTING, "is over the namespace's quota: small, requested: limits.memory=356Mi"
    )
    cluster.kubectl("delete", "quota", "small", "-n", namespace)

    boss("wait", id)


def test_an_image_that_cannot_be_had_holds_the_pool_and_cancel_removes_a_pending_pod(
    cluster, namespace, left, boss
):
    never = {"spec": {"containers": [{"name": "runner", "imagePullPolicy": "Never"}]}}
    configure_pool(boss, cluster, namespace, template=never, image="localhost/no:1", **IMPATIENT)
    boss.up()
    cancelled = boss.shell("true", *SMALL)
    waits(boss, cancelled, STARTING, "cannot pull its image")
    boss("cancel", cancelled)
    boss.wait_for(cancelled, state="TASK_STATE_CANCELLED")
    wait_until(lambda: not left())

    waits(boss, boss.shell("true", *SMALL), QUEUED, "localhost/no:1")

    waits(boss, boss.shell("true", *SMALL), QUEUED, "the last pod in cluster cannot pull its image")
    wait_until(lambda: not left())


def test_an_evicted_command_fails_as_such(cluster, namespace, checkpoint, left, boss):
    configure_pool(boss, cluster, namespace).up()
    id = boss.shell(checkpoint.command("it"), *SMALL)
    wait_until(lambda: checkpoint.calls)

    evict(cluster, *left("pods"))

    task = boss.wait_for(id, state=FAILED, failureCode="FAILURE_CODE_INTERRUPTED")
    assert task["endReason"].startswith("Its pod in cluster was evicted: Eviction API")
    wait_until(lambda: not left())


def test_a_runner_that_runs_out_of_memory_itself_fails_its_task(cluster, namespace, left, boss):
    # Files in memory belong to no process, so the kernel ends the largest one, the runner.
    template = {
        "spec": {
            "volumes": [{"name": "memory", "emptyDir": {"medium": "Memory"}}],
            "containers": [
                {"name": "runner", "volumeMounts": [{"name": "memory", "mountPath": "/memory"}]}
            ],
        }
    }
    configure_pool(boss, cluster, namespace, template=template).up()

    id = boss.shell("head -c 340M /dev/zero >/memory/all; sleep 600", *SMALL)

    task = boss.wait_for(id, state=FAILED, failureCode="FAILURE_CODE_OUT_OF_MEMORY")
    assert "ran out of memory. The task could use 100" in task["endReason"]
    wait_until(lambda: not left())


def test_a_paused_agent_loses_its_job_but_not_its_work(cluster, namespace, checkpoint, left, boss):
    boss.environment |= ISOLATED
    make_repository(boss.work)
    template = with_support(cluster, namespace)
    configure_pool(boss, cluster, namespace, SCRIPTED, template=template).up()
    script = f"edit notes half-done\nrun {checkpoint.command('it')}"
    id = boss("run", "-a", "claude", "--access", "full", "--machine", POOL, script).stdout.strip()
    wait_until(lambda: checkpoint.calls)
    assert "+half-done" in boss("diff", id).stdout

    boss("pause", id, "--now")

    branch = boss.wait_for(id, state="TASK_STATE_PAUSED")["branch"]
    wait_until(lambda: not left())
    wait_until(lambda: git(boss.work, "show", f"{branch}:notes", check=False) == "half-done")
    checkpoint.open()
    boss("resume", id)
    boss("wait", id)
    assert boss.task(id)["runCount"] == 2


def test_a_restarted_server_adopts_its_jobs_and_removes_only_its_orphans(
    cluster, namespace, checkpoint, left, boss
):
    configure_pool(boss, cluster, namespace).up()
    kept, deleted = (boss.shell(checkpoint.command(name), *SMALL) for name in ("kept", "deleted"))
    wait_until(lambda: len(checkpoint.calls) == 2)
    boss.kill("server")
    cluster.kubectl("delete", "jobs", "-n", namespace, f"--selector=shiftboss/task={deleted}")
    cluster.kubectl(
        "delete",
        "pods",
        "-n",
        namespace,
        f"--selector=shiftboss/task={deleted}",
        "--grace-period=1",
    )
    [job] = left("jobs")
    for name, changes in (("orphan", {}), ("foreign", {"shiftboss/owner": "another"})):
        labels = job["metadata"]["labels"] | {"shiftboss/run": "9-1-abc"} | changes
        pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "none"}]}
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        spec = {"suspend": True, "template": {"spec": pod}}
        cluster.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        )

    boss.up()

    assert "deleted" in boss.wait_for(deleted, state=FAILED)["endReason"]
    names = sorted(["foreign", job["metadata"]["name"]])
    wait_until(lambda: [found["metadata"]["name"] for found in left("jobs")] == names)
    checkpoint.open()
    boss("wait", kept)
    assert sorted(checkpoint.names) == ["deleted", "kept"]


class Gate:
    """Forwards connections to the API server while the gate is open."""

    def __init__(self, target):
        self._target, self._ends, self.port = target, [], 0
        self.open()

    def open(self):
        self._ends.append(listener := socket.create_server(("127.0.0.1", self.port)))
        self.port = listener.getsockname()[1]
        forward(listener, self._connect)

    def close(self):
        while self._ends:
            with contextlib.suppress(OSError), self._ends.pop(0) as end:
                end.shutdown(socket.SHUT_RDWR)

    def _connect(self):
        self._ends.append(connection := socket.create_connection(self._target))
        return connection


def test_an_api_server_that_is_away_fails_no_task(cluster, namespace, checkpoint, left, boss):
    text = cluster.kubeconfig.read_text()
    address = re.search(r"https://([\d.]+):(\d+)", text)
    with contextlib.closing(Gate((address[1], int(address[2])))) as gate:
        (way := boss.home / "way").write_text(
            text.replace(address[0], f"https://127.0.0.1:{gate.port}")
        )
        short = '[scheduler]\nlost_after = "1s"'
        configure_pool(boss, cluster, namespace, short, kubeconfig=str(way)).up()
        running = boss.shell(checkpoint.command("it"), *SMALL)
        wait_until(lambda: checkpoint.calls)

        gate.close()
        wait_until(lambda: "does not answer" in boss("machines").stderr)
        later = boss.shell("true", *SMALL)
        waits(boss, later, QUEUED, "does not answer")
        boss("wait", boss.shell("sleep 2"))  # On the server's own machine, and past lost_after.
        checkpoint.open()
        boss("wait", running)

        gate.open()
        boss("wait", later)
        wait_until(lambda: not left())


def test_a_watch_that_has_expired_is_listed_again(cluster, namespace, tmp_path):
    settings = PoolSettings(kubeconfig=str(cluster.kubeconfig), namespace=namespace, image="none")

    def idle_job(blueprint, run):
        job = job_for(blueprint, run, Memory(1, 1))
        job["spec"]["suspend"] = True
        return job

    async def has_expired(api, version):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                return not [event async for event in api.watch("Job", {"no": "such"}, version)]
        return False

    async def miss_a_job():
        async with checked_cluster(POOL, "us", settings, tmp_path, {}) as (api, blueprint):
            await (mirror := ObjectCache(api, blueprint, lambda: None)).fill()
            version = (await api.list("Job")).version
            await api.create(idle_job(blueprint, "1-1-missed"))
            # The API server forgets a change once it is 75 s old and enough others have followed.
            await asyncio.sleep(75)
            while not await has_expired(api, version):
                for _ in range(20):
                    passing = await api.create(idle_job(replace(blueprint, owner="them"), "2-1-a"))
                    await api.delete_job(passing["metadata"]["name"])
            async with in_background(mirror.follow):
                await eventually(lambda: "1-1-missed" in mirror.jobs)

    asyncio.run(asyncio.wait_for(miss_a_job(), 600))
