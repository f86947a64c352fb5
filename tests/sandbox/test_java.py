"""Maven finds the sandbox's proxy, and the user's mirror, but not the mirror's password."""

import shutil

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2
from tests.support.repositories import write

SETTINGS = """<?xml version="1.0" encoding="GBK"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
<servers><server><id>own</id><password>dummy-password</password></server></servers>
<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://mirror.test/</url></mirror></mirrors>
</settings>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mvn"), reason="needs mvn")
async def test_maven_asks_the_proxy_for_the_users_mirror(unstarted):
    stack = unstarted
    write(stack.user_home, {".m2/settings.xml": SETTINGS})
    stack.environment["PATH"] = "/usr/bin:/bin"
    await stack.start()

    command = (
        "cat ~/.m2/settings.xml; MAVEN_OPTS=-Duser.home=$HOME mvn -q -B org.example:plugin:1:goal"
    )
    task = await stack.run(command, sandbox=sandbox_pb2.SANDBOX_MODE_ON)

    assert [blocked.target for blocked in task.blocked] == ["mirror.test"]
    assert "dummy-password" not in await stack.output(task)
