"""A misconfigured pool is reported without leaking a secret, and other machines keep working."""

import re

from tests.support.checks import wait_until
from tests.support.cluster_pool import POOL, configure_pool

SECRET = "hunter2-hunter2"


def with_token(cluster, boss, token):
    text = re.sub(r'token: "?[\w.-]+"?', f'token: "{token}"', cluster.kubeconfig.read_text())
    (boss.home / "way").write_text(text)
    return str(boss.home / "way")


def complaint(boss):
    said = boss("doctor", "--json", status=1).stdout
    assert SECRET not in said
    return said


def test_doctor_names_each_fault(cluster, namespace, boss):
    cluster.kubectl("create", "serviceaccount", "weak", "-n", namespace)
    cluster.kubectl(
        "create", "role", "r", "--verb=list,watch", "--resource=jobs,pods", "-n", namespace
    )
    account = f"--serviceaccount={namespace}:weak"
    cluster.kubectl("create", "rolebinding", "r", "--role=r", account, "-n", namespace)
    weak = cluster.kubectl("create", "token", "weak", "-n", namespace).strip()

    configure_pool(boss, cluster, "nowhere")
    assert "There is no namespace nowhere" in complaint(boss)
    configure_pool(boss, cluster, namespace, kubeconfig=with_token(cluster, boss, SECRET))
    assert "does not accept the pool's log-in" in complaint(boss)
    configure_pool(boss, cluster, namespace, kubeconfig=with_token(cluster, boss, weak))
    assert "may not create or delete jobs, nor create secrets, nor list events" in complaint(boss)
    for spec, words in (
        ({"toleration": []}, "spec.template.spec.toleration"),
        ({"nodeSelector": {"key": f"{SECRET}!"}}, "spec.template.spec.nodeSelector: Invalid value"),
        ({"tolerations": SECRET}, "tolerations"),
    ):
        configure_pool(boss, cluster, namespace, template={"spec": spec})
        assert words in complaint(boss)

    configure_pool(boss, cluster, namespace)
    assert f"it can run Jobs in {namespace}" in boss("doctor", "--json", status=None).stdout


def test_a_fault_is_named_at_start_up_and_mending_it_needs_no_restart(cluster, namespace, boss):
    configure_pool(boss, cluster, f"{namespace}-2")

    boss("up", "-d", "--port", 0, "--http-port", 0)

    wait_until(lambda: "There is no namespace" in boss("machines").stderr)
    assert "There is no namespace" in boss.logs()
    held = boss.shell("true", "--machine", POOL)
    boss("wait", boss.shell("true"))
    assert "There is no namespace" in boss.task(held)["waitReason"]
    cluster.kubectl("create", "namespace", f"{namespace}-2")
    boss("wait", held)
