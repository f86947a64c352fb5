"""The sandbox for macOS, as far as Linux can show it. Seatbelt itself never runs here."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2, work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.sandbox import macos, readiness
from shiftboss_runner.sandbox.agents import claude
from shiftboss_runner.sandbox.agents.needs import Start
from shiftboss_runner.sandbox.macos import projection, srt, trial
from shiftboss_runner.sandbox.spec import Mount, Spec
from tests.sandbox import seatbelt, servers
from tests.sandbox.test_git import ON, WORKTREE, subjects, succeeded
from tests.support import programs, real_agents, repositories
from tests.support.checks import refused
from tests.support.repositories import commit, git

pytestmark = pytest.mark.slow

_for_seatbelt = srt.enforcing
EVERYDAY = """
echo one > one; git add -A; git commit -qm One
echo more >> one; git stash -q; git rebase -q other; git stash pop -q
mkdir inner; cd inner; git commit -qam Two
cd "$TMPDIR"; git init -q own
git -C own -c user.name=Me -c user.email=me@test commit -q --allow-empty -m Own
"""
# For each process of an instance. Its sandboxes share the loopback, where the proxy is.
AS_A_MAC = f"""
import functools, sys
sys.path.append({str(Path(__file__).parents[2])!r})
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.macos import srt, trial
from tests.sandbox import seatbelt
macos.is_here, trial.problem = lambda: True, lambda program: ""
srt.enforcing = functools.partial(seatbelt.on_linux, needsNetworkRestriction=False)
"""


@pytest.fixture
def program(unstarted, monkeypatch):
    """Makes the stack a Mac with srt installed."""
    monkeypatch.setattr(macos, "is_here", lambda: True)
    (unstarted.bin / "node").symlink_to(programs.installed("node"))
    installed = programs.installed("srt").parents[1]
    shutil.copytree(installed, unstarted.home.path / "adapters/node_modules", symlinks=True)
    return srt.program(unstarted.environment, unstarted.home)


@pytest.fixture
def specs(program, monkeypatch):
    """Has srt's sandbox for Linux enforce each `Spec`, and lists them."""
    found = []

    def enforcing(program, spec):
        found.append(spec)
        return seatbelt.on_linux(program, spec)

    monkeypatch.setattr(srt, "enforcing", enforcing)
    monkeypatch.setattr(trial, "problem", lambda program: "")  # It has tests of its own.
    return found


def test_the_trial_passes_only_where_the_sandbox_holds(program, monkeypatch):
    assert "does not start" in trial.problem(program)  # There is no sandbox-exec.

    monkeypatch.setattr(srt, "enforcing", lambda program, spec: [])
    assert trial.problem(program).count("a command in it can ") == 12

    monkeypatch.setattr(srt, "enforcing", seatbelt.on_linux)
    assert trial.problem(program) == ""


async def test_no_task_runs_where_the_trial_fails(unstarted, program, monkeypatch):
    monkeypatch.setattr(srt, "enforcing", lambda program, spec: [])
    await unstarted.start()

    with refused("FAILED_PRECONDITION", "can read a hidden file", "--no-sandbox"):
        await unstarted.run("true", sandbox=ON)


def test_setup_is_to_install_the_pinned_srt_in_place_of_another(unstarted, program):
    (program.package / "package.json").write_text(json.dumps({"version": "0.0.1"}))

    obstacle = readiness.find_obstacle(unstarted.environment, unstarted.home)

    assert "shiftboss setup --yes" in str(obstacle)
    assert {srt.PACKAGE, str(unstarted.home.path / "adapters")} <= set(obstacle.install)


async def test_no_probe_succeeds_from_an_agents_command_or_its_check(unstarted, specs, world):
    stack, project = unstarted, unstarted.directory
    scripts = {f"{place}.sh": world.script(place) for place in ("command", "check")}
    commit(project, {**scripts, ".shiftboss.toml": 'check = "bash check.sh"\n'})
    await stack.start()

    task = await stack.run(
        "run bash command.sh", "scripted", access=task_pb2.ACCESS_EDIT, unattended=True
    )

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, await stack.output(task)
    assert not world.succeeded("command", (await stack.items(task, "tool"))[0].tool.output)
    assert not world.succeeded("check", await stack.output(task))


@pytest.mark.parametrize("checkout", [WORKTREE, work_pb2.CHECKOUT_IN_PLACE])
async def test_git_works_and_the_profile_keeps_it_from_the_real_repository(
    unstarted, program, specs, checkout
):
    stack, project = unstarted, unstarted.make_repository({"README": "hello\n"})
    git(project, "switch", "-qc", "other")
    commit(project, {"other": "other\n"}, "Other")
    git(project, "switch", "-q", "main")
    await stack.start()

    task = await succeeded(stack, EVERYDAY, checkout=checkout)

    assert subjects(project, task.branch or "main") == ["Two", "One", "Other", "Begin"]
    spec, top = specs[0], Path(task.worktree or project)
    profile = seatbelt.Profile(_for_seatbelt(program, spec)[-1])
    home, temporary = (Path(projection.variables(spec)[name]) for name in ("HOME", "TMPDIR"))
    expected = {
        top / "file": "rw",
        top / ".gitmodules": "rw",
        home / "file": "rw",
        temporary / "file": "rw",
        project / "README": "r" if task.worktree else "rw",
        project / ".git/objects/ab/cd": "r",
        project / ".git/config": "",
        project / ".git/hooks/pre-commit": "",
        stack.user_home / ".ssh/id_ed25519": "",
        stack.home.path / "config.toml": "",
        "/usr/bin/env": "r",
        "/dev/null": "rw",
        "/dev/ttys001": "",
        "/tmp/claude/file": "",
    }
    operations = {"r": "file-read-data", "w": "file-write-data"}
    assert expected == {
        path: "".join(letter for letter, name in operations.items() if profile.allows(name, path))
        for path in expected
    }
    assert profile.allows("file-write-unlink", top / "file")
    for fixed in (top, top / ".git", home, temporary):
        assert not profile.allows("file-write-unlink", fixed)


