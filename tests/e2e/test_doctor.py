"""`shiftboss doctor`, with stand-in agents in a scratch HOME and PATH."""

import json
import signal

import pytest

from shiftboss_common.processes import signals
from tests.runner.test_plain_agents import COMMAND as PLAIN_AGENT
from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.real_agents import ADD

KEY = "dummy-secret-key"


def checkup(boss, *options, status):
    done = boss("doctor", "--json", *options, status=status)
    assert KEY not in done.stdout + done.stderr
    return {
        (found["subject"], found["check"]): found for found in json.loads(done.stdout)["checks"]
    }


def agent(name, command, more=""):
    return f"[agents.{name}]\ncommand = {json.dumps(command)}\n{more}\n"


def test_each_fault_comes_with_what_mends_it(boss):
    (boss.bin / "git").unlink()
    boss.configure(load="min_free_disk = '1000TiB'")

    done = boss("doctor", status=1)

    mends = done.stdout.partition("To mend the faults:\n")[2].splitlines()
    assert [line.split(":")[0].strip() for line in mends] == ["agents", "git", "disk"]
    assert all("`" in line for line in mends)


@pytest.mark.slow
def test_a_broken_config_is_one_fault_among_the_other_checks(boss):
    boss.configure("[agent.mine]")

    found = checkup(boss, status=1)

    assert 'did you mean "agents"' in found["config.toml", "valid"]["detail"]
    assert found["git", "installed"]["state"] == "ok"


@pytest.mark.slow
def test_one_agent_is_enough_and_git_says_who_commits(boss):
    boss.configure(agent("mine", scripted_agent.command()))
    boss.environment |= {"GIT_AUTHOR_NAME": "Ada", "GIT_AUTHOR_EMAIL": "ada@example.com"}

    found = checkup(boss, status=0)

    states = [found["mine", check]["state"] for check in ("installed", "starts", "log-in")]
    assert states == ["ok", "ok", "unknown"]
    assert found["codex", "installed"]["state"] == "note"
    assert found["git", "identity"]["detail"] == "Ada <ada@example.com>"


def test_a_whole_task_runs_and_an_agent_with_unknown_modes_is_pointed_out(boss):
    boss.configure(agent("mine", [*PLAIN_AGENT, "--modes=wild,tame"]))

    found = checkup(boss, status=0)

    assert found["shiftboss", "whole task"]["state"] == found["sqlite", "usable"]["state"] == "ok"
    assert "only with --access full" in found["mine", "access"]["detail"]
    assert not list(boss.home.glob("*.db"))


@pytest.mark.slow
def test_an_agent_that_speaks_another_version_of_the_protocol_is_a_fault(boss):
    boss.configure(agent("mine", [*PLAIN_AGENT, "--protocol=2"]))

    found = checkup(boss, status=1)["mine", "starts"]

    assert found["detail"].startswith("it speaks version 2 of the Agent Client Protocol")
    assert found["fix"].startswith("update Shiftboss")


@pytest.mark.slow
def test_a_dependency_that_breaks_every_turn_is_a_fault_with_its_cause(boss, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if sys.orig_argv[-3:] == ['serve', 'runner', '--json']:\n"
        "    from acp import schema\n"
        "    del schema.PromptResponse\n"
    )
    boss.environment["PYTHONPATH"] = str(tmp_path)
    boss.configure(agent("mine", scripted_agent.command()))

    found = checkup(boss, status=1)["shiftboss", "whole task"]

    assert found["state"] == "fault" and "no attribute 'PromptResponse'" in found["detail"]


@pytest.mark.parametrize("version", ["2.35.1", "2.37.1 (Apple Git-137.1)", "1.99.0"])
def test_a_git_that_cannot_merge_is_a_fault(boss, version):
    (boss.bin / "git").unlink()
    (boss.bin / "git").write_text(f"#!/bin/sh\necho 'git version {version}'\n")
    (boss.bin / "git").chmod(0o755)

    found = checkup(boss, status=1)["git", "installed"]

    assert found["state"] == "fault" and "merging needs 2.38 or later" in found["detail"]


@pytest.mark.slow
def test_agents_that_cannot_work_are_told_apart(boss):
    boss.environment["OPENAI_API_KEY"] = KEY
    (boss.bin / "garbled").write_bytes(b"\0\1")
    (boss.bin / "garbled").chmod(0o755)
    leaks = ["sh", "-c", 'echo "Error: bad key $OPENAI_API_KEY" >&2; echo "at main" >&2']
    boss.configure(
        agent("codex", scripted_agent.command("--logged-out"))
        + agent("leaks", leaks, "pass_api_key = true")
        + agent("garbled", ["garbled"])
        + agent("absent", ["absent"])
    )

    found = checkup(boss, status=1)

    assert "`codex login`, or let it bill OPENAI_API_KEY" in found["codex", "log-in"]["fix"]
    assert found["leaks", "starts"]["detail"].endswith("answered: Error: bad key [hidden]")
    assert "Exec format error" in found["garbled", "starts"]["detail"]
    assert found["absent", "installed"]["state"] == "fault"


@pytest.mark.parametrize("end", ["timeout", "signal"])
@pytest.mark.slow
def test_an_agent_that_hangs_leaves_no_process(boss, end):
    started = boss.work / "started"
    boss.configure(
        agent("hangs", ["sh", "-c", f"(setsid sleep 600 &); touch {started}; sleep 600"])
    )

    if end == "timeout":
        found = checkup(boss, "--timeout", "1s", status=1)
        assert "did not answer within 1s" in found["hangs", "starts"]["detail"]
    else:
        # As a script's background job, which starts with SIGINT ignored.
        boss.launch_through(["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"])
        doctor = boss.background("doctor", "--timeout", "1h")
        wait_until(started.exists)
        signals.send(doctor, signal.SIGTERM)
        assert doctor.wait() == 1

    assert boss.processes() == []


@pytest.mark.slow
def test_while_up_it_goes_by_the_runners_environment_and_shows_held_accounts(boss):
    boss.configure(agent("codex", scripted_agent.command("--logged-out"), "pass_api_key = true"))
    boss.up()
    id = boss("run", "-a", "codex", "say hello").stdout.strip()
    boss.wait_for(id, waitCode="WAIT_CODE_LOG_IN")
    boss.environment["OPENAI_API_KEY"] = KEY

    found = checkup(boss, status=1)

    assert found["codex", "log-in"]["state"] == found["codex", "account"]["state"] == "fault"
    assert "`shiftboss account resume codex`" in found["codex", "account"]["fix"]
    boss("down")
    assert (
        checkup(boss, status=0)["codex", "log-in"]["detail"] == "an API key pays (OPENAI_API_KEY)"
    )


@pytest.mark.slow
def test_the_four_real_agents_say_what_pays(boss):
    for add in ADD.values():
        add(boss)

    found = checkup(boss, status=0)

    assert [found[name, "starts"]["state"] for name in ADD] == ["ok"] * 4
    assert [found[name, "log-in"]["detail"].split(" (")[0].split(":")[0] for name in ADD] == [
        "a log-in pays",
        "an API key pays",
        "an API key pays",
        "cannot tell",
    ]
    assert boss.processes() == []
