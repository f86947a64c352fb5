"""Nothing in a worktree's environment leads to the checkout, and what set-up saw stays true."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss_cli.daemon.backups.contents import Walk
from shiftboss_common.git.run import Git
from shiftboss_common.text.units import MIB
from shiftboss_runner.host import environment, ports, worktree_files
from shiftboss_runner.repo_ops import pre_push
from shiftboss_runner.repos.supplied import copies
from shiftboss_runner.repos.work import Work
from tests.runner.merge_checks import CheckedProject
from tests.runner.scripts import begin
from tests.support import scripted_agent
from tests.support.python_projects import CHANGED, FILES, make_venv
from tests.support.repositories import add_hook, add_origin, branches, git, make_repository, write

WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}


class Project:
    """A checkout, a worktree with changed code, and another worktree of the user's."""

    def __init__(self, top):
        self.top, self.worktree = top, top / "worktrees/app/1"
        self.checkout = make_repository(top / "app", FILES)
        for path in (self.worktree, top / "side"):
            git(self.checkout, "worktree", "add", "-q", "--detach", str(path))
        write(self.worktree, CHANGED)
        (top / "link").symlink_to("app")

    def variables(self, inherited, *, worktree=None, **fields):
        worktree = str(self.worktree if worktree is None else worktree)
        task = task_pb2.Task(worktree=worktree, directory=str(self.top), **fields)
        assignment = Assignment(task=task, repository=str(self.checkout))
        inherited = {"HOME": str(self.top / "user"), "PATH": "/nowhere", **inherited}
        if worktree:
            environment.prepare(assignment, inherited)
        return environment.variables(assignment, inherited)

    def output(self, command, *folders):
        variables = self.variables({"PATH": ":".join(map(str, folders))})
        return subprocess.check_output(["/bin/sh", "-c", command], env=variables, text=True).strip()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def test_inherited_variables_lead_to_the_worktree_unless_the_task_is_in_place(project):
    rows = {
        "PATH": (
            "{t}/app/bin:bin:{t}/link/x/.bin:{t}/side/y:/z",
            "{w}/bin:bin:{w}/x/.bin:{w}/y:/z",
        ),
        "PYTHONPATH": ("/lib:{t}/app/src", "/lib:{w}/src"),
        "GOWORK": ("{t}/link/go.work", "{w}/go.work"),
        "CARGO_TARGET_DIR": ("{t}/app/target", "{w}/target"),
        "CFLAGS": ("-O2 -I{t}/app/include --x={t}/app", "-O2 -I{w}/include --x={w}"),
        "DATABASE_URL": ("sqlite:///{t}/app/dev.db", "sqlite:///{w}/dev.db"),
        "NEIGHBOUR": ("{t}/app-2/x https://host{t}/app", "{t}/app-2/x https://host{t}/app"),
        "CODEX_HOME": ("{t}/app/.codex", "{t}/app/.codex"),
        "UV_PROJECT_ENVIRONMENT": ("{t}/venvs/app", None),
        "VIRTUAL_ENV": ("{t}/app/.venv", None),
        "CONDA_PREFIX": ("{t}/envs/another", None),
        "DIRENV_DIFF": ("eJx", None),
    }
    places = {"t": project.top, "w": project.worktree}
    inherited = {name: given.format(**places) for name, (given, _) in rows.items()}

    found = project.variables(inherited)

    expected = {name: value and value.format(**places) for name, (_, value) in rows.items()}
    assert {name: found.get(name) for name in rows} == expected
    assert project.variables(inherited, worktree="").items() >= inherited.items()


def test_a_tasks_own_variables_are_kept_unless_they_choose_code(project):
    given = {"OUT": f"{project.checkout}/out", "NODE_PATH": f"{project.checkout}/lib"}

    found = project.variables({}, env=given)

    assert (found["OUT"], found["NODE_PATH"]) == (given["OUT"], f"{project.worktree}/lib")


def test_a_home_that_is_a_checkout_keeps_its_tools(project):
    home = project.checkout
    inherited = {"HOME": str(home), "PATH": f"{home}/src:{home}/.local/bin", "X": f"{home}/.cargo"}

    found = project.variables(inherited)

    assert found["PATH"] == f"{project.worktree}/src:{inherited['PATH']}"
    assert (found["HOME"], found["X"]) == (str(home), inherited["X"])


@pytest.mark.parametrize(
    ("place", "form"), [("app/.venv", "finder"), ("side/.venv", "pth"), ("venvs/a b", "link")]
)
def test_an_editable_install_imports_the_worktrees_code(project, place, form):
    venv = make_venv(project.top / place, project.top / "link", form)

    printed = project.output("python -c 'import dependency, shop; shop.main()'", venv / "bin")

    assert printed == "newer"


def test_a_task_that_a_task_queues_gets_the_venv_with_its_own_code(project):
    venv = make_venv(project.checkout / ".venv", project.checkout)
    first = project.variables({"PATH": f"{venv}/bin"}, worktree=project.top / "side")

    assert project.output("shop", first["PATH"]) == "newer"


