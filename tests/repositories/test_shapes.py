"""Takes each shape of repository through a task's whole life: run, check, diff, merge, teardown.

The shapes are the `SHAPES` of this folder's `shapes_*.py` modules.
"""

import importlib
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.repositories.shapes import Life
from tests.support.repositories import git, write

ROWS = [
    pytest.param(shape, id=shape.name, marks=[pytest.mark.slow] if shape.slow else [])
    for module in sorted(Path(__file__).parent.glob("shapes_*.py"))
    for shape in importlib.import_module(f"tests.repositories.{module.stem}").SHAPES
]


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.mark.parametrize("shape", ROWS)
def test_the_tasks_work_lands_whole_and_alone(fleet, tmp_path, shape):
    life = arranged(fleet, tmp_path, shape)

    life.task = fleet.succeeded(fleet.queue(*shape.script, **life.fields))
    shape.after_run(life)
    before = git(life.checkout, "rev-parse", "main")
    status = git(life.checkout, "status", "--porcelain")
    diff = fleet.boss("diff", life.task.id)
    merge = fleet.boss("merge", life.task.id)
    life.diff, life.merge = diff.stdout + diff.stderr, merge.stdout + merge.stderr
    fleet.torn_down(life.task.id)

    assert set(re.findall("^diff --git a/.* b/(.*)$", diff.stdout, re.M)) == set(shape.lands)
    touched = git(life.checkout, "log", "--format=", "--name-only", "-m", f"{before}..main")
    assert set(filter(None, touched.splitlines())) == set(shape.lands)
    for path, text in shape.lands.items():
        assert text_on_main(life.checkout, path) == (text and text.strip())
    assert git(life.checkout, "status", "--porcelain") == status
    assert not life.worktree.exists()
    shape.after_merge(life)


def arranged(fleet, folder, shape):
    for tool in shape.tools:
        if not (found := shutil.which(tool)):
            pytest.skip(f"needs {tool}")
        if not (fleet.boss.bin / tool).exists():
            (fleet.boss.bin / tool).symlink_to(found)
    files = {"README": "hello\n", **shape.files}
    if shape.settings:
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in shape.settings.items())
        files[".shiftboss.toml"] = "".join(lines)
    life = Life(fleet, folder, fleet.enter(folder / "app", files), dict(shape.fields))
    write(life.checkout, shape.untracked)
    shape.arrange(life)
    fleet.boss.work = life.checkout
    return life


def text_on_main(checkout, path):
    """Return a file's text as a checkout would have it, or None if main lacks the file."""
    if not git(checkout, "ls-tree", "main", "--", path):
        return None
    on_disk = checkout / path
    return (
        on_disk.read_text().strip() if on_disk.exists() else git(checkout, "show", f"main:{path}")
    )
