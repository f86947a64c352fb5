"""Each real agent reports a command and its output in a way of its own."""

import pytest

from shiftboss_common.text.masking import MASK
from tests.support.real_agents import ADD

SECRET = "qz7hv3xk9wq2mj5r"


@pytest.mark.slow
@pytest.mark.timeout(240)
@pytest.mark.parametrize("agent", ADD)
def test_a_secret_is_masked_in_what_is_stored_of(boss, agent):
    ADD[agent](boss)
    boss.up()
    boss.environment["DEPLOY"] = SECRET
    script = f'RUN: printf "it is %s\\n" {SECRET} > used; cat used\nSAY: I used {SECRET}.'

    id = boss("run", "-a", agent, "--access", "full", "--env", "DEPLOY", script).stdout.strip()
    boss("wait", id)

    assert (boss.work / "used").read_text() == f"it is {SECRET}\n"
    assert boss.task(id)["lastMessage"] == f"I used {MASK}."
    assert f"it is {MASK}" in boss("logs", id).stdout
    assert SECRET not in boss("logs", id, "--json").stdout
    assert SECRET.encode() not in b"".join(path.read_bytes() for path in boss.home.glob("chat.db*"))
