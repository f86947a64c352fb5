"""Generates the Go example's client from `shiftboss protos`, builds it, and runs it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.checks import require

EXAMPLE = Path(__file__).parents[2] / "examples" / "go"
DEBIANS_LIBRARIES = Path("/usr/share/gocode")
PACKAGES = (
    "golang-go protobuf-compiler libprotobuf-dev protoc-gen-go protoc-gen-go-grpc"
    " golang-google-grpc-dev golang-google-genproto-dev golang-github-golang-protobuf-1-5-dev"
)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_example_creates_follows_and_searches(boss, tmp_path):
    tools = ("go", "protoc", "protoc-gen-go", "protoc-gen-go-grpc")
    has_grpc = (DEBIANS_LIBRARIES / "src" / "google.golang.org" / "grpc").exists()
    require(has_grpc and all(shutil.which(t, path=os.defpath) for t in tools), PACKAGES)
    example = tmp_path / "go" / "src" / "example"
    shutil.copytree(EXAMPLE, example, ignore=shutil.ignore_patterns("protos", "gen"))
    boss.up()

    def run(*arguments, status=0, token=boss.token):
        variables = {
            "PATH": os.pathsep.join([str(boss.program.parent), os.defpath]),
            "GO111MODULE": "off",
            "CGO_ENABLED": "0",
            "GOPATH": os.pathsep.join([str(tmp_path / "go"), str(DEBIANS_LIBRARIES)]),
            "SHIFTBOSS_ADDRESS": boss.endpoints["grpc"],
            "SHIFTBOSS_TOKEN": token,
        }
        environment = boss.environment | variables
        done = subprocess.run(
            arguments, cwd=example, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    run("./generate.sh")
    run("go", "build", "./gen/...")
    run("go", "build", "-o", "client")
    printed = run("./client", 'echo "the answer is $((6 * 7))"', "IS 42").stdout.splitlines()

    assert printed[0] == "task 1: TASK_EVENT_KIND_CREATED"
    assert printed[-3:-1] == ["TASK_STATE_SUCCEEDED, with exit code 0", "matches: 1"]
    assert "the answer [is 42]" in printed[-1]
    assert "token" in run("./client", "true", "true", status=1, token="wrong").stderr
