"""Generates the example's client from `shiftboss protos`, type-checks it, and runs it."""

import os
import shutil
import subprocess

import pytest

from tests.support import programs
from tests.support.checks import require


@pytest.mark.slow
def test_the_example_creates_follows_and_searches(boss, tmp_path):
    try:
        node, packages = programs.installed("node"), programs.installed("typescript").parents[1]
    except programs.Unavailable as why:
        require(False, f"the example's packages: {why}")
    example = tmp_path / "example"
    made = shutil.ignore_patterns("node_modules", "protos", "gen", "dist")
    shutil.copytree(programs.TYPESCRIPT_EXAMPLE, example, ignore=made)
    (example / "node_modules").symlink_to(packages)
    boss.up()

    def npm(*arguments, status=0, token=boss.token):
        variables = {
            "PATH": os.pathsep.join([str(node.parent), str(boss.program.parent), os.defpath]),
            "SHIFTBOSS_ADDRESS": boss.endpoints["grpc"],
            "SHIFTBOSS_TOKEN": token,
        }
        done = subprocess.run(
            ["npm", "--silent", "--no-update-notifier", "run", *arguments],
            cwd=example,
            env=boss.environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    npm("generate")
    npm("build")
    printed = npm("start", "--", 'echo "the answer is $((6 * 7))"', "IS 42").stdout.splitlines()

    assert printed[0] == "task 1: CREATED"
    assert printed[-4:-1] == ["task 1: ENDED", "SUCCEEDED, with exit code 0", "matches: 1"]
    assert "the answer [is 42]" in printed[-1]
    assert "token" in npm("start", "--", "true", "true", status=1, token="wrong").stderr
