"""Shapes in which the user's shell leads to the checkout, and repositories that are not plain."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.repositories.shapes import Shape
from tests.support import programs, python_projects
from tests.support.python_projects import CHANGED, FILES, make_venv
from tests.support.repositories import git, write

_SETTINGS = {"max_check_retries": 0, "merge_style": "squash"}
_EDIT = ["edit src/shop/price.py PRICE = 'newer'\\n"]
_CHECK = 'test "$(shop)" = newer && python -c "import shop; assert shop.PRICE == \'newer\'"'


def _activate(life, venv):
    life.fields["submitter_path"] = f"{venv}/bin:{life.fleet.boss.bin}"
    (life.folder / "before").write_text(repr(python_projects.contents(venv)))
    (life.folder / "active").symlink_to(venv)


def _venv_is_as_it_was(life):
    venv = (life.folder / "active").resolve()
    assert repr(python_projects.contents(venv)) == (life.folder / "before").read_text()


def _with_venv(life):
    _activate(life, make_venv(life.checkout / ".venv", life.checkout))


def _installed_by_pip(place, life):
    venv = life.folder / place
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/pip", "install", "-q", "--no-index", "-e", life.checkout]
    subprocess.run(install, check=True)
    _activate(life, venv)


def _with_uv(place, life):
    if not (link := life.fleet.boss.bin / "uv").exists():
        link.symlink_to(programs.installed("uv"))
    life.fields["env"] = {"UV_OFFLINE": "1"}
    _activate(life, make_venv(life.folder / place, life.checkout))
    (life.folder / "python3").symlink_to(Path(sys.executable).resolve())  # For `uv venv`.
    life.fields["submitter_path"] += f":{life.folder}"


def _python_shape(name, arrange, set_up=""):
    return Shape(
        name,
        files=FILES,
        settings={"set_up": set_up, "check": _CHECK, **_SETTINGS},
        tools=["ln"],
        arrange=arrange,
        script=_EDIT,
        lands=CHANGED,
        after_run=_move_main,
        after_merge=_venv_is_as_it_was,
        slow=bool(set_up),
    )


def _bare(git_folder, life):
    """Clone the repository bare, with a worktree for main."""
    top = life.folder / "layout"
    git(life.checkout, "clone", "-q", "--bare", ".", str(top / git_folder))
    shutil.rmtree(life.checkout)
    if git_folder == ".bare":
        write(top, {".git": "gitdir: ./.bare\n"})
    git(top / git_folder, "worktree", "add", "-q", str(top / "main"), "main")
    life.checkout = top / "main"


def _separate_git_dir(life):
    git(life.checkout, "init", "-q", "--separate-git-dir", str(life.folder / "apart.git"))


def _linked(life):
    git(life.checkout, "worktree", "add", "-q", "-b", "side", str(life.folder / "side"))
    life.fields |= {"directory": str(life.folder / "side"), "base": "main"}


def _layout_shape(name, arrange, *, slow=True):
    def arrange_with_secret(life):
        arrange(life)
        write(life.checkout, {".env": "KEY=1\n"})

    def was_checked_twice(life):
        assert len((life.checkout / "checks.log").read_text().splitlines()) == 2

    check = 'test -f new.txt -a -f .env && echo >>"$SHIFTBOSS_PROJECT_DIRECTORY/checks.log"'
    return Shape(
        name,
        files={".gitignore": ".env\nchecks.log\n"},
        settings={"check": check, "copy": [".env"], **_SETTINGS},
        arrange=arrange_with_secret,
        script=["edit new.txt new\\n"],
        lands={"new.txt": "new\n"},
        after_run=_move_main,
        after_merge=was_checked_twice,
        slow=slow,
    )


def _move_main(life):
    """Commit to main, so that the merge queue runs a check of its own."""
    checkout = life.checkout
    write(checkout, {"other.txt": "other\n"})
    git(checkout, "add", "other.txt")
    git(checkout, "commit", "-q", "-m", "Other work")


_PIP = "pip install -q --no-index -e ."
SHAPES = [
    _python_shape("active venv and no set-up", _with_venv),
    _python_shape("pip with an active .venv", partial(_installed_by_pip, "app/.venv"), _PIP),
    _python_shape("pip with a venv elsewhere", partial(_installed_by_pip, "venvs/app"), _PIP),
    _python_shape(
        "uv with an active .venv",
        partial(_with_uv, "app/.venv"),
        "uv venv -q && uv pip install -q -e .",
    ),
    _python_shape(
        "uv with a venv elsewhere", partial(_with_uv, "venvs/app"), "uv pip install -q -e ."
    ),
    _python_shape(
        "set-up links the venv", _with_venv, 'ln -s "$SHIFTBOSS_PROJECT_DIRECTORY/.venv" .venv'
    ),
    _layout_shape("layout with .bare", partial(_bare, ".bare"), slow=False),
    _layout_shape("layout with app.git", partial(_bare, "app.git")),
    _layout_shape("layout with a bare .git", partial(_bare, ".git")),
    _layout_shape("layout with a separate git folder", _separate_git_dir),
    _layout_shape("layout with a linked worktree", _linked),
]
