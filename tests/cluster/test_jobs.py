"""Tasks as Jobs, from a server outside the cluster."""

import json

import pytest

from tests.support import cluster_images
from tests.support.checks import wait_until
from tests.support.cluster_pool import POOL, SUPPORT, configure_pool, with_support
from tests.support.real_agents import DUMMY_KEY, MODEL_URL, PORT, hits
from tests.support.repositories import ISOLATED, git, make_repository

SMALL = ("--machine", POOL, "--memory", "300MiB")
SUCCEEDED, FAILED = "TASK_STATE_SUCCEEDED", "TASK_STATE_FAILED"


@pytest.fixture
def left(cluster, namespace):
    """Lists what is in the test's namespace."""
    return lambda kinds="jobs,pods,secrets": cluster.get(kinds, "--namespace", namespace)


def test_twenty_tasks_run_once_each_though_the_server_is_killed_midway(
    cluster, namespace, checkpoint, left, boss
):
    configure_pool(boss, cluster, namespace, max_running=4).up()
    names = [f"task{number}" for number in range(20)]
    lines = [f"{checkpoint.command(name)}; echo {name}-$((6 * 7))" for name in names]
    ids = boss("run", "-a", "shell", *SMALL, "--from", "-", input="\n".join(lines)).stdout.split()

    wait_until(lambda: len(checkpoint.calls) == 4)
    assert len(left("jobs")) == 4
    boss.kill("server")
    checkpoint.open()  # These four end while the server is down.
    boss.up()
    for count in range(5, 11):
        wait_until(lambda count=count: len(checkpoint.calls) >= count)
    boss.kill("server")  # Now Jobs are at every stage of their lives.
    boss.up()

    for id, name in zip(ids, names, strict=True):
        boss("wait", id)
        task = boss.task(id)
        assert (task["state"], task["machine"]) == (SUCCEEDED, POOL)
        [hit] = hits(boss, f"{name}-42")
        assert hit["conversationId"] == task["conversationId"]
    assert sorted(checkpoint.names) == sorted(names)
    wait_until(lambda: not left())


def test_a_pod_has_its_booking_and_no_privilege_and_goes_when_cancelled(
    cluster, namespace, checkpoint, left, boss
):
    configure_pool(boss, cluster, namespace).up()
    look = "echo user-$(id -u); test -e /var/run/secrets/kubernetes.io || echo no-account-$((6*7))"
    id = boss.shell(f"{look}; {checkpoint.command('it')}", *SMALL, "--memory-limit", "400MiB")
    wait_until(lambda: checkpoint.calls)

    [job] = left("jobs")
    [runner] = job["spec"]["template"]["spec"]["containers"]
    assert job["spec"]["backoffLimit"] == 0
    # Each with 256 MiB for the runner itself.
    assert runner["resources"] == {"requests": {"memory": "556Mi"}, "limits": {"memory": "656Mi"}}
    assert hits(boss, "user-10001") and hits(boss, "no-account-42")

    boss("cancel", id)
    boss.wait_for(id, state="TASK_STATE_CANCELLED")
    wait_until(lambda: not left())


def test_a_pod_that_is_deleted_by_hand_ends_its_task(cluster, namespace, checkpoint, left, boss):
    configure_pool(boss, cluster, namespace).up()
    id = boss.shell(f"echo so-far-$((6 * 7)); {checkpoint.command('it')}", *SMALL)
    wait_until(lambda: checkpoint.calls)

    cluster.kubectl("delete", "pods", "--all", "--namespace", namespace)

    task = boss.wait_for(id, state=FAILED)
    assert "deleted" in task["endReason"]
    assert hits(boss, "so-far-42")
    wait_until(lambda: not left())
    assert checkpoint.names == ["it"]


def test_a_task_that_runs_out_of_memory_says_so(cluster, namespace, left, boss):
    configure_pool(boss, cluster, namespace).up()

    id = boss.shell("python3 -c 'b\"x\" * 2**30'", *SMALL, "--memory-limit", "300MiB")

    assert boss.wait_for(id, state=FAILED)["failureCode"] == "FAILURE_CODE_OUT_OF_MEMORY"
    wait_until(lambda: not left())


def test_an_agents_commit_comes_back(cluster, namespace, left, boss):
    agent = f'[agents.claude]\ncommand = ["python3", "{SUPPORT}/scripted_agent.py"]'
    script = "run hostname >made; git add made; git commit -m 'Work in a pod'"

    commit_in_a_pod(cluster, namespace, boss, agent, script)

    wait_until(lambda: not left())


# Its scope puts it before `cluster`, on whose network nothing can be downloaded.
@pytest.fixture(scope="module")
def full_image(shared_cluster):
    archive = shared_cluster.folder / "agents.tar"
    cluster_images.build_with_agents(archive)
    return archive


def test_the_full_image_has_four_agents_and_claude_commits_in_it(
    full_image, cluster, namespace, boss
):
    cluster.load(full_image)
    model = "import sys; sys.path[0] = '/opt'; from tests.support.mock_model import main; main()"
    agent = f"""
        [agents.claude]
        command = {json.dumps(["python3", "-c", model, str(PORT), "/tmp", "claude-agent-acp"])}
        env.ANTHROPIC_BASE_URL = "{MODEL_URL}"
        env.CLAUDE_CODE_OAUTH_TOKEN = "{DUMMY_KEY}"
        env.CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
    """
    prompt = "RUN: hostname >made; git add made; git commit -m 'Work in a pod'"

    commit_in_a_pod(
        cluster, namespace, boss, agent, prompt, image=cluster_images.RUNNER_WITH_AGENTS
    )

    others = "codex-acp --version && gemini --version && opencode --version"
    boss("wait", boss.shell(others, "--machine", POOL, "--memory", "1GiB"))


def commit_in_a_pod(cluster, namespace, boss, agent, prompt, **settings):
    boss.environment |= ISOLATED
    make_repository(boss.work)
    template = with_support(cluster, namespace)
    configure_pool(boss, cluster, namespace, agent, template=template, **settings).up()

    id = boss("run", "-a", "claude", "--access", "full", "--machine", POOL, prompt).stdout.strip()
    boss("wait", id)

    branch = boss.task(id)["branch"]
    wait_until(
        lambda: git(boss.work, "log", "-1", "--format=%s", branch, check=False) == "Work in a pod"
    )
    boss("merge", id)
    assert (boss.work / "made").read_text().startswith("shiftboss-")  # The pod's name.
