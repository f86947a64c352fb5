"""Signed landings, with real ssh-keygen and gpg, and keys that are made for the test."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from shiftboss_runner.repo_ops.merges import signing
from tests.support.checks import refused, require_program
from tests.support.repositories import commit, files_at, git

slow = pytest.mark.slow


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def sign_with(stack, tmp_path):
    """Sets the repository up to sign. Any prompt for a passphrase makes the file `asked`."""
    prompt = script(tmp_path / "prompt", f"touch {tmp_path}/asked; exit 1")
    # The path of gpg's socket must be short.
    with tempfile.TemporaryDirectory(prefix="gpg", dir="/tmp") as home:

        def sign_with(kind, passphrase=""):
            repo = stack.directory
            if kind == "ssh":
                keygen, key = require_program("ssh-keygen"), tmp_path / "key"
                subprocess.run([keygen, "-qt", "ed25519", "-N", passphrase, "-f", key], check=True)
                (tmp_path / "signers").write_text(f"* {(tmp_path / 'key.pub').read_text()}")
                git(repo, "config", "gpg.format", "ssh")
                git(repo, "config", "gpg.ssh.program", keygen)
                git(repo, "config", "gpg.ssh.allowedSignersFile", str(tmp_path / "signers"))
                git(repo, "config", "user.signingKey", str(key))
                stack.environment |= {"DISPLAY": ":99", "SSH_ASKPASS": prompt}
            else:
                gpg = script(
                    tmp_path / "gpg", f'exec {require_program("gpg")} --homedir {home} "$@"'
                )
                settings = f"pinentry-program {prompt}\ns2k-count 65536\n"
                Path(home, "gpg-agent.conf").write_text(settings)
                batch = ["-q", "--batch", "--pinentry-mode=loopback", f"--passphrase={passphrase}"]
                key = ["--quick-generate-key", "Ada <ada@example.com>", "ed25519"]
                subprocess.run([gpg, *batch, *key], check=True, capture_output=True)
                stop_agent()
                git(repo, "config", "gpg.program", gpg)
            git(repo, "config", "commit.gpgSign", "yes")

        def stop_agent():
            subprocess.run(
                [require_program("gpgconf"), "--homedir", home, "--kill", "all"], check=True
            )

        yield sign_with

        if (tmp_path / "gpg").exists():
            stop_agent()


@pytest.mark.parametrize("kind", ["ssh", pytest.param("gpg", marks=slow)])
async def test_every_new_commit_of_the_base_is_signed(stack, reviewer, sign_with, kind):
    repo = stack.make_repository()
    task = await reviewer.done("touch a; git add a; git commit -qm 'Add a'; touch b")
    before = commit(repo, {"later": "1"})
    sign_with(kind)

    await reviewer.merge(task)
    await reviewer.revert(task)

    assert git(repo, "log", "--format=%G?", f"{before}..main").split() == ["G"] * 3


@pytest.mark.parametrize("kind", ["ssh", pytest.param("gpg", marks=slow)])
async def test_a_locked_key_refuses_the_merge_without_a_prompt(
    stack, reviewer, sign_with, tmp_path, kind
):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    sign_with(kind, "a passphrase")

    with refused("FAILED_PRECONDITION", "could not sign", "unlock the key"):
        await reviewer.merge(task)

    assert (await stack.get(task)).merge.refusal_code == "SIGNING_FAILED"
    assert files_at(repo, "main") == {"README"} and not (tmp_path / "asked").exists()
    git(repo, "config", "commit.gpgsign", "false")
    await reviewer.merge(task)
    assert (repo / "own").exists()


async def test_a_signing_program_that_hangs_is_given_up_on(stack, reviewer, tmp_path, monkeypatch):
    monkeypatch.setattr(signing, "TIMEOUT_SECONDS", 0.1)
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    git(repo, "config", "gpg.program", script(tmp_path / "signer", "sleep 600"))
    git(repo, "config", "commit.gpgsign", "true")

    with refused("FAILED_PRECONDITION", "the signing program took over"):
        await reviewer.merge(task)

    assert files_at(repo, "main") == {"README"}