def test_a_version_managers_python_imports_the_worktrees_code(project):
    venv, shims = make_venv(project.top / "versions/3", project.checkout), project.top / "shims"
    for name in ("python3", "shop"):
        write(shims, {name: f'#!/bin/sh\nexec {venv}/bin/{name} "$@"\n'})
        (shims / name).chmod(0o755)

    assert project.output("shop", shims) == "newer"


def _add_prefix_script(folder, name, python):
    write(folder, {name: f"#!{python}\nimport sys\nprint(sys.prefix)\n"})
    (folder / name).chmod(0o755)


@pytest.mark.parametrize("between", [[], ["managed"]])
def test_a_pip_behind_pythons_that_have_none_installs_into_an_overlay(project, between):
    venv = make_venv(project.checkout / ".venv", project.checkout)
    folders = [project.top / name / "bin" for name in (*between, "global")]
    for folder in folders:
        # A Python whose own folder is elsewhere, as behind a version manager's shim.
        real = folder.parent.with_suffix(".real")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", real], check=True)
        write(folder, {"python3": f'#!/bin/sh\nexec {real}/bin/python3 "$@"\n'})
        (folder / "python3").chmod(0o755)
    for folder in (real / "bin", folders[-1]):
        _add_prefix_script(folder, "pip", real / "bin/python3")

    prefix = project.output("pip", venv / "bin", *folders)

    assert Path(prefix).parent == worktree_files.folder(project.worktree)


def test_a_manager_of_other_environments_runs_in_its_own(project):
    base, links = make_venv(project.top / "miniforge", project.checkout), project.top / "links"
    names = ("conda", "conda-env", "mamba", "pipx")
    links.mkdir()
    for name in names:
        _add_prefix_script(base / "bin", name, base / "bin/python")
        (links / name).symlink_to(base / "bin" / name)

    for folder in (base / "bin", links):
        assert project.output(";".join(names), folder).split() == [str(base)] * len(names)


async def test_the_untracked_files_that_variables_name_are_copied(project):
    checkout, worktree = project.checkout, project.worktree
    names = ("deploy_key", "kube/config", "large", "tool", "app.jar", "out", "node_modules/ca.pem")
    write(checkout, dict.fromkeys(names, "mine"))
    write(project.top / "side", {"ca.pem": "side's"})
    (checkout / "deploy_key").chmod(0o600)
    (checkout / "tool").chmod(0o755)
    os.truncate(checkout / "large", 100 * MIB)
    (worktree / "backend.py").unlink()
    given = {"OUT": f"{checkout}/out"}
    inherited = {
        "GIT_SSH_COMMAND": f"ssh -i {checkout}/deploy_key",
        "KUBECONFIG": f"/nowhere:{project.top}/link/kube/config",
        "SSL_CERT_FILE": f"{project.top}/side/ca.pem",
        "CLASSPATH": f"{checkout}/app.jar",
        "OTHERS": ":".join(
            f"{checkout}/{name}" for name in ("large", "tool", "backend.py", "node_modules/ca.pem")
        ),
    }
    work = Work(task_pb2.Task(worktree=str(worktree), env=given), checkout)

    await copies.copy_in(Git(checkout, inherited | given), work, [])

    assert copies.copied(worktree) == {"deploy_key", "kube/config", "ca.pem"}
    assert Path(project.variables(inherited)["SSL_CERT_FILE"]).read_text() == "side's"
    assert (worktree / "deploy_key").stat().st_mode & 0o777 == 0o600


def test_programs_that_are_linked_from_elsewhere_run_the_worktrees_code(project):
    tools, venv = project.top / "tools", make_venv(project.top / "pipx/shop", project.checkout)
    for folder, text in ((project.checkout, "old"), (project.worktree, "newer")):
        write(folder, {"script": f"#!/bin/sh\necho {text}\n"})
        (folder / "script").chmod(0o755)
    tools.mkdir()
    (tools / "script").symlink_to(project.checkout / "script")
    (tools / "shop").symlink_to(venv / "bin/shop")

    assert project.output("script; shop", tools).split() == ["newer", "newer"]


@pytest.mark.slow
async def test_an_agent_in_the_checkout_starts_and_a_missing_tool_names_the_way_out(stack):
    repo = stack.make_repository({".gitignore": "node_modules\n"})
    tools = repo / "node_modules/.bin"
    start = " ".join(scripted_agent.command())
    files = {"agent": f"#!/usr/bin/env node\nexec {start}\n", "lint": "#!/bin/sh\n"}
    write(tools, files)
    for name in files:
        (tools / name).chmod(0o755)
    (tools / "node").symlink_to(shutil.which("sh"))
    stack.agents["scripted"] = {"command": ["agent"]}
    await stack.restart("runner")

    fields = {"check": "lint", "max_check_retries": 0, "submitter_path": f"{tools}:{stack.bin}"}
    task = await stack.ended(await begin(stack, "say done", **fields))

    assert task.failure_code == task_pb2.FAILURE_CODE_CHECK_FAILED
    assert str(tools) in task.end_reason and "`shiftboss init`" in task.end_reason