def test_the_profile_closes_other_ports_sockets_processes_and_the_keychain(program, tmp_path):
    odd = tmp_path / 'a "b" [é]*\\'
    mounts = [Mount(Path("/tmp"), tmp_path / "own", writable=True), Mount.of(odd, writable=True)]
    spec = Spec(mounts, {}, (), local_ports=[5432], own_ports=[20000])
    expected = {
        ("network-outbound", "localhost:5432"): True,
        ("network-bind", "localhost:5432"): False,
        ("network-outbound", "localhost:20000"): True,
        ("network-inbound", "localhost:20000"): True,
        ("network-outbound", "localhost:20001"): False,
        ("network-outbound", "192.0.2.7:443"): False,
        ("network-outbound", tmp_path / "own/socket"): True,
        ("network-outbound", odd / "socket"): False,
        ("file-write-data", odd / "file"): True,
        ("mach-lookup", "com.apple.SecurityServer"): False,
        ("mach-lookup", "com.apple.trustd.agent"): False,
        ("process-info-pidinfo", "same-sandbox"): True,
    }

    text = srt.enforcing(program, spec)[-1]

    profile = seatbelt.Profile(text)
    assert {asked: profile.allows(*asked) for asked in expected} == expected
    assert "(deny process-info*)" in text


async def test_the_proxy_refuses_what_is_not_allowed(unstarted, program, specs, monkeypatch):
    def with_the_machines_loopback(program, spec):
        specs.append(spec)
        return seatbelt.on_linux(program, spec, needsNetworkRestriction=False)

    monkeypatch.setattr(srt, "enforcing", with_the_machines_loopback)
    stack = unstarted
    stack.make_repository()
    await stack.start()
    async with servers.web_server() as allowed, servers.web_server() as other:
        await servers.allow(stack, f"localhost:{allowed.port}")
        curl = f"{shutil.which('curl')} -s --noproxy '' http://localhost"

        task = await succeeded(stack, f"{curl}:{allowed.port}/; {curl}:{other.port}/")

    assert (len(allowed.requests), other.requests) == (1, [])
    assert [(one.kind, one.target) for one in task.blocked] == [
        (sandbox_pb2.BLOCKED_KIND_HOST, f"localhost:{other.port}")
    ]
    assert list(specs[0].local_ports[1:]) == [allowed.port]


def test_a_link_that_a_task_left_in_its_home_is_not_followed(tmp_path):
    user, own, cache, elsewhere = (tmp_path / n for n in ("user", "own", "cache", "elsewhere"))
    for folder in (own, cache, elsewhere):
        folder.mkdir()
    (own / ".cargo").symlink_to(elsewhere)
    mounts = [
        Mount(user, own, writable=True),
        Mount(user / ".cargo", own / ".cargo", writable=True),
        Mount(user / ".cargo/registry", cache, writable=True),
    ]

    projection.make_links(mounts)

    assert (own / ".cargo/registry").readlink() == cache
    assert not list(elsewhere.iterdir())
    assert [path for path, _, _ in projection.rules(Spec(mounts, {}, ()))] == [cache, own]


async def test_a_filter_runs_in_the_sandbox_when_the_runner_commits(unstarted, specs, tmp_path):
    project = unstarted.make_repository({".gitattributes": "*.txt filter=upper\n"})
    git(project, "config", "filter.upper.clean", f"touch {tmp_path}/outside 2>&-; tr a-z A-Z")
    await unstarted.start()

    task = await succeeded(unstarted, "echo quiet > a.txt", checkout=WORKTREE)

    assert git(project, "show", f"{task.branch}:a.txt") == "QUIET"
    assert not (tmp_path / "outside").exists()


def test_claude_is_refused_unless_it_has_a_log_in_outside_the_keychain(tmp_path, monkeypatch):
    monkeypatch.setattr(macos, "is_here", lambda: True)
    start = Start(["claude"], tmp_path, {}, tmp_path, tmp_path, [], "")
    token = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}

    with pytest.raises(FailedPrecondition, match="claude setup-token"):
        claude.needs(start)
    assert claude.needs(replace(start, variables=token)).grant.variables.items() >= token.items()


@pytest.mark.parametrize("agent", real_agents.ADD)
def test_a_real_agent_finds_its_state_its_model_and_git(boss, tmp_path, agent):
    boss.sandboxed = True
    boss.configure("[agents.gemini]\npass_api_key = true")
    repositories.make_repository(boss.work)
    repositories.write(tmp_path / "site", {"sitecustomize.py": AS_A_MAC})
    boss.environment["PYTHONPATH"] = str(tmp_path / "site")
    with real_agents.beside_the_model(boss):
        real_agents.ADD[agent](boss)
        for link in filter(Path.is_symlink, boss.bin.iterdir()):
            target = link.resolve()  # On Linux, srt hides a link on the way to a folder.
            link.unlink()
            link.symlink_to(target)
        installed, own = programs.installed("srt").parents[1], boss.home / "adapters/node_modules"
        shutil.copytree(installed, own, symlinks=True, dirs_exist_ok=True)
        boss.up()
        prompt = "RUN: echo $HOME > home; git add -A; git commit -qm First"

        id = boss("run", "-a", agent, "--unattended", prompt).stdout.strip()
        boss("wait", id)

        task = boss.task(id)
        boss.close()
    assert Path(task["worktree"], "home").read_text().endswith("/sandbox/home\n")
    assert "First" in subjects(boss.work, task["branch"])
