"""Pools that cannot be used. These tests need no cluster."""

import json

import pytest

from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_cli.daemon.serve.pools import check_pools
from shiftboss_common.errors import InvalidArgument
from tests.support.checks import wait_until
from tests.support.instance import free_ports

SECRET = "hunter2"
POOL = '[pools.farm]\nnamespace = "runs"\nimage = "runner"\n'


def kubeconfig(cluster=None, user=None, **parts):
    cluster = {"server": f"https://me:{SECRET}@127.0.0.1:{free_ports(1)[0]}", **(cluster or {})}
    whole = {
        "current-context": "work",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": SECRET}}],
        "contexts": [{"name": "work", "context": {"cluster": "c", "user": "u"}}],
    }
    return json.dumps(whole | parts)


def plugin(*command):
    version = "client.authentication.k8s.io/v1beta1"
    return {"exec": {"apiVersion": version, "command": command[0], "args": command[1:]}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda: None, "is missing"),
        (lambda: "", "has no current context"),
        (lambda: f"users: [{SECRET}", "mend line 1"),
        (lambda: kubeconfig(**{"current-context": "wrok"}), 'no context "wrok"; did you mean'),
        (lambda: kubeconfig(**{"current-context": None}), "has no current context"),
        (lambda: kubeconfig(users=[]), "lacks its cluster or its user"),
        (lambda: kubeconfig({"certificate-authority-data": SECRET}), "cannot be used"),
        (lambda: kubeconfig(user=plugin("sh", "-c", f"echo {SECRET} >&2; exit 1")), "log-in"),
        (lambda: kubeconfig(user=plugin("/no/such/plugin")), "log-in"),
        (kubeconfig, "does not answer"),
    ],
)
def test_a_wrong_kubeconfig_is_named_with_no_secret(home, text, words):
    home.config.write_text(f'{POOL}kubeconfig = "way"')
    if (content := text()) is not None:
        (home.path / "way").write_text(content)

    [finding] = check_pools(home, load_config(home), [])

    assert finding.state == "fault" and words in finding.detail
    assert SECRET not in finding.detail


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (POOL, "either in_cluster = true, or a context"),
        (f'{POOL}in_cluster = true\ncontext = "a"', "either in_cluster = true, or a context"),
        ('[pools.farm]\nin_cluster = true\nimage = "a"', "pools.farm.namespace is missing"),
        (f"{POOL}in_cluster = true\nspil = true", "did you mean"),
        (f"{POOL.replace('farm', 'My_Farm')}in_cluster = true", "small letters"),
        (f'[machine]\nname = "farm"\n{POOL}in_cluster = true', "this machine's name"),
    ],
)
def test_a_wrong_table_is_refused_in_words(home, text, words):
    home.config.write_text(text)

    with pytest.raises(InvalidArgument, match=words):
        load_config(home)


@pytest.mark.slow
def test_the_server_names_the_fault_and_the_other_machines_go_on(boss):
    boss.configure(f'{POOL}kubeconfig = "way"')

    boss.up()

    wait_until(lambda: "set listen" in boss("machines").stderr)
    held = boss.shell("true", "--machine", "farm")
    boss("wait", boss.shell("true"))
    assert "set listen" in boss.task(held)["waitReason"]
    assert "set listen" in boss.logs()


@pytest.mark.slow
def test_a_server_with_no_runner_of_its_own_is_not_told_to_start_one(boss):
    boss.configure(f'{POOL}kubeconfig = "way"')
    boss.serve("server")

    checks = json.loads(boss("doctor", "--json", status=1).stdout)["checks"]

    assert [found["subject"] for found in checks if found["state"] == "fault"] == ["farm"]
    assert "--machine" in boss.refusal("run", "-a", "codex", "fix it")
    assert "--machine" in boss.task(boss.shell("true"))["waitReason"]
