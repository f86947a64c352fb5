"""Loading a pool's kubeconfig."""

import pytest

from shiftboss_common.errors import ShiftbossError
from shiftboss_scheduler.kubernetes.kubeconfigs import load_kubeconfig
from shiftboss_scheduler.kubernetes.settings import PoolSettings

KUBECONFIG = """\
current-context: work
clusters: [{name: farm, cluster: {server: "https://127.0.0.1:6443"}}]
contexts: [{name: work, context: {cluster: farm, user: zoë}}]
users: [{name: zoë, user: {token: hunter2}}]
"""
NAMED = PoolSettings(kubeconfig="config", namespace="runs", image="runner:1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_may_be_saved_as_windows_does(tmp_path, encoding):
    (tmp_path / "config").write_text(KUBECONFIG, encoding, newline="\r\n")

    chosen = load_kubeconfig(NAMED, tmp_path, {})

    assert (chosen.context.user, chosen.user.token) == ("zoë", "hunter2")
    assert chosen.abs_file("ca.crt") == tmp_path / "ca.crt"


@pytest.mark.parametrize("first", ["", "kind: Config\nclusters: null\ncontexts: null\nusers: null"])
def test_an_empty_kubeconfig_in_a_list_is_passed_over(tmp_path, first):
    (tmp_path / "first").write_text(first)
    (tmp_path / "second").write_text(KUBECONFIG, "utf-8")
    settings = PoolSettings(context="work", namespace="runs", image="runner:1")

    chosen = load_kubeconfig(settings, tmp_path, {"KUBECONFIG": "first:gone:second"})

    assert chosen.cluster.server == "https://127.0.0.1:6443"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "is missing"),
        ("", "has no current context"),
        ("hunter2", "as kubectl writes them"),
        (KUBECONFIG.replace("users:", "\tusers:"), "mend line 4"),
        (KUBECONFIG.replace("hunter2", "[hunter2]"), "as kubectl writes them"),
        (KUBECONFIG.replace("user: zoë", "user: ada"), "lacks its cluster or its user"),
        (KUBECONFIG.replace("context: work", "context: [wrok]"), "has no context"),
    ],
)
def test_a_wrong_kubeconfig_is_named_without_its_values(tmp_path, text, words):
    if text is not None:
        (tmp_path / "config").write_text(text, "utf-8")

    with pytest.raises(ShiftbossError) as refusal:
        load_kubeconfig(NAMED, tmp_path, {})

    assert words in str(refusal.value) and str(tmp_path / "config") in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