def _project_that_writes_its_port(stack, log):
    settings = {
        "set_up": f"echo $SHIFTBOSS_PORT >.env; echo set-up >>{log}",
        "check": 'test "$(cat .env)" = "$SHIFTBOSS_PORT"',
        "teardown": f'test "$(cat .env)" = "$SHIFTBOSS_PORT" && echo teardown >>{log}',
    }
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    return stack.make_repository({".shiftboss.toml": text, ".gitignore": ".env\n"})


async def _run_again(stack, task):
    await stack.send(task, "say more")
    task = await stack.ended(task)
    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason


async def test_a_worktree_keeps_its_ports_until_its_teardown(stack, reviewer, tmp_path):
    _project_that_writes_its_port(stack, log := tmp_path / "log")
    task = await stack.ended(await begin(stack, "edit a a"))
    worktree = Path(task.worktree)

    await stack.restart("runner")
    with socket.create_server(("127.0.0.1", int((worktree / ".env").read_text()))):
        await _run_again(stack, task)
    await reviewer.archive(task)

    assert log.read_text().split() == ["set-up", "teardown"]
    assert not list(worktree.parent.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["another run has them", "they are not on record"])
async def test_set_up_runs_again_if_the_ports_cannot_be_kept(stack, tmp_path, cause):
    _project_that_writes_its_port(stack, log := tmp_path / "log")
    task = await stack.ended(await begin(stack, "edit a a"))
    if cause == "another run has them":
        stack.runner._context.port_ranges.hold(ports.recorded(Path(task.worktree)))
    else:
        shutil.rmtree(worktree_files.folder(Path(task.worktree)))

    await _run_again(stack, task)

    assert log.read_text().split() == ["set-up", "set-up"]


def test_a_backup_has_a_worktrees_ports_and_no_overlay(project):
    project.variables({"PATH": f"{make_venv(project.top / 'venv', project.checkout)}/bin"})
    ports.record(project.worktree, 21_000)
    taken = []

    Walk(lambda name, *_: taken.append(str(name))).folder(
        project.top / "worktrees", PurePosixPath("worktrees")
    )

    assert [name for name in taken if ".environment/" in name] == [
        "worktrees/app/1.environment/port"
    ]


def test_a_worktrees_ports_go_to_another_run_only_if_no_others_are_left():
    ranges = ports.Ports(range(21_000, 21_030))
    ranges.reserved = {21_000, 21_020}

    taken = list(iter(ranges.take, 0))

    assert taken[0] == 21_010 and len(taken) == 3


@pytest.mark.slow
async def test_the_merge_queues_checks_keep_the_ports_and_path_of_their_set_up(
    stack, reviewer, tmp_path
):
    checked = CheckedProject(stack, reviewer, tmp_path / "journal")
    note = f'echo "$SHIFTBOSS_PORT $PATH" >>{tmp_path}/seen'
    checked.configure(set_up=note, check=note)

    for name in ("a", "b"):
        await checked.land(f"touch {name}", submitter_path=f"{stack.bin}:/{name}")

    assert checked.steps().count("check") == 2
    [seen] = set((tmp_path / "seen").read_text().splitlines())
    assert seen == f"{ports.recorded(*checked.worktrees())} {stack.bin}:/a"


def _holding(mebibytes, then):
    return f"{sys.executable} -c 'import time; held = b\"x\" * {mebibytes * MIB}; {then}'"


@pytest.mark.parametrize("command", ["set_up", "check"])
async def test_the_peak_has_the_set_up_and_the_check_with_the_waiting_agent(stack, command):
    settings = f"{command} = {json.dumps(_holding(100, 'pass'))}"
    stack.make_repository({".shiftboss.toml": settings})
    server = _holding(60, 'open("up", "w"); time.sleep(600)')

    task = await stack.ended(await begin(stack, f"run {server} >/dev/null 2>&1 &", "wait up"))

    least, most = (160, 220) if command == "check" else (100, 160)
    assert least * MIB <= task.peak_memory_bytes < most * MIB


async def test_a_push_with_a_hook_keeps_the_users_ssh_command(stack, reviewer, tmp_path):
    repo = stack.make_repository({".gitignore": "ssh\n"})
    origin = add_origin(repo, tmp_path / "origin.git")
    git(repo, "remote", "set-url", "origin", f"forge:{origin}")
    write(repo, {"ssh": '#!/bin/sh\nexec /bin/sh -c "$2"\n'})  # It stays on this machine.
    (repo / "ssh").chmod(0o755)
    add_hook(repo, "pre-push", "true")
    task = await reviewer.done("touch new.txt")
    inherited = {"GIT_SSH_COMMAND": f"{repo}/ssh", "GIT_SSH_VARIANT": "simple"}
    repos = stack.runner._context.repos
    repos.inherited = {**repos.inherited, **inherited}

    await pre_push.push(repos, Work(task, repo))

    assert task.branch in branches(origin)
