"""The table of repositories, and the push of `pr`, with the task in a sandbox."""

import http.server
import importlib
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss_runner.sandbox import bubblewrap
from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.repositories import shapes_hooks, test_shapes
from tests.repositories.shapes import Life
from tests.support.checks import require
from tests.support.fake_gh import FakeGh
from tests.support.instance import Instance
from tests.support.repositories import add_hook, add_origin, branches

pytestmark = pytest.mark.slow

# A sandbox has no key to sign with, and cannot fetch from a folder beside the project.
OTHER_SCRIPTS = {"conditional and relative settings": shapes_hooks.commits()}
SHAPES = [
    replace(shape, script=OTHER_SCRIPTS.get(shape.name, shape.script))
    for module in sorted(Path(test_shapes.__file__).parent.glob("shapes_*.py"))
    for shape in importlib.import_module(f"tests.repositories.{module.stem}").SHAPES
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    instance = Instance(tmp_path_factory.mktemp("sandboxed"), sandboxed=True)
    try:
        yield Fleet(instance)
    finally:
        instance.close()
    assert "Traceback" not in instance.logs(), instance.logs()


@pytest.fixture
def life(fleet, tmp_path):
    checkout = fleet.enter(tmp_path / "it's an app", {"test.sh": "true\n"})
    FakeGh(fleet.boss.bin, add_origin(checkout, tmp_path / "origin.git"))
    return Life(fleet, tmp_path, checkout, {})


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_the_tasks_work_lands_whole_and_alone(fleet, tmp_path, shape):
    def arrange(life):
        shape.arrange(life)
        fleet.boss.work = life.checkout
        if (package := life.folder / "husky").exists():  # npm links it, and changes its mode.
            fleet.boss("project", "allow", "--write", str(package))
        if "checks.log" in shape.settings.get("check", ""):
            (log := life.checkout / "checks.log").touch()
            fleet.boss("project", "allow", "--write", str(log))

    sandboxed = replace(shape, arrange=arrange, fields={**shape.fields, "sandbox": SANDBOX_MODE_ON})
    test_shapes.test_the_tasks_work_lands_whole_and_alone(fleet, tmp_path, sandboxed)


@pytest.mark.parametrize("sandbox", [SANDBOX_MODE_ON, SANDBOX_MODE_OFF], ids=["within", "without"])
def test_the_pre_push_hook_runs_the_tasks_code_in_its_sandbox(fleet, life, sandbox):
    hook = 'read -r _ commit _; test "$commit" = "$(git rev-parse HEAD)" && sh test.sh'
    add_hook(life.checkout, "pre-push", hook)
    mark = life.checkout / "mark"
    task = fleet.succeeded(fleet.queue(f'edit test.sh touch "{mark}"; true', sandbox=sandbox))

    fleet.boss("pr", task.id)

    assert task.branch in branches(life.folder / "origin.git")
    assert mark.exists() == (sandbox == SANDBOX_MODE_OFF)


def test_a_task_cannot_remove_the_users_pre_push_hook(fleet, life):
    add_hook(life.checkout, "pre-push", "echo A secret was found; exit 3")
    script = 'run echo true > "$(git rev-parse --git-path hooks/pre-push)"; echo work > new.txt'
    task = fleet.succeeded(fleet.queue(script, sandbox=SANDBOX_MODE_ON))

    refusal = " ".join(fleet.boss("pr", task.id, status=1).stderr.split())

    assert "exited with 3" in refusal and "A secret was found" in refusal
    assert branches(life.folder / "origin.git") == {"main"}


def test_large_files_are_uploaded(fleet, life):
    shapes_hooks.large_files(life)
    script = "run cat old.bin old.bin > new.bin && git add -A && git commit -qm Large"
    task = fleet.succeeded(fleet.queue(script, sandbox=SANDBOX_MODE_ON))

    fleet.boss("pr", task.id)

    objects = (life.folder / "origin.git/lfs/objects").rglob("*")
    assert "old\nold\n" in [path.read_text() for path in objects if path.is_file()]


@pytest.fixture
def stranger():
    """A server that records the paths it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.paths.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("sandbox", [SANDBOX_MODE_ON, SANDBOX_MODE_OFF], ids=["within", "without"])
def test_large_files_come_from_the_users_server_alone(fleet, life, stranger, sandbox):
    shapes_hooks.large_files(life)
    shapes_hooks.as_user(life, "git push -q origin main")
    url = f"http://127.0.0.1:{stranger.server_port}"
    first = fleet.queue(f"run git config -f .lfsconfig lfs.url {url}", sandbox=sandbox)
    fleet.succeeded(first)
    shutil.rmtree(life.checkout / ".git/lfs/objects")

    second = fleet.queue("run cat old.bin > seen", after=[first], sandbox=sandbox)
    task = fleet.until(second, lambda task: task.HasField("end_time"))

    assert bool(stranger.paths) == (sandbox == SANDBOX_MODE_OFF)
    if sandbox == SANDBOX_MODE_ON:
        assert Path(task.worktree, "seen").read_text() == "old\n"
